"""A reverse-mode product against differences along one direction, and the search for the entry that spoils it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from gradaudit.judge import lines, tolerance
from gradaudit.judge.differences import FLOAT32_EPS, Direction
from gradaudit.judge.ladder import Array, Estimate
from gradaudit.judge.problem import Problem
from gradaudit.judge.screening import screen
from gradaudit.judge.status import Status, explain, is_compared
from gradaudit.support.arrays import dot, largest, masked, norm, pieces, total

LITTLE = 1 / 4  # of what may be missed by anyway: a smaller error bar is not worth the calls to shrink it
_SIGMAS = 5  # for a sum of errors with random signs
_WITNESS_SHARE = 1 / 4  # of one entry's tolerance in float32, or in a wider dtype under test
_STORED_EPS = FLOAT32_EPS / 4  # the typical error of a witness that is kept in float32
_NARROWING = 4  # a tilt that leaves more than one in this many entries does no better than halving


class Products(NamedTuple):
    """A row for each cotangent."""

    cotangents: Array
    subject: Array
    witness: Array

    def of(self, where: slice) -> "Products":
        return Products(self.cotangents, self.subject[:, where], self.witness[:, where])


def share(problem: Problem, size: Array, typical: float) -> Array:
    """What a sum may miss by beyond noise, for an input with entries up to `size` that moves by `typical` steps."""
    # Not the tolerance of half precision, under which a wrong formula's small entries would be lost.
    finest = replace(problem, subject=problem.subject._replace(eps=min(problem.eps, FLOAT32_EPS)), tiny=0)
    return _WITNESS_SHARE * tolerance.rounding(finest, size) * typical


class Claim(NamedTuple):
    """What the witness predicts along a direction, for each cotangent."""

    sum: Array
    size: Array  # of the largest entry that moves
    mean: Array  # of their sizes
    typical: float  # of the steps
    noise: Array  # from the witness's own rounding
    allowed: Array  # if the differences were exact

    @classmethod
    def of(cls, problem: Problem, steps: Array, witness: Array) -> "Claim":
        (sums, squares, size, mean), length = np.zeros((4, len(witness))), 0.0
        for piece, step in pieces(witness, steps):
            moving = masked(step != 0, piece)
            sums, size = sums + moving @ step, np.maximum(size, largest(moving, 1)[:, 0])
            mean, length = mean + abs(moving).sum(1), length + abs(step).sum()
            if witness.dtype == np.float32:
                squares = squares + np.square(moving) @ np.square(step)
        typical = length / (count := np.count_nonzero(steps))
        noise = _SIGMAS * np.maximum(problem.witness().eps * size * norm(steps), _STORED_EPS * np.sqrt(squares))
        return cls(sums, size, mean / count, typical, noise, noise + share(problem, size, typical))


@dataclass(frozen=True)
class Projection:
    """Each sum has a number for each cotangent."""

    problem: Problem
    direction: Direction
    outputs: Array  # their statuses; those that crossed a kink are left out of the sums
    cotangents: Array
    witness: Array
    claim: Claim
    gap: Array  # what it predicts, less what was measured
    scatter: Array  # the error that the differences may have

    @classmethod
    def along(
        cls, problem: Problem, block: int, direction: Direction, products: Products, finest: bool = False
    ) -> "Projection":
        """In the fewest calls that leave no doubt. `finest` is for small inputs in one sum with large ones."""
        oracle, claim = problem.oracle, Claim.of(problem, direction.values, products.witness)
        by = partial(cls._by, problem, block, direction, products, claim)
        if oracle.is_narrow:  # the ladder finds the long steps that lose the fewest of its few digits
            return by(lambda: oracle.careful(direction))
        rounding, needed = _SIGMAS * oracle.eps * oracle.size / oracle.central_step, LITTLE * claim.allowed
        if not finest:
            # Where small entries have a sum of their own, it need be no finer than their own tolerance.
            by_largest = share(problem, largest(products.witness, 1)[:, 0], claim.typical)
            by_own_size = LITTLE * tolerance.own_share(problem) * claim.mean * claim.typical
            needed = np.maximum(needed, np.minimum(by_largest, by_own_size))
            if problem.has_spare_digits and (rounding < np.maximum(claim.allowed, needed)).all():
                found = by(lambda: lines.central_slopes(problem, direction))
                if not found.missed.any() and (found.scatter <= np.maximum(found.claim.allowed, needed)).all():
                    return found
                del found
        enough = min(needed / [norm(row) for row in products.cotangents]) / _SIGMAS
        return by(lambda: lines.slopes(problem, direction, enough=enough))

    @classmethod
    def _by(
        cls,
        problem: Problem,
        block: int,
        direction: Direction,
        products: Products,
        claim: Claim,
        measure: Callable[[], Estimate],
    ) -> "Projection":
        oracle, slopes, (cotangents, _, witness) = problem.oracle, measure(), products
        outputs = screen(problem, block, slopes, tolerance.scale_of(problem, slopes))
        outputs = explain(outputs, ~problem.alive, Status.NOT_FINITE)
        if (rough := ~is_compared(outputs)).any():
            slopes.value[rough] = slopes.bar[rough] = 0
        measured = dot(cotangents, slopes.value)
        scatter = _SIGMAS * np.sqrt(total(lambda weights, bar: np.square(weights * bar).sum(1), cotangents, slopes.bar))
        if oracle.is_narrow:
            # Outputs that share a rounded mean err together, and the positive cotangent adds that up.
            scatter += abs(dot(cotangents, slopes.bar))
        del slopes
        if rough.any() and not rough.all():
            cotangents = cotangents * ~rough
            witness = problem.products(cotangents, problem.witness(), witness.dtype)[:, direction.where]
            claim = Claim.of(problem, direction.values, witness)
        return cls(problem, direction, outputs, cotangents, witness, claim, claim.sum - measured, scatter)

    @property
    def allowed(self) -> Array:
        return self.claim.allowed + self.scatter

    @property
    def missed(self) -> Array:
        return ~(abs(self.gap) <= self.allowed)

    @property
    def resolution(self) -> float:
        """The error in one entry that would have made it miss."""
        return float(self.allowed[0] / self.claim.typical)

    @property
    def is_clean(self) -> bool:
        """Whether a float64 oracle bears it out in all outputs."""
        return bool(is_compared(self.outputs).all() and not (self.missed.any() or self.problem.oracle.is_narrow))

    def speaks_for(self, entry: int) -> bool:
        """Whether it bears out an entry of the witness to within that entry's tolerance."""
        problem = self.problem
        by_largest = max(tolerance.ROUNDINGS * problem.eps, problem.oracle.accuracy) * self.claim.size[0]
        allowed = min(by_largest, tolerance.own_share(problem) * abs(self.witness[0, entry]))
        return bool(self.direction.values[entry] and self.resolution < allowed and self.is_clean)

    def culprit(self, row: int) -> int:
        """The entry that has most to do with a miss."""
        where, values = self.direction
        moving = np.flatnonzero(values)
        if self.problem.is_large and (entry := self._sole_culprit(row, moving)) is not None:
            return entry
        # In order of value, so that halving keeps ties together.
        return lines.bisect(
            moving[np.argsort(self.problem.x[where][moving])],
            lambda kept: np.nan_to_num(abs(self._gap_of(row, kept, values[kept])), nan=np.inf),
        )

    def _sole_culprit(self, row: int, kept: Array) -> int | None:
        """If one entry has the whole gap, steps that grow from entry to entry scale the gap by that entry's factor."""
        values, gap = self.direction.values, self.gap[row]
        blur = 2 * self.allowed[row] / abs(gap)
        while (count := kept.size) > 1:
            place = self._gap_of(row, kept, values[kept] * np.linspace(1, 2, count, dtype=values.dtype)) / gap - 1
            if not -blur <= place <= 1 + blur:
                return None
            first, last = (round((place + side * blur) * (count - 1)) for side in (-1, 1))
            if (kept := kept[max(first, 0) : last + 1]).size > max(count // _NARROWING, 1):
                return None
        return int(kept[0]) if kept.size and abs(self._gap_of(row, kept, values[kept]) / gap - 1) <= blur else None

    def _gap_of(self, row: int, kept: Array, steps: Array) -> float:
        """With other steps for some entries, and none for the rest."""
        values, cotangent = np.zeros_like(self.direction.values), self.cotangents[row]
        values[kept] = steps
        value, bar = lines.slopes(self.problem, Direction(self.direction.where, values))
        value[~np.isfinite(bar) | (cotangent == 0)] = 0
        return dot(self.witness[row, kept], steps) - dot(cotangent, value)
