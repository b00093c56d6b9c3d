"""Theoretical and numerical values side by side, and the verdict that they add up to."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from gradaudit.numerics.differences import Array


@dataclass
class Table:
    """Products for one input: a row for each seed."""

    block: int
    seeds: Array
    theoretical: Array
    numerical: Array
    tolerance: Array
    judged: Array
    scale: Array  # for each row, the size of a large entry
    steepest: float = 0  # the Jacobian's largest entry, where the whole of it is known
    is_jacobian: bool = False  # the seeds are one-hot
    witnessed: bool = False  # `numerical` holds a witness's values, not differences

    @property
    def error(self) -> Array:
        """Zero where nothing was judged, infinite where the theoretical value is not finite."""
        error = abs(self.theoretical - self.numerical)
        return np.where(self.judged, np.where(np.isnan(error), np.inf, error), 0)

    @property
    def wrong(self) -> Array:
        return self.error > self.tolerance


@dataclass
class Spot:
    """One entry of a table."""

    table: Table
    row: int
    column: int

    @property
    def at(self) -> tuple[int, int]:
        return self.row, self.column


Doubt = Literal["nothing judged", "not finite", "too loose", "staircase", "too sensitive", "unexplained"]


@dataclass
class Outcome:
    method: Literal["jacobian", "probe"]
    entries: int
    judged: int = 0
    tables: list[Table] = field(default_factory=list)
    failure: Spot | None = None
    doubts: list[tuple[Doubt, int]] = field(default_factory=list)  # each with the input that it concerns

    def worst(self) -> Spot | None:
        """The confirmed failure, or else the judged entry with the largest error."""
        if self.failure:
            return self.failure
        errors = [(np.where(table.judged, table.error, -1), table) for table in self.tables if table.judged.any()]
        if not errors:
            return None
        error, table = max(errors, key=lambda pair: pair[0].max())
        return Spot(table, *divmod(int(error.argmax()), error.shape[1]))

    def doubt_if_empty(self, block: int, clearly_nonzero: bool, y: Array) -> None:
        """A pass means nothing if a zero gradient would have passed too, unless the true one is zero.

        Outputs in `y` that are not finite were left out, and the whole gradient may be theirs.
        """
        if any((t.judged & (abs(t.numerical) > t.tolerance)).any() for t in self.tables if t.block == block):
            return
        if not np.isfinite(y).all():
            self.doubts.append(("not finite", block))
        elif clearly_nonzero:
            self.doubts.append(("too loose", block))
