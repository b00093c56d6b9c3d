"""Allowances for an entry that is right beside the gradient's largest, and wrong by its own size.

Rounding leaves such errors wherever terms cancel or an output saturates. They change with the vector and the point,
and a fault stays. So each allowance tries the kernel somewhere else, for as long as an entry still misses.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product

import numpy as np

from gradaudit.model.arrays import piecewise
from gradaudit.numerics.evidence import Evidence
from gradaudit.numerics.ladder import MARGIN, Array
from gradaudit.numerics.problem import Problem, moved
from gradaudit.numerics.ruling import forward_slope
from gradaudit.numerics.ruling.allowances import EXPONENTIAL, FAR, Range
from gradaudit.numerics.ruling.tolerance import ROUNDINGS, SHAKE, SLACK, underflow
from gradaudit.numerics.streams import Random, signed

_SHARED = 1 / 4  # of an error: a witness that is this far from the differences is no judge of it
_BY_DIFFERENCES = 3  # entries, since each costs six calls at every point
_VECTORS = 3  # after which an entry that has cancelled under each is rare
_PAIRS = 8  # at each distance; noise stays within half of its size at one pair in four, at most
_GROSS = 4  # times an entry: a larger error is no share of it
_BORROWED = 4  # in eps of an entry's size elsewhere: the error of a rounded intermediate, and of a few steps after it
_HALVINGS = 8  # from the flattest tail that float32 can hold to the steep region
_POWER_HALVINGS = 2  # for an entry that does not grow exponentially
_OFFSETS = (1, 4, 16, 64)  # times a typical input, to leave a zero of the gradient


@dataclass(frozen=True)
class Trial:
    """Some entries of one product, which can be computed and measured at other points."""

    problem: Problem
    evidence: Evidence
    row: int
    columns: Array
    by_witness: bool  # or else by differences

    @property
    def vector(self) -> Array:
        return self.evidence.vectors[self.row]

    @property
    def entries(self) -> Array:
        return self.evidence.entry(self.columns)

    @property
    def here(self) -> tuple[Array, Array]:
        """The true entries, and the kernel's signed errors."""
        truth = np.asarray(self.evidence.numerical[self.row, self.columns], float)
        return truth, self.evidence.theoretical[self.row, self.columns] - truth

    def at(self, point: Array, vector: Array) -> tuple[Array, Array]:
        """The same somewhere else, with NaN for an entry that has no value there."""
        problem = self.problem
        point, vector = problem.round_point(point), problem.round_vector(vector)
        truth = self.truth(point, vector)
        error = problem.subject(point, vector)[problem.part(self.evidence.block)][self.entries] - truth
        return truth, np.where(np.isfinite(error), error, np.nan)

    def truth(self, point: Array, vector: Array) -> Array:
        problem, block = self.problem, self.evidence.block
        if self.by_witness:
            truth = np.asarray(problem.witness().product(point, vector)[problem.part(block)][self.entries], float)
            return np.where(np.isfinite(truth), truth, np.nan)
        oracle = problem.oracle.at(point)
        value, bar = np.array([oracle.quick(*problem.line(block, vector, c)) for c in self.entries.tolist()])[..., 0].T
        return np.where(MARGIN * bar < np.maximum(abs(self.here[1]), problem.eps * abs(value)), value, np.nan)

    def borrowed(self, point: Array, vector: Array) -> tuple[Array, Array]:
        """The entries' sizes at another point, and the error that those allow where the kernel is right there."""
        truth, error = self.at(point, vector)
        size = abs(truth)
        is_right = abs(error) <= ROUNDINGS * self.problem.eps * size + underflow(self.problem)
        # Values that saturate to a tie hand a tail's gradient to an entry that has none of its own anywhere.
        lent = np.where((size == 0) & (error == 0) & (self.here[0] == 0), self.evidence.scale[self.row], size)
        return size, np.where(is_right, _BORROWED * self.problem.eps * lent, 0)


Allowance = Callable[[Trial, Random], Iterator[Array]]


def trials(problem: Problem, evidence: Evidence, row: int, columns: Array, excess: Array) -> Iterator[Trial]:
    """For some entries of a row, whose error is `excess` times their own tolerance."""
    trusted = np.full(columns.size, evidence.source != "differences")
    if evidence.source == "differences" and problem.find_witness():
        trial = Trial(problem, evidence, row, columns, True)
        truth, error = trial.here
        trusted = abs(trial.truth(problem.x, trial.vector) - truth) <= _SHARED * abs(error)
    if trusted.any():
        yield Trial(problem, evidence, row, columns[trusted], True)
    if (rest := columns[~trusted]).size:
        yield Trial(problem, evidence, row, rest[np.argsort(-excess[~trusted])[:_BY_DIFFERENCES]], False)


def own_noise(trial: Trial, rng: Random) -> Iterator[Array]:
    """The kernel's error changes by this much near the point. A fault's smooth change drops out of opposite pairs."""
    problem, vector = trial.problem, trial.vector

    def shifts(x: Array, magnitudes: Array, reach: float) -> Array:
        """A small input is rounded as coarsely as what it is added to."""
        return reach * np.maximum(np.where(np.isfinite(x), abs(x), 0), 2 * magnitudes) * rng.uniform(-1, 1, x.size)

    size, here = trial.here
    absolute, relative, is_measured = Range(), Range(), np.zeros(here.shape, bool)
    absolute.add(here)
    relative.add(here / size)
    for pair in range(2 * _PAIRS):
        reach = FAR if pair % 2 else SHAKE * problem.eps
        shift = piecewise(shifts, problem.x, problem.oracle.magnitudes, reach, dtype=problem.rough)
        wobble = problem.wobble(vector, FAR, rng)
        sides = [trial.at(moved(problem.x, shift, side), moved(vector, wobble, side)) for side in (1, -1)]
        truth, error = np.mean(sides, 0)
        absolute.add(error)
        relative.add(error / truth)
        is_measured |= ~np.isnan(error)
        # An entry that is exponential in its inputs changes much, and a fault keeps its share of it.
        yield 2 * np.minimum(
            absolute.width, np.where(abs(here) < _GROSS * abs(size), relative.width * abs(size), np.inf)
        )
    yield np.where(is_measured, 0, np.inf)


def own_tail(trial: Trial, rng: Random) -> Iterator[Array]:
    """A backward pass that starts from a rounded output, as tanh's does, keeps the steep region's error in a tail."""
    problem = trial.problem
    # Under other signs too, in case this vector's terms cancel; and in one input alone, in case others scale it.
    blocks = [None, trial.evidence.block] if len(problem.blocks) > 1 else [None]
    for turn, block in product(range(1 if trial.evidence.is_jacobian else _VECTORS), blocks):
        vector = trial.vector * signed(rng, trial.vector.size) if turn else trial.vector
        last, is_tail = abs(trial.truth(problem.x, vector)), np.zeros(trial.columns.size, bool)
        for halving in range(_HALVINGS):
            size, allowed = trial.borrowed(problem.towards_zero(0.5 ** (halving + 1), block), vector)
            is_tail |= ~(size <= EXPONENTIAL * last) | (size == 0)
            yield np.where(is_tail | (halving < _POWER_HALVINGS), allowed, 0)
            if halving >= _POWER_HALVINGS and not is_tail.any():
                break
            last = size


def own_zero(trial: Trial, rng: Random) -> Iterator[Array]:
    """Near a zero of the gradient, such as that of 1 - cos(x), the terms are as large as the entry is further out."""
    problem = trial.problem
    for offset, keeps_signs in product(_OFFSETS, (True, False)):
        away = offset * problem.oracle.magnitudes * signed(rng, problem.x.size)
        # The signs keep a point in its domain, and two equal inputs equal.
        away = np.copysign(away, problem.x) if keeps_signs else away
        yield trial.borrowed(problem.x + away, trial.vector)[1]


def own_forward(trial: Trial, rng: Random) -> Iterator[Array]:
    """The forward pass in this dtype has the same error in its slope, as with a small weight that was rounded."""
    if forward_slope.is_shared(trial.problem, trial.evidence, trial.row, trial.columns):
        yield SLACK * abs(trial.here[1])


# The cheapest and the commonest first.
ALLOWANCES: list[Allowance] = [own_noise, own_tail, own_zero, own_forward]
