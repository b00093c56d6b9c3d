"""The kernel's own noise. Rounding errors change from point to point, and a fault stays."""

from collections.abc import Iterator
from itertools import count

import numpy as np

from gradaudit.judge.ladder import Array
from gradaudit.judge.miss import Miss, Offers, Range
from gradaudit.judge.problem import FAR
from gradaudit.judge.streams import Random
from gradaudit.judge.tolerance import PAIRS, ROUNDINGS, SHAKE
from gradaudit.support.arrays import moved, piecewise

_LOOSE_PAIRS = 16  # noise stays within half of its size at one pair in four, at most
_PAIRS_IN_PLACE = 6  # which together cost about as much as one elsewhere
_BEHIND = 0.618  # of the distance ahead: at equal distances, the rounding errors of a linear term drop out too
_FREQUENCIES, _PHASES = (1e3, 1e4), (0, 7)  # of a cosine that scatters nearby inputs and keeps equal ones equal
# An error may be this many times the range of those around it. A few dozen seldom include the worst, which a sweep of
# many cases will meet, and a million small entries will meet a worse one still.
_WIDTHS, _WIDTHS_IF_SMALL = 4, 32
_GROSS = 4  # times an entry: a larger error is no share of it
_CAP_ROUNDINGS = 8 * ROUNDINGS  # of the largest term; more noise than this is garbage, or a half-precision sum
_CAP_SHARE = 1 / 8  # of the largest term, which binds in half precision


def kernel_noise(miss: Miss, rng: Random) -> Offers:
    """The range of the kernel's error over pairs of opposite points, up to what the size of its terms can leave."""
    if not miss.has_truth:
        return
    here, is_small = miss.theoretical - miss.numerical, miss.error <= miss.ceiling
    cap = _cap(miss)
    if not miss.stays and (miss.error > np.maximum(cap, miss.ceiling)).any():
        cap = np.maximum(cap, _amplified_cap(miss, rng))
    errors, shares = Range(), Range()
    means = (_in_place if miss.stays else _elsewhere)(miss, rng)
    for pair in count():
        may_be_noise = (miss.error <= cap) & ~is_small if pair >= _LOOSE_PAIRS else is_small | (miss.error <= cap)
        if not ((miss.is_open & may_be_noise).any() and (mean := next(means, None))):
            return
        truth, error = mean
        errors.add(error)
        shares.add(error / truth)
        # An entry that is exponential in its inputs changes much, and a fault keeps its share of it.
        size = abs(miss.numerical)
        by_share = np.where(miss.error < _GROSS * size, shares.width_with(here / miss.numerical) * size, np.inf)
        varies = 2 * np.minimum(errors.width_with(here), by_share)
        small = np.minimum(_WIDTHS_IF_SMALL * np.fmax(errors.width, abs(error)), miss.ceiling)
        yield np.minimum(varies, np.fmax(small, np.minimum(_WIDTHS * errors.width, cap)))


def _elsewhere(miss: Miss, rng: Random) -> Iterator[tuple[Array, ...]]:
    """The true entries and the kernel's errors, as means over a pair. A fault's steady change drops out of those."""
    for shift in _shifts(miss, rng):
        wobble = miss.problem.wobble(miss.vector, FAR, rng)
        ahead, behind = (
            miss.measured(miss.point(shift, side), moved(miss.vector, wobble, side)) for side in (1, -_BEHIND)
        )
        yield tuple((_BEHIND * a + b) / (1 + _BEHIND) for a, b in zip(ahead, behind, strict=True))


def _in_place(miss: Miss, rng: Random) -> Iterator[tuple[Array, ...]]:
    """The same over pairs of vectors alone. A product is linear in its vector, so their true mean is known."""
    problem, vector = miss.problem, miss.vector
    for _ in range(_PAIRS_IN_PLACE):
        # The dtype's numbers are no further apart towards zero, so it holds the opposite of a longer vector exactly.
        longer = problem.round_vector(
            piecewise(lambda piece: piece * (1 + FAR * rng.random(piece.size, piece.dtype)), vector, widen=False)
        )
        mean = (miss.computed(problem.x, longer) + miss.computed(problem.x, 2 * vector - longer)) / 2
        yield miss.numerical, mean - miss.numerical


def _shifts(miss: Miss, rng: Random) -> Iterator[Array]:
    """From a few roundings to a few per cent, since near points may all round the same way."""
    problem, near = miss.problem, SHAKE * miss.problem.eps

    def loose(x: Array, magnitudes: Array, distance: float) -> Array:
        """A small input is rounded as coarsely as what it is added to."""
        return distance * np.maximum(abs(x), 2 * magnitudes) * rng.uniform(-1, 1, x.size)

    def tied(x: Array, distance: float, frequency: float, phase: float) -> Array:
        """Equal inputs stay equal, because a sum of equal terms rounds the same way again and again."""
        return distance * x * np.cos(x * frequency + phase)

    for pair in range(_LOOSE_PAIRS):
        yield piecewise(loose, problem.x, problem.oracle.magnitudes, FAR if pair % 2 else near, dtype=problem.rough)
    for distance in (*[FAR] * PAIRS, *np.geomspace(FAR, near, 2 * PAIRS)):
        yield piecewise(
            tied, problem.x, distance, rng.uniform(*_FREQUENCIES), rng.uniform(*_PHASES), dtype=problem.rough
        )


def _cap(miss: Miss) -> Array:
    """The most noise that terms which cancel can leave. It keeps a wrong kernel from excusing itself."""
    problem = miss.problem
    if miss.evidence.source == "values":
        return np.array(ROUNDINGS * problem.eps)
    terms = np.maximum(_term_size(miss), miss.evidence.steepest)
    cap = min(_CAP_ROUNDINGS * problem.eps, _CAP_SHARE) * miss.length * terms
    # An unstable formula, such as one that exponentiates a large rounded output, may lose half the digits.
    return np.maximum(cap, problem.eps**0.5 * miss.scale)


def _amplified_cap(miss: Miss, rng: Random) -> Array | float:
    """Terms far larger than anything outside shows leave noise in the witness too, smaller by the ratio of the eps."""
    problem, most = miss.problem, _CAP_SHARE * miss.scale or np.inf  # the gradient must keep a correct digit
    witness, seen = problem.find_witness(), Range()
    if not (witness and witness.eps and (miss.error[miss.is_open] <= most).any()):
        return 0
    for _ in range(PAIRS):
        # So near that curvature is below the witness's own rounding.
        shift, wobble = problem.shake(FAR * witness.eps**0.5, rng), problem.wobble(miss.vector, FAR, rng)
        ahead, behind = (miss.precise(miss.point(shift, s), moved(miss.vector, wobble, s)) for s in (1, -_BEHIND))
        seen.add((_BEHIND * ahead + behind) / (1 + _BEHIND))
    return np.minimum(_CAP_ROUNDINGS * seen.width * problem.eps / witness.eps, most)


def _term_size(miss: Miss) -> Array:
    """How large the terms inside a derivative can be: dividing by an input adds a power of it at each order."""
    problem = miss.problem
    where, own = problem.blocks[miss.evidence.block], slice(problem.origin.inputs)

    def sizes(at: Array | slice) -> Array:
        typical = problem.oracle.magnitudes[at]
        return np.minimum(np.where(problem.x[at] != 0, abs(problem.x[at]), typical), typical)

    if problem.reverse and where.stop <= problem.origin.inputs:
        x = sizes(where.start + miss.entries)
    else:
        # The entry may depend on any input, and the smallest of very many would excuse anything.
        x = np.asarray((sizes(own) if problem.uses_jacobians else problem.oracle.magnitudes[own]).min(), float)
    return np.maximum(problem.size / x, 1) * np.maximum(1 / x, 1) ** (problem.origin.order - 1)
