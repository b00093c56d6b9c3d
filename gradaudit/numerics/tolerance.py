"""How far a correct kernel may be from the truth."""

import math
from collections.abc import Iterator

import numpy as np

from gradaudit.numerics.differences import MARGIN, Array, Estimate
from gradaudit.numerics.problem import Problem
from gradaudit.numerics.table import Table

ROUNDINGS = 10  # rounding errors allowed, in units of eps times the largest entry
SHAKE = 3  # how far inputs are moved to measure conditioning, in eps
SLACK = 1.25  # a sampled range falls short of the true one
FLOAT32_EPS = 2**-23
_FAR = 2**-4  # how far inputs and seeds are moved to measure noise, relative to their size


def largest(values: Array, axis: int | None = None) -> Array:
    """The largest finite magnitude, or 0."""
    return np.max(abs(values), axis, where=np.isfinite(values), initial=0, keepdims=axis is not None)


def scale_of(problem: Problem, truth: Estimate, axis: int | None = None) -> Array:
    """The size that the largest entry certainly has, among those that the dtype can hold."""
    certain = np.maximum(abs(truth.value) - MARGIN * truth.bar, 0)
    return largest(np.where(certain < problem.huge, certain, 0), axis)


def rounding(problem: Problem, scale: Array) -> Array:
    return ROUNDINGS * np.maximum(problem.eps * scale, problem.tiny)


def sum_drift(eps: float, terms: int) -> float:
    """The most that a long sum is off by, relative to its size, if it is kept in float32 or better as it should be."""
    return min(eps, FLOAT32_EPS) * math.sqrt(terms)


def can_judge(problem: Problem, block: int, truth: Estimate, scale: Array) -> Array:
    """Entries with a bar that is small beside the gradient, and a value that does not overflow the dtype."""
    # Where the whole gradient is zero there is no scale, so the bar is held against the function's own size.
    inputs = max(problem.oracle.magnitudes[problem.blocks[block]].max(initial=0), 1)
    negligible = problem.oracle.eps**0.4 * max(problem.size, 1) / inputs
    limit = np.where(scale > 0, np.maximum(scale / 4, rounding(problem, scale)), negligible)
    return (MARGIN * truth.bar <= limit) & (abs(truth.value) < problem.huge / 2)


def tabulate(
    problem: Problem, block: int, seeds: Array, theoretical: Array, truth: Estimate, scale: Array | None = None
) -> Table:
    """A table with the tight, first-round tolerance."""
    scale = np.broadcast_to(scale_of(problem, truth, 1) if scale is None else scale, (len(seeds), 1))
    tolerance = rounding(problem, scale) + MARGIN * truth.bar
    if problem.bound is not None:
        tolerance = np.full(theoretical.shape, problem.bound)
    judged = can_judge(problem, block, truth, scale)
    return Table(block, seeds, theoretical, truth.value, tolerance, judged, scale)


def widen(problem: Problem, table: Table, row: int, *, move_inputs: bool = True) -> None:
    """Give the entries of a row that miss the tight tolerance what rounding can really explain.

    The allowances cost calls, so they are measured only for as long as an entry still misses.
    """
    if problem.bound is not None:
        return
    error = abs(table.theoretical[row] - table.numerical[row])
    tolerance, judged = table.tolerance[row], table.judged[row]
    tight = tolerance.copy()
    missing = judged & (error > tight) & np.isfinite(error)
    if not missing.any():
        return
    for allowance in _allowances(problem, table, row, np.where(missing, error, np.inf), move_inputs):
        np.fmax(tolerance, np.where(missing, allowance, 0), out=tolerance)
        if not (missing & (error > tolerance)).any():
            break
    # An entry that rounding can move this far, such as one beside a kink, tells nothing.
    far = (table.scale[row, 0] or largest(table.seeds[row]) / 2) / 2
    judged &= ~(missing & (error <= tolerance) & (tolerance > np.maximum(far, 2 * tight)))


def _allowances(problem: Problem, table: Table, row: int, error: Array, move_inputs: bool) -> Iterator[Array]:
    """Ever better estimates of the error that rounding alone can cause in each entry."""
    seed, part, witness = table.seeds[row], problem.part(table.block), problem.witness().product
    y, terms = problem.size, np.maximum(_term_size(problem, table.block), table.steepest)
    unit = ROUNDINGS * problem.eps * float(largest(seed))
    # Terms that cancel leave noise. This cap keeps garbage and half-precision sums from passing as that.
    cap = min(8 * unit, float(largest(seed)) / 8) * terms
    drift = sum_drift(problem.eps, int(np.count_nonzero(seed))) * table.scale[row, 0]
    may_be_noise = witness is not problem.subject and (error <= np.maximum(cap, drift)).any()
    if witness is problem.subject:
        yield np.array(drift)  # with nothing more precise to hold the kernel against, it cannot be measured
    # At least thousands of the oracle's ulps, so that a moved point does not land on a tie again.
    size = max(SHAKE * problem.eps, min(2**14 * problem.oracle.eps, problem.oracle.eps**0.6)) * move_inputs

    # The point itself is left out of both ranges: a bug at an exact zero or tie must not excuse itself.
    conditioning, noise = _Range(), _Range()
    for pair in range(12):
        shift = problem.shake(size)
        wobble = seed * problem.rng.uniform(-1.5, 1.5, seed.size) * problem.eps
        for side in (1, -1):
            point, shaken = problem.x + side * shift, seed + side * wobble
            precise = witness(point, shaken)[part]
            conditioning.add(precise)
            if may_be_noise:
                noise.add(_kernel_error(problem, point, shaken)[part])
        if pair in (1, 11):
            yield np.fmax(SLACK * conditioning.width, np.minimum(2 * noise.width, cap))

    if move_inputs:
        # A backward pass that starts from the rounded output, as tanh's does, keeps the absolute error of the
        # steep region where the function has gone flat.
        here, halfway = (largest(witness(problem.towards_zero(k), seed)[part]) for k in (1, 0.5))
        # Only an exponential tail counts. One like atan's, which a halved input makes 4 times steeper, does not.
        if halfway > 5 * here:
            # Under other signs too, in case this seed's terms happen to cancel.
            seeds = [seed, seed * problem.rng.choice([-1, 1], seed.size), seed * (abs(seed) == largest(seed))]
            steep = max(largest(witness(problem.towards_zero(k), s)[part]) for k in (0.25, 0.125, 0.01) for s in seeds)
            yield np.minimum(ROUNDINGS * problem.eps * np.maximum(steep, halfway), unit * max(y, 1) / 3)

    if may_be_noise:
        width = _distant_noise(problem, seed, part, _FAR * move_inputs)
        # Among very many sums, some show little noise by chance.
        pooled = np.maximum(width, np.median(width[np.isfinite(error)]))
        yield np.maximum(np.minimum(2 * width, cap), np.minimum(3 * pooled, drift))


def _distant_noise(problem: Problem, seed: Array, part: slice, size: float) -> Array:
    """The kernel's noise, seen from further off: where the function is flat, near points all round the same way.

    A real fault also changes over that distance, but smoothly, so it drops out of the mean of two opposite points.
    """
    noise, x = _Range(), np.where(np.isfinite(problem.x), problem.x, 0)
    for _ in range(12):
        # Equal inputs stay equal, because a sum of equal terms rounds the same way again and again.
        shift = size * x * np.cos(x * problem.rng.uniform(1e3, 1e4) + problem.rng.uniform(0, 7))
        wobble = seed * problem.rng.uniform(-_FAR, _FAR, seed.size)
        ahead, behind = (_kernel_error(problem, problem.x + s * shift, seed + s * wobble)[part] for s in (1, -1))
        noise.add((ahead + behind) / 2)
    return noise.width


def _kernel_error(problem: Problem, point: Array, seed: Array) -> Array:
    point, seed = problem.round_point(point), problem.round_seed(seed)
    return problem.subject(point, seed) - problem.witness().product(point, seed)


def _term_size(problem: Problem, block: int) -> Array:
    """How large the terms inside a derivative can be: dividing by an input adds a power of it at each order."""
    where, typical = problem.blocks[block], problem.oracle.magnitudes
    x = np.minimum(np.where(problem.x != 0, abs(problem.x), typical), typical)
    if problem.reverse and where.stop <= problem.origin.inputs:
        x = x[where]
    else:
        # The entry may depend on any input, and the smallest of very many would excuse anything.
        x = (x if problem.is_small else typical)[: problem.origin.inputs].min()
    return np.maximum(problem.size / x, 1) * np.maximum(1 / x, 1) ** (problem.origin.order - 1)


class _Range:
    """The spread of the finite values seen in each entry."""

    def __init__(self) -> None:
        self._low = self._high = np.array(np.nan)

    def add(self, values: Array) -> None:
        values = np.where(np.isfinite(values), values, np.nan)
        self._low, self._high = np.fmin(self._low, values), np.fmax(self._high, values)

    @property
    def width(self) -> Array:
        return np.nan_to_num(self._high - self._low)
