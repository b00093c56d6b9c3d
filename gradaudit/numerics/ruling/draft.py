"""A ruling while it is being made."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradaudit.model.arrays import peak, piecewise
from gradaudit.numerics.evidence import Evidence, Ruling, errors
from gradaudit.numerics.ladder import Array
from gradaudit.numerics.status import Status, is_judged


def name_of(rule: Callable[..., Any]) -> str:
    """What users, and its random stream, know an allowance or an excuse by."""
    return rule.__name__.replace("_", "-")


class Draft:
    def __init__(self, evidence: Evidence, tolerance: Array) -> None:
        self.evidence, self.tolerance = evidence, tolerance
        self.status, self.numerical = evidence.status.copy(), evidence.numerical
        self._decider, self._deciders = np.zeros(self.status.shape, np.uint8), [""]

    def error(self, at: Any = ...) -> Array:
        return piecewise(errors, *self._compared(at)[:-1])

    def misses(self, at: Any = ...) -> Array:
        """The judged entries that are outside their tolerance so far."""
        return piecewise(lambda *piece: errors(*piece[:-1]) > piece[-1], *self._compared(at))

    def worst_miss(self, row: int | None = None) -> tuple[int, int] | None:
        """In one row, or in any."""

        def missing(*piece: Array) -> Array:
            return np.where((error := errors(*piece[:-1])) > piece[-1], error, 0)

        if not self.status.size:
            return None
        error, at = peak(missing, *self._compared(... if row is None else row))
        return (at[0] if row is None else row, at[-1]) if error else None

    def allow(self, row: int, columns: Array, allowance: Array, by: str) -> None:
        """Raise the tolerances of some entries in a row to `allowance`."""
        at = row, columns
        self._credit((row, columns[self.misses(at) & (allowance > self.tolerance[at])]), by)
        self.tolerance[at] = np.fmax(self.tolerance[at], allowance)

    def tighten(self, at: Any, tolerance: Array) -> None:
        self.tolerance[at] = np.fmin(self.tolerance[at], tolerance)

    def unchallenged(self, at: Any) -> Array:
        """The entries that the first tolerance alone has cleared."""
        return is_judged(self.status[at]) & (self._decider[at] == 0)

    def remeasure(self, at: tuple[int, int], value: float, tolerance: float) -> None:
        if self.numerical is self.evidence.numerical:
            # In full precision, so that the entry misses exactly if it did by the numbers given here.
            self.numerical, self.tolerance = self.numerical.astype(float), np.asarray(self.tolerance, float)
        self.numerical[at], self.tolerance[at] = value, tolerance
        if not self.misses(at):
            self._credit(at, "second-look")

    def leave_out(self, at: Any, status: Status, by: str) -> None:
        self.status[at] = status
        self._credit(at, by)

    def close(self, failure: tuple[int, int] | None = None) -> Ruling:
        """What still misses is wrong."""
        self.status[self.misses()] = Status.WRONG
        deciders = tuple(self._deciders)
        return Ruling(self.evidence, self.status, self.numerical, self.tolerance, self._decider, deciders, failure)

    def _compared(self, at: Any) -> tuple[Array, Array, Array, Array]:
        return self.evidence.theoretical[at], self.numerical[at], self.status[at], self.tolerance[at]

    def _credit(self, at: Any, name: str) -> None:
        if name not in self._deciders:
            self._deciders.append(name)
        self._decider[at] = self._deciders.index(name)
