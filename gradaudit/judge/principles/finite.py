"""The entry is NaN or infinite because something that it depends on is."""

from itertools import product

import numpy as np

from gradaudit.judge.awkward import awkward
from gradaudit.judge.ladder import Array
from gradaudit.judge.miss import Miss, Offers, Range, Unjudged
from gradaudit.judge.problem import Problem, once
from gradaudit.judge.status import Status
from gradaudit.judge.streams import Random, signed
from gradaudit.judge.tolerance import PAIRS, SHAKE
from gradaudit.support.arrays import largest

_DIGITS = np.array([0.25, 0.5, 0.75])  # three ever shorter distances, as powers of eps
_STEEPER = 1.2  # even a logarithm grows by more than this from one to the next
_REVIVALS = ((0.3, 0.7), (1.5, 2.5), (-0.7, -0.3))  # nearly every domain holds one of these ranges
_OTHER_SIGNS = 3  # vectors, in case the terms of one cancel
_HEADROOM = 2**8  # between the largest true entry and the dtype's largest number, for terms that are larger still


def not_finite(miss: Miss, rng: Random) -> Offers:
    """An infinite slope, a dead output or an overflow explains only the entries that it can be shown to reach."""
    problem, block = miss.problem, miss.evidence.block
    if not miss.moves_inputs:
        return
    if miss.is_alone:
        yield Unjudged(np.isinf(miss.bar) & _is_vertical(miss), Status.KINK)
        yield Unjudged(problem.reverse and _is_isolated(miss), Status.CONTAMINATED)
        return
    at = (problem.part(block).start or 0) + miss.entries
    yield Unjudged(_unbounded(problem)[at], Status.CONTAMINATED)
    if problem.reverse and not problem.alive.all():
        is_reached, is_untold = _dead_outputs(problem)
        yield Unjudged(is_reached[at], Status.CONTAMINATED)
        yield Unjudged(is_untold[at], Status.UNEXAMINED if problem.alive.any() else Status.NOT_FINITE)
    if problem.find_witness():
        yield Unjudged(_is_beside_a_pole(miss, rng), Status.SENSITIVE)
        yield Unjudged(_is_spread_overflow(miss), Status.OVERFLOW)
    if "nan-at-kink" in problem.allowed:
        yield Unjudged(is_from_a_kink(miss), Status.NAN_AT_KINK)


def is_from_a_kink(miss: Miss) -> Array:
    """Whether each is finite once the inputs that sit on a kink have been moved off it."""
    problem = miss.problem
    shift = (
        awkward(problem).found * _lengths(problem, problem.streams.named("off the kink")) * problem.eps ** _DIGITS[0]
    )
    return np.isfinite(miss.computed(problem.round_point(problem.x + shift), miss.vector)) & shift.any()


def _distances(problem: Problem) -> Array:
    return max(problem.witness().eps, problem.oracle.eps) ** _DIGITS


def _lengths(problem: Problem, rng: Random) -> Array:
    x, typical = np.nan_to_num(problem.x, posinf=0, neginf=0), problem.oracle.magnitudes
    return np.where(x == 0, typical, np.minimum(abs(x), typical)) * rng.uniform(0.5, 1, x.size)


def _grows(far: Array, middle: Array, near: Array) -> Array:
    """Whether slopes at the three distances are heading for infinity."""
    is_steeper = (middle > _STEEPER * far) & (near > _STEEPER * middle) & (near - middle > (middle - far) / 2)
    return is_steeper | (np.isfinite(far) & np.isinf(near))


def _dense(problem: Problem, rng: Random) -> Array:
    if problem.reverse:
        return problem.dense_vector(0, rng)
    return problem.round_vector(signed(rng, problem.x.size) * np.isfinite(problem.x))


@once
def _unbounded(problem: Problem) -> Array:
    """The entries of a product that grow without bound towards the point, or are NaN only through such entries."""
    rng, witness, distances = problem.streams.named("unbounded"), problem.witness(), _distances(problem)
    vector, lengths = _dense(problem, rng), _lengths(problem, rng)
    here = problem.products(np.array([vector, *(_dense(problem, rng) for _ in range(_OTHER_SIGNS))]), witness)
    is_broken, inwards = ~np.isfinite(here[0]), np.zeros(problem.x.size)
    # Zero times a slope that overflows is NaN too. A vector's numbers are at least a half.
    found = ~is_broken & (2 * abs(here) >= problem.huge / 2).any(0)
    # The domain may lie on either side, and for each input on another.
    for sides in (1, -1, np.where(problem.x > 0, -1, 1), np.where(problem.x < 0, -1, 1)):
        if (found | ~is_broken).all():
            return found
        grows = _grows(*(abs(witness.product(problem.x + d * sides * lengths, vector)) for d in distances))
        found |= grows
        inwards = np.where(grows, sides, inwards) if problem.reverse else inwards
    if inwards.any():
        found |= is_broken & np.isfinite(witness.product(problem.x + distances[1] * inwards * lengths, vector))
    return found


@once
def _dead_outputs(problem: Problem) -> tuple[Array, Array]:
    """The inputs that an output which is not finite depends on, and those for which that could not be told.

    Such inputs get other values until their gradient is finite. A cotangent of NaN then shows the path.
    """
    rng, witness, dead = problem.streams.named("dead outputs"), problem.witness(), ~problem.alive
    vector, point = _dense(problem, rng), problem.x
    is_broken = ~np.isfinite(problem.subject.product(point, vector))
    is_reached, tries = np.zeros(point.size, bool), []
    others = [abs(point), *(rng.uniform(*span, point.size) for span in _REVIVALS)]
    # An output can be dead through an input whose own gradient is finite, as a logarithm's is below zero.
    for moves_all, values in [(True, point), *product((False, True), others)]:
        point = np.where(is_broken | moves_all, values, point)
        is_mended = is_broken & np.isfinite(witness.product(point, vector))
        is_reached |= is_mended & np.isnan(witness.product(point, np.where(dead, np.nan, vector)))
        is_broken &= ~is_mended
        if not is_broken.any():
            return is_reached, is_broken
        tries.append(problem.oracle.function(point))
    # A gradient that stays NaN where every output is finite, or a constant such as a mask's, has a cause of its own.
    is_constant = np.all([y == tries[0] for y in tries], 0)
    return is_reached, is_broken & (not any((np.isfinite(y) | is_constant).all() for y in tries))


def _is_beside_a_pole(miss: Miss, rng: Random) -> Array:
    """Rounding can put the kernel on a pole or an edge that the exact inputs just miss."""
    problem, seen = miss.problem, Range()
    here = miss.precise(problem.x, miss.vector)
    is_near = np.zeros(here.size, bool)
    for _ in range(PAIRS if np.isfinite(here).any() else 0):
        nearby = miss.precise(miss.point(problem.shake(SHAKE * problem.eps, rng)), miss.vector)
        seen.add(nearby)
        is_near |= np.isnan(nearby)
    return np.isfinite(here) & (is_near | (seen.width > np.maximum(abs(here), problem.oracle.negligible)))


def _is_spread_overflow(miss: Miss) -> Array | bool:
    """Another entry is too large for the dtype, and this one is finite under a vector that makes that one fit."""
    problem = miss.problem
    if (size := largest(problem.witness().product(problem.x, abs(np.sign(miss.vector))))) < problem.huge / 2:
        return False
    _, error = miss.measured(problem.x, miss.vector * (problem.huge / _HEADROOM / size))
    return np.isfinite(error)


def _is_vertical(miss: Miss) -> bool:
    """Whether differences along the entry's own line grow without bound on one side, or exist on neither."""
    oracle, direction = miss.problem.oracle, miss.line[0]
    steps = oracle.eps**_DIGITS * oracle.unit(direction.where)
    sides = np.array([[abs(miss.weighted(oracle.change(direction, side * h))) / h for side in (1, -1)] for h in steps])
    return bool(_grows(*sides).any() or not np.isfinite(sides[-1]).any())


def _is_isolated(miss: Miss) -> bool:
    """Whether some output exists on neither side of the entry's input, as a negative number's power of 2 does not."""
    oracle, direction = miss.problem.oracle, miss.line[0]
    ahead, behind = (
        oracle.change(direction, side * oracle.central_step * oracle.unit(direction.where)) for side in (1, -1)
    )
    return bool((oracle.alive & np.isnan(ahead) & np.isnan(behind)).any())
