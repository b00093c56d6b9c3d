"""Allowances: error that rounding can be shown to cause in a right kernel, beyond the first tolerance.

Each yields ever better estimates for a row of entries. They cost calls, so they are asked in turn, and only for as
long as an entry still misses.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gradaudit.numerics.differences import FLOAT32_EPS
from gradaudit.numerics.evidence import Evidence
from gradaudit.numerics.ladder import Array
from gradaudit.numerics.problem import Problem
from gradaudit.numerics.ruling import forward_slope
from gradaudit.numerics.ruling.tolerance import PAIRS, ROUNDINGS, SHAKE, SLACK, largest, sum_drift
from gradaudit.numerics.streams import Random

_REPORTS = (2, PAIRS)  # the pairs after which a range is tried; the first two clear most misses
_VECTOR_SHAKE = 1.5  # in eps: a rounding of the vector, and of the product that it goes into
# Inputs move by thousands of the oracle's ulps, so that a moved point does not land on a tie again. A narrow oracle
# cannot spare that many, and moves by its eps to this power.
_CLEAR_ULPS, _CLEAR_DIGITS = 2**14, 0.6
FAR = 2**-4  # how far inputs and vectors are moved to see noise on a plateau, relative to their size
_ALL_FAR = np.full(PAIRS, FAR)
_BEHIND = 0.618  # of the distance ahead: at equal distances, the rounding errors of a linear term drop out too
_FREQUENCIES, _PHASES = (1e3, 1e4), (0, 7)  # of a cosine that scatters nearby inputs and keeps equal ones equal
_CAP_ROUNDINGS = 8 * ROUNDINGS  # of the largest term; more noise than this is garbage, or a half-precision sum
_CAP_SHARE = 1 / 8  # of the largest term, which binds in half precision
_PURE_NOISE_WIDTHS = 4  # a few dozen roundings seldom include the worst, which a sweep of many cases will meet
EXPONENTIAL = 5  # halving the input makes such a tail more than this much steeper, and one like atan's 4 times
_OTHER_SIGNS = 4  # vectors; two terms cancel under each of them in one case of sixteen
_STEEP_REGION = (0.25, 0.125, 0.01)  # factors that bring a saturated input back to where the function is steep


@dataclass(frozen=True)
class Miss:
    """A row of evidence in which some entries miss their tolerance."""

    problem: Problem
    evidence: Evidence
    row: int
    error: Array  # infinite for the entries that do not miss
    is_open: Callable[[], Array]  # the entries that no allowance has explained yet

    @property
    def vector(self) -> Array:
        return self.evidence.vectors[self.row]

    @property
    def moves_inputs(self) -> bool:
        """A declared rule holds at the very point, kinks and all, so a moved point says nothing of it."""
        return self.evidence.source != "rule"

    @property
    def has_witness(self) -> bool:
        return self.problem.find_witness() is not None

    @cached_property
    def noise_cap(self) -> Array:
        """The most noise that terms which cancel can leave. It keeps a wrong kernel from excusing itself."""
        terms = np.maximum(_term_size(self.problem, self.evidence.block), self.evidence.steepest)
        cap = min(_CAP_ROUNDINGS * self.problem.eps, _CAP_SHARE) * float(largest(self.vector)) * terms
        # An unstable formula, such as one that exponentiates a large rounded output, may lose half the digits.
        return np.maximum(cap, self.problem.eps**0.5 * self.evidence.scale[self.row, 0])

    @property
    def output_cap(self) -> float:
        """The most error that a backward pass takes over from a rounded output, or from a rounded term near 1."""
        return ROUNDINGS * self.problem.eps * float(largest(self.vector)) * max(self.problem.size, 1)

    def may_be_noise(self, cap: Array) -> bool:
        return self.has_witness and bool((self.error <= cap).any())

    def precise(self, point: Array, vector: Array) -> Array:
        return self.problem.witness().product(point, vector)[self.problem.part(self.evidence.block)]

    def kernel_error(self, point: Array, vector: Array) -> Array:
        problem = self.problem
        point, vector = problem.round_point(point), problem.round_vector(vector)
        return problem.subject(point, vector)[problem.part(self.evidence.block)] - self.precise(point, vector)


def unmeasured_drift(miss: Miss, rng: Random) -> Iterator[Array]:
    """A long sum drifts. With nothing more precise to hold the kernel against, it gets all that a sum may."""
    if not miss.has_witness:
        yield sum_drift(miss.problem.eps, int(np.count_nonzero(miss.vector))) * miss.evidence.scale[miss.row, 0]


def conditioning(miss: Miss, rng: Random) -> Iterator[Array]:
    """The true gradient itself moves this much when the inputs and the vector are rounded a few times."""
    for seen in _nearby_ranges(miss, rng, miss.precise):
        yield SLACK * seen.width


def cancellation(miss: Miss, rng: Random) -> Iterator[Array]:
    """Terms that cancel, or a long sum, leave an error that changes from point to point. A fault would stay."""
    if miss.may_be_noise(miss.noise_cap):
        for seen in _nearby_ranges(miss, rng, miss.kernel_error):
            yield np.minimum(seen.noise, miss.noise_cap)
        # Near points may all round the same way, and large inputs leave that plateau altogether at a long distance.
        for distances in (_ALL_FAR, np.geomspace(FAR, SHAKE * miss.problem.eps, 2 * PAIRS)):
            yield np.minimum(_distant_range(miss, rng, miss.kernel_error, distances).noise, miss.noise_cap)


def saturation(miss: Miss, rng: Random) -> Iterator[Array]:
    """A backward pass that starts from the rounded output, as tanh's does, keeps its absolute error in the tails."""
    problem, vector = miss.problem, miss.vector
    if not miss.moves_inputs:
        return
    # Under other signs too, in case this vector's terms happen to cancel.
    vectors = [vector, *(vector * rng.choice([-1, 1], vector.size) for _ in range(_OTHER_SIGNS))]

    def size(factor: float) -> Array:
        blocks = [None, miss.evidence.block] if len(problem.blocks) > 1 and factor < 1 else [None]
        products = [miss.precise(problem.towards_zero(factor, block), v) for block in blocks for v in vectors]
        return largest(np.array(products), 0)[0]

    halfway = size(0.5)
    if (is_tail := halfway > EXPONENTIAL * size(1))[miss.is_open()].any():
        steep = np.max([halfway, *map(size, _STEEP_REGION)], 0)
        yield is_tail * np.minimum(ROUNDINGS * problem.eps * steep, miss.output_cap)


def amplification(miss: Miss, rng: Random) -> Iterator[Array]:
    """Terms far larger than anything outside shows leave noise in the witness too, smaller by the ratio of the eps."""
    problem, scale = miss.problem, miss.evidence.scale[miss.row, 0]
    cap = _CAP_SHARE * scale or np.inf  # the gradient must keep a correct digit
    if miss.may_be_noise(np.array(cap)) and (eps := problem.witness().eps):
        # So near that curvature is below the witness's own rounding.
        width = _distant_range(miss, rng, miss.precise, _ALL_FAR * eps**0.5).width
        if ((cap := np.minimum(ROUNDINGS * width * problem.eps / eps, cap)) >= miss.error).any():
            yield np.minimum(_distant_range(miss, rng, miss.kernel_error).noise, cap)


def zero_gradient(miss: Miss, rng: Random) -> Iterator[Array]:
    """Where the whole gradient cancels, rounded constants leave a residue of it that is the same at every point."""
    problem = miss.problem
    if not miss.evidence.scale[miss.row, 0]:
        inputs = problem.oracle.magnitudes[problem.blocks[miss.evidence.block]].max()
        yield problem.eps * largest(miss.vector) * problem.size / max(inputs, problem.size)
        # An exponential's terms are as large as its value, however large its input. Float32 may round them.
        yield 2 * min(problem.eps, FLOAT32_EPS) * largest(miss.vector) * min(problem.size, 1)


def same_forward(miss: Miss, rng: Random) -> Iterator[Array]:
    """The forward pass in this dtype has the same error in its slope, so the gradient is true to it."""
    columns = np.flatnonzero(miss.is_open())
    if miss.moves_inputs and forward_slope.is_shared(miss.problem, miss.evidence, miss.row, columns):
        yield np.where(np.isfinite(miss.error), SLACK * miss.error, 0)


# The cheapest and the commonest first.
ALLOWANCES = [unmeasured_drift, conditioning, saturation, cancellation, amplification, zero_gradient, same_forward]


def _nearby_ranges(miss: Miss, rng: Random, measure: Callable[[Array, Array], Array]) -> Iterator["Range"]:
    """The range of a measurement around the point. A bug at the point itself, as at a tie, is left out of it."""
    problem, seen = miss.problem, Range()
    clear = min(_CLEAR_ULPS * problem.oracle.eps, problem.oracle.eps**_CLEAR_DIGITS)
    size = max(SHAKE * problem.eps, clear) * miss.moves_inputs
    for pair in range(1, PAIRS + 1):
        shift = problem.shake(size, rng)
        wobble = miss.vector * rng.uniform(-_VECTOR_SHAKE, _VECTOR_SHAKE, miss.vector.size) * problem.eps
        for side in (1, -1):
            seen.add(measure(problem.x + side * shift, miss.vector + side * wobble))
        if pair in _REPORTS:
            yield seen


def _distant_range(
    miss: Miss, rng: Random, measure: Callable[[Array, Array], Array], distances: Array = _ALL_FAR
) -> "Range":
    """A measurement's noise further off. A fault changes smoothly, so it drops out of the mean of opposite points."""
    point, vector, seen = miss.problem.x, miss.vector, Range()
    x = np.where(np.isfinite(point), point, 0)
    for distance in distances:
        # Equal inputs stay equal, because a sum of equal terms rounds the same way again and again.
        shift = distance * miss.moves_inputs * x * np.cos(x * rng.uniform(*_FREQUENCIES) + rng.uniform(*_PHASES))
        wobble = vector * rng.uniform(-FAR, FAR, vector.size)
        seen.add(without_slope(measure, (point, shift), (vector, wobble)))
    return seen


def without_slope(measure: Callable[..., Array], *moves: tuple[Array, Array]) -> Array:
    """A mean of two opposite points from which a steady change drops out. Each move is an argument and its shift."""
    ahead, behind = (measure(*(start + side * shift for start, shift in moves)) for side in (1, -_BEHIND))
    return (_BEHIND * ahead + behind) / (1 + _BEHIND)


def _term_size(problem: Problem, block: int) -> Array:
    """How large the terms inside a derivative can be: dividing by an input adds a power of it at each order."""
    where, typical = problem.blocks[block], problem.oracle.magnitudes
    x = np.minimum(np.where(problem.x != 0, abs(problem.x), typical), typical)
    if problem.reverse and where.stop <= problem.origin.inputs:
        x = x[where]
    else:
        # The entry may depend on any input, and the smallest of very many would excuse anything.
        x = (x if problem.uses_jacobians else typical)[: problem.origin.inputs].min()
    return np.maximum(problem.size / x, 1) * np.maximum(1 / x, 1) ** (problem.origin.order - 1)


class Range:
    """The spread of the finite values seen in each entry."""

    def __init__(self) -> None:
        self._low = self._high = np.array(np.nan)

    def add(self, values: Array) -> None:
        values = np.where(np.isfinite(values), values, np.nan)
        self._low, self._high = np.fmin(self._low, values), np.fmax(self._high, values)

    @property
    def width(self) -> Array:
        return np.nan_to_num(self._high - self._low)

    @property
    def noise(self) -> Array:
        """The most that an error with this range can be. One that takes both signs has no fault under it."""
        return np.where((self._low <= 0) & (self._high >= 0), _PURE_NOISE_WIDTHS, 2) * self.width
