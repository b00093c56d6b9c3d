"""What both probes do along a line through the point: choose it, take its slopes, and halve it."""

from collections.abc import Callable

import numpy as np

from gradaudit.judge import inside, tolerance
from gradaudit.judge.awkward import awkward
from gradaudit.judge.differences import Direction
from gradaudit.judge.evidence import Ruling
from gradaudit.judge.ladder import MARGIN, Array, Estimate
from gradaudit.judge.problem import Problem
from gradaudit.judge.streams import Random, signed
from gradaudit.support.arrays import piecewise

ENOUGH = 0.75  # of the entries; with this many judged, another line is not worth its calls
_ALL_OR_NONE = 0.01  # of a gap, within which one half is taken to hold all of it or none


def slopes(problem: Problem, direction: Direction, hint: Array | None = None, enough: float = 0) -> Estimate:
    """Every output's derivative along a direction, with the whole ladder only where the bar is not tight `enough`."""
    if problem.presumes_wide:
        inside.insist_on_wide(problem)
    found = problem.oracle.quick(direction)
    scale = tolerance.scale_of(problem, found)
    good = found.bar <= np.fmax(problem.oracle.accuracy * scale / MARGIN, enough)
    if hint is not None:
        allowed = tolerance.rounding(problem, scale)
        good &= piecewise(lambda got, value, bar: abs(got - value) <= allowed + MARGIN * bar, hint, *found)
    return _with_ladders(problem, direction, found, good, hint)


def central_slopes(problem: Problem, direction: Direction) -> Estimate:
    """The same from two calls, with the ladder only where an output bends. They can confirm a claim, and no more."""
    found = problem.oracle.central(direction)
    # A narrower type inside leaves outputs flat at such a step, or bent.
    if problem.presumes_wide and not (np.isfinite(found.bar).all() and found.value.any()):
        del found  # two more calls cost less than holding it
        inside.insist_on_wide(problem)
        found = problem.oracle.central(direction)
    return _with_ladders(problem, direction, found, np.isfinite(found.bar), None)


def _with_ladders(problem: Problem, direction: Direction, found: Estimate, good: Array, hint: Array | None) -> Estimate:
    rest = np.flatnonzero(~good & problem.alive)
    if rest.size:
        hint = None if hint is None else hint[rest]
        after = Estimate(found.value[rest], found.bar[rest])
        found.value[rest], found.bar[rest] = problem.oracle.careful(direction, outputs=rest, hint=hint, after=after)
    return found


def weights(problem: Problem, moving: Array, rng: Random) -> Array:
    """Random ones, for the entries of an input that are to move."""
    return piecewise(lambda piece: signed(rng, piece.size, problem.rough) * piece, moving, dtype=problem.rough)


def steady(problem: Problem, block: int) -> Array:
    """The entries of an input that can move with no output crossing a kink."""
    return ~np.bitwise_or(*awkward(problem))[problem.blocks[block]]


def bisect(candidates: Array, discrepancy: Callable[[Array], float]) -> int:
    """Follow the half that disagrees more, down to one entry."""
    whole = np.inf
    while candidates.size > 1:
        first, second = np.array_split(candidates, 2)
        gap = discrepancy(first)
        share = gap / whole if 0 < whole < np.inf else np.nan
        # Where one half holds all of the gap or none of it, the other need not be measured.
        if abs(share - 1) < _ALL_OR_NONE:
            candidates = first
        elif share < _ALL_OR_NONE:
            candidates = second
        else:
            whole, candidates = max((gap, first), (discrepancy(second), second), key=lambda pair: pair[0])
    return int(candidates[0])


def has_slope(problem: Problem, block: int, rulings: list[Ruling]) -> bool:
    seen = any((ruling.evidence.scale > tolerance.underflow(problem)).any() for ruling in rulings)
    return seen or problem.hides_slope(block)
