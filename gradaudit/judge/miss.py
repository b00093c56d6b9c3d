"""Entries that are outside their tolerance, and the measurements that the principles make of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gradaudit.judge import tolerance
from gradaudit.judge.awkward import awkward
from gradaudit.judge.differences import Direction
from gradaudit.judge.evidence import Evidence
from gradaudit.judge.ladder import MARGIN, Array
from gradaudit.judge.problem import Problem
from gradaudit.judge.status import Status
from gradaudit.judge.streams import Random
from gradaudit.support.arrays import dot, largest, masked, piecewise


class Unjudged(NamedTuple):
    """Some entries of a miss, and why they cannot be judged."""

    where: Array | bool
    status: Status


# An error that rounding explains, for each entry of a miss; or the entries that cannot be judged.
Offers = Iterator[Array | float | Unjudged]
Principle = Callable[["Miss", Random], Offers]


@dataclass
class Miss:
    """Entries of one product. Each array but `vector` has a number for each of them."""

    problem: Problem
    evidence: Evidence
    vector: Array
    rows: Array
    columns: Array
    theoretical: Array
    numerical: Array
    bar: Array
    is_alone: bool = False  # one entry, which has had a ladder of its own
    by_differences: bool = False  # and its true value is theirs
    stays: bool = False  # it is measured at the case's own point only, which needs no call of the oracle
    is_open: Array = field(init=False)  # those that nothing has explained yet

    def __post_init__(self) -> None:
        self.is_open = np.ones(self.columns.size, bool)

    @cached_property
    def entries(self) -> Array:
        """Their places in the input's part of a product."""
        return self.evidence.entry(self.columns)

    @cached_property
    def error(self) -> Array:
        return abs(self.theoretical - self.numerical)

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.theoretical).all())

    @property
    def scale(self) -> float:
        return float(self.evidence.scale[self.rows[0], 0])

    @cached_property
    def length(self) -> float:
        """The vector's largest number."""
        return float(largest(self.vector))

    @cached_property
    def ceiling(self) -> Array:
        """The tolerance that each would have if it were as large as the largest."""
        return tolerance.rounding(self.problem, np.array(self.scale)) + MARGIN * self.bar

    @property
    def moves_inputs(self) -> bool:
        """A declared rule holds at the very point, kinks and all, so a moved point says nothing of it."""
        return self.evidence.source != "rule"

    @property
    def has_truth(self) -> bool:
        """Whether the true entries can be had at other points: from a witness, or for one entry, from differences."""
        return self.is_alone or self.problem.find_witness() is not None

    @cached_property
    def is_awkward(self) -> Array:
        """Whether each is the derivative in an input that sits on a kink, a jump or an edge."""
        problem, where = self.problem, self.problem.blocks[self.evidence.block]
        if self.evidence.source in ("rule", "values"):
            return np.zeros(self.columns.size, bool)
        found = awkward(problem).found[where]
        return found[self.entries] if problem.reverse else np.full(self.columns.size, self.vector[where][found].any())

    @cached_property
    def held(self) -> Array:
        """The inputs that stay in place. If one of them moved, its jump would pass for rounding, or leave only NaN."""
        if self.evidence.source in ("rule", "values"):
            return ~np.isfinite(self.problem.x) | (not self.moves_inputs)
        if self.is_awkward.all() and self.evidence.source != "sides":
            return ~np.isfinite(self.problem.x)
        return awkward(self.problem).found

    def point(self, shift: Array, factor: float = 1) -> Array:
        return piecewise(lambda x, held, move: masked(~held, x + factor * move, x), self.problem.x, self.held, shift)

    def precise(self, point: Array, vector: Array) -> Array:
        """The entries by the most precise autodiff, which may be the one under test."""
        return self._picked(self.problem.witness().product(point, vector))

    def computed(self, point: Array, vector: Array) -> Array:
        return self._picked(self.problem.subject.product(point, vector))

    def measured(self, point: Array, vector: Array, share: float = 0) -> tuple[Array, Array]:
        """The true entries somewhere else, and the kernel's errors there.

        Both are NaN where differences cannot show the error that missed, nor that `share` of the entry.
        """
        problem = self.problem
        point, vector = problem.round_point(point), problem.round_vector(vector)
        if problem.find_witness():
            truth = self.precise(point, vector)
        else:
            value, bar = problem.oracle.at(point).quick(*problem.line(self.evidence.block, vector, self.entries[0]))
            truth = np.where(MARGIN * bar < np.maximum(self.error, max(share, problem.eps) * abs(value)), value, np.nan)
        return truth, self.computed(point, vector) - truth

    @cached_property
    def line(self) -> tuple[Direction, Array]:
        """For one entry: the direction, and the outputs' weights, whose derivative it is."""
        return self.problem.line(self.evidence.block, self.vector, int(self.entries[0]))

    def weighted(self, change: Array) -> float:
        """A change in the outputs, under those weights."""
        weights = self.line[1]
        used = weights != 0  # an output with no weight may be NaN
        return dot(change[used], weights[used])

    @property
    def is_flat(self) -> bool:
        """Whether differences show no slope along that line."""
        is_kink = self.evidence.source == "sides" and self.bar[0] > self.problem.oracle.negligible
        return bool(abs(self.numerical[0]) <= MARGIN * self.bar[0] and not is_kink)

    def _picked(self, product: Array) -> Array:
        picked = np.asarray(product[self.problem.part(self.evidence.block)][self.entries], float)
        return np.where(np.isfinite(picked), picked, np.nan)


class Range:
    """The spread of the values seen in each entry. NaN adds nothing to it."""

    def __init__(self) -> None:
        self.low = self.high = np.array(np.nan)

    def add(self, values: Array) -> None:
        self.low, self.high = np.fmin(self.low, values), np.fmax(self.high, values)

    @property
    def width(self) -> Array:
        return np.nan_to_num(self.high - self.low, posinf=0)

    def width_with(self, values: Array) -> Array:
        return np.nan_to_num(np.fmax(self.high, values) - np.fmin(self.low, values), posinf=0)
