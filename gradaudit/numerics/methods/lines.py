"""What both probes do along a line through the point: choose it, take its slopes, and halve it."""

from collections.abc import Callable, Iterator

import numpy as np

from gradaudit.model.arrays import piecewise
from gradaudit.numerics.differences import Direction
from gradaudit.numerics.evidence import Ruling
from gradaudit.numerics.ladder import MARGIN, Array, Estimate
from gradaudit.numerics.problem import Problem
from gradaudit.numerics.ruling import tolerance
from gradaudit.numerics.streams import Random, signed

ENOUGH = 0.75  # of the entries; with this many judged, another line is not worth its calls
_ALL_OR_NONE = 0.01  # of a gap, within which one half is taken to hold all of it or none


def slopes(problem: Problem, direction: Direction, hint: Array | None = None) -> Estimate:
    """Every output's derivative along a direction, with the whole ladder only for those that need it."""
    found = problem.oracle.quick(direction)
    scale = tolerance.scale_of(problem, found)
    good = found.bar <= problem.oracle.accuracy * scale / MARGIN
    if hint is not None:
        allowed = tolerance.rounding(problem, scale)
        good &= piecewise(lambda got, value, bar: abs(got - value) <= allowed + MARGIN * bar, hint, *found)
    rest = np.flatnonzero(~good & problem.alive)
    if rest.size:
        hint = None if hint is None else hint[rest]
        found.value[rest], found.bar[rest] = problem.oracle.careful(direction, outputs=rest, hint=hint)
    return found


def weightings(problem: Problem, block: int, rng: Random) -> Iterator[Array]:
    """Random weights for an input's entries; then, in case those cross kinks, ones that keep its zeros and ties."""
    x = problem.x[problem.blocks[block]]
    yield piecewise(lambda piece: signed(rng, piece.size) * np.isfinite(piece), x, dtype=problem.rough)
    levels = np.unique(x)
    chosen = signed(rng, levels.size) * (np.isfinite(levels) & (levels != 0))
    weights = piecewise(lambda piece: chosen[levels.searchsorted(piece)], x, dtype=problem.rough)
    if weights.any():
        yield weights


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
