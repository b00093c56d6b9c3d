"""A quantiser makes a function jump. The `floor` of an interpolation does not: there, taking it out does."""

from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from itertools import combinations

import numpy as np

from gradaudit.checks.subject.program import Program, or_nan
from gradaudit.judge.ladder import Array
from gradaudit.judge.streams import signed
from gradaudit.judge.tolerance import ROUNDINGS
from gradaudit.support.arrays import largest

_REACHES = 0.5 ** np.arange(14)  # of each input, or of 1: from across a whole number to the nearest of many steps
_HALVINGS, _POINTS = 28, 5  # of a line; and the ends and middles of both halves of a stretch
_LAST, _STAYS = 12, 1 / 16  # over so many halvings a jump's bend stays, and a kink's seldom keeps this much
_SEARCHED = 4  # roundings to integers, among which any may be a plain one

Kept = frozenset[int]


def choices(numbers: Kept) -> list[Kept]:
    """Of roundings to keep, smallest first. Of many, it is the last few, which a backward pass makes, or all."""
    ordered = sorted(numbers)
    searched = [Kept(each) for count in range(_SEARCHED) for each in combinations(ordered[-_SEARCHED:], count + 1)]
    return searched + [numbers] * (len(numbers) > _SEARCHED)


def continuous_with(keeping: Callable[[Kept], Program]) -> Kept:
    """The fewest roundings with which the function has no jump on a line where it has one without them.

    Further out it may jump either way, as beyond a table's end.
    """
    keeping = cache(keeping)
    unrounded = keeping(Kept())
    assert unrounded.removal
    for lines in _lines(unrounded):
        for line in lines:
            if (found := _has_jump(unrounded, unrounded.value, line)) is False:
                break  # a shorter line has none either
            for kept in choices(Kept(unrounded.removal.numbers)) if found else ():
                if _has_jump(unrounded, keeping(kept).value, line) is False:
                    return kept
    return Kept()


def has_steps(rounded: Program, unrounded: Program) -> bool:
    """Whether the rounding's error jumps, which that of a rounded constant does not."""
    lines = (line for side in _lines(unrounded, _REACHES[::4]) for line in side)
    return any(_has_jump(unrounded, lambda x: rounded.value(x) - unrounded.value(x), line) for line in lines)


def _lines(program: Program, reaches: Array = _REACHES) -> Iterator[Iterator[Array]]:
    """To each side of the program's point, longest first."""
    way = np.maximum(program.magnitudes, 1) * signed(np.random.default_rng(0), program.x.size)
    return ((reach * each for reach in reaches) for each in (way, -way))


def _has_jump(program: Program, function: Callable[[Array], Array], line: Array) -> bool | None:
    """Follows the half that bends more: a jump bends a stretch however short it is. None outside the domain."""
    guarded, noise = or_nan(function, program.y.size), ROUNDINGS * program.limits.eps * largest(program.y)
    value = lru_cache(_POINTS)(lambda at: guarded(program.x + at * line))

    def bend(start: float, length: float) -> float:
        return float(largest(value(start) - 2 * value(start + length / 2) + value(start + length)))

    if not np.isfinite(value(1.0)).any():
        return None
    start, bends = 0.0, []
    for length in 0.5 ** np.arange(1, _HALVINGS + 1):
        size, start = max((bend(at, length), at) for at in (start, start + length))
        if size <= noise:
            return False
        bends.append(size)
    return bends[-1] > _STAYS * bends[-1 - _LAST]
