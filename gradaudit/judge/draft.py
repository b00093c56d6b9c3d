"""A ruling while it is being made."""

from functools import cached_property
from typing import Any

import numpy as np

from gradaudit.judge import tolerance
from gradaudit.judge.evidence import Evidence, Ruling, errors
from gradaudit.judge.ladder import MARGIN, Array
from gradaudit.judge.problem import Problem
from gradaudit.judge.status import Status, filled, is_compared
from gradaudit.support.arrays import largest, masked, peak, piecewise, spans, typed

_AS_ZERO = 2**-12  # of the largest entry: with a bar this small, an entry within it is known to be zero


class Draft:
    def __init__(self, problem: Problem, evidence: Evidence, allowed: Array) -> None:
        self.problem, self.evidence, self.tolerance = problem, evidence, allowed
        self.status, self.numerical = evidence.status.copy(), evidence.numerical
        self._decider, self._deciders = np.zeros_like(self.status), [""]

    def misses(self, at: Any = ...) -> Array:
        """The compared entries that are outside their tolerance so far."""
        return piecewise(lambda *piece: errors(*piece[:-1]) > piece[-1], *self._compared(at), widen=False)

    def worst_miss(self) -> tuple[int, int] | None:
        def missing(*piece: Array) -> Array:
            error = errors(*piece[:-1])
            return np.where(is_miss, error, 0) if (is_miss := error > piece[-1]).any() else is_miss

        if not self.status.size:
            return None
        error, (row, column) = peak(missing, *self._compared(...))
        return (row, column) if error else None

    def reopen(self, where: Array) -> None:
        self.status[where], self.tolerance[where] = Status.RIGHT, 0

    def allow(self, rows: Array, columns: Array, allowance: Array, by: str) -> None:
        """Raise the tolerances of some entries that miss to `allowance`."""
        is_wider = allowance > self.tolerance[rows, columns]
        at = rows[is_wider], columns[is_wider]
        self.tolerance[at] = allowance[is_wider]
        self._credit(at, by)

    def remeasure(self, at: tuple[int, int], value: float, allowed: float) -> None:
        if self.numerical is self.evidence.numerical:
            # In full precision, so that the entry misses exactly if it did by the numbers given here.
            self.numerical, self.tolerance = self.numerical.astype(float), typed(self.tolerance, float)
        self.numerical[at], self.tolerance[at] = value, allowed
        if not self.misses(at):
            self._credit(at, "second-look")

    def leave_out(self, at: Any, status: Status, by: str) -> None:
        self.status[at] = status
        self._credit(at, by)

    def close(self, failure: tuple[int, int] | None = None, at_kink: bool = False) -> Ruling:
        """What still misses is wrong, and of the rest, only what could have missed is right."""
        for span in spans(self.status):
            status = self.status[:, span]
            status[...] = masked(is_compared(status), self._final(np.s_[:, span]), status)
        deciders = tuple(self._deciders)
        return Ruling(
            self.evidence, self.status, self.numerical, self.tolerance, self._decider, deciders, failure, at_kink
        )

    def _final(self, at: Any) -> Array:
        evidence, problem = self.evidence, self.problem
        size, allowed, status = abs(self.numerical[at]), self.tolerance[at], filled(self.status[at], Status.RIGHT)
        # With room to spare, since a principle might add to the tolerance of a zero in its place.
        if (is_faint := 2 * allowed >= size).any():
            doubt, is_exact = MARGIN * evidence.bar[at], evidence.theoretical[at] == 0
            is_sharp = (doubt <= _AS_ZERO * evidence.scale) & (is_exact | (not problem.oracle.is_narrow))
            is_zero = (size <= tolerance.underflow(problem)) | ((size <= doubt) & (is_sharp | (evidence.scale == 0)))
            status[is_faint & ~is_zero] = Status.FAINT
        if (decided := self._decider[at] > 0).any():
            # It agrees only by an allowance that is as large as the whole gradient.
            first = tolerance.rounding(problem, evidence.scale) + MARGIN * evidence.bar[at]
            status[decided & (allowed > np.maximum(self._whole / 2, 2 * first))] = Status.SENSITIVE
        status[self.misses(at)] = Status.WRONG
        return status

    @cached_property
    def _whole(self) -> Array:
        """For each row, the size of its gradient."""
        return np.where(self.evidence.scale > 0, self.evidence.scale, largest(self.evidence.vectors, 1) / 2)

    def _compared(self, at: Any) -> tuple[Array, Array, Array, Array]:
        return self.evidence.theoretical[at], self.numerical[at], self.status[at], self.tolerance[at]

    def _credit(self, at: Any, name: str) -> None:
        if name not in self._deciders:
            self._deciders.append(name)
        self._decider[at] = self._deciders.index(name)
