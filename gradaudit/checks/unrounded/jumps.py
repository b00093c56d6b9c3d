"""A quantiser makes a function jump. The `floor` of an interpolation does not: there, taking it out does."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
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
    """The fewest roundings with which the function has no jump on a line where it has one without them."""
    keeping = cache(keeping)
    unrounded = keeping(Kept())
    assert unrounded.removal
    for lines in _lines_with_jumps(unrounded):
        best, left = Kept(), choices(Kept(unrounded.removal.numbers))
        # On a short line a quantiser may not step. Far out any choice may jump, as beyond a table's end.
        for line in lines:
            left = [kept for kept in left if _has_jump(unrounded, keeping(kept).value, line) is False]
            best = next(iter(left), best)
        if best:
            return best
    return Kept()


def has_steps(rounded: Program, unrounded: Program) -> bool:
    """Whether the rounding's error jumps, which that of a rounded constant does not."""
    lines = (reach * way for reach in _REACHES[::4] for way in _ways(unrounded))
    return any(_has_jump(unrounded, lambda x: rounded.value(x) - unrounded.value(x), line) for line in lines)


def _ways(program: Program) -> tuple[Array, Array]:
    way = np.maximum(program.magnitudes, 1) * signed(np.random.default_rng(0), program.x.size)
    return way, -way


def _lines_with_jumps(program: Program) -> Iterator[Iterator[Array]]:
    """To each side that has some, shortest first."""
    ways = _ways(program)
    jumps = cache(lambda side, at: _has_jump(program, program.value, _REACHES[at] * ways[side]))

    def is_smooth(side: int, at: int) -> bool:
        return jumps(side, at) is False

    for side, way in enumerate(ways):
        if not is_smooth(side, 0):
            last = bisect_left(range(_REACHES.size), True, key=partial(is_smooth, side)) - 1
            if jumps(side, last):
                yield map(way.__mul__, _REACHES[last::-1])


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
