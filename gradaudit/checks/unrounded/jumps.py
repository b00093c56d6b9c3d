"""A quantiser makes a function jump. The `floor` of an interpolation does not: there, taking it out does."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache, partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from gradaudit.checks.subject.program import Program, or_nan
from gradaudit.judge.ladder import Array
from gradaudit.judge.streams import signed
from gradaudit.judge.tolerance import ROUNDINGS
from gradaudit.support.arrays import largest

_REACHES = 0.5 ** np.arange(14)  # of each input, or of 1: from across a whole number to the nearest of many steps
_HALVINGS, _POINTS = 28, 5  # of a line; and the ends and middles of both halves of a stretch
_LAST, _STAYS = 12, 1 / 16  # over so many halvings a jump's bend stays, and a kink's seldom keeps this much
SEARCHED = 4  # roundings to integers, of which every combination is tried

Kept = frozenset[int]


class _Bend(NamedTuple):
    """The sharpest one that was found on a line."""

    is_jump: bool | None  # None if the line leaves the domain
    start: float = 0  # this and `end` are shares of the line
    end: float = 0

    @property
    def is_smooth(self) -> bool:
        return self.is_jump is False


def choices(numbers: Sequence[int]) -> list[Kept]:
    """Of roundings to keep, smallest first."""
    return [Kept(each) for count in range(len(numbers)) for each in combinations(numbers, count + 1)]


def continuous_with(keeping: Callable[[Kept], Program]) -> Kept:
    """The most roundings with which the function has no jump on a line where it has one without them."""
    keeping = cache(keeping)
    unrounded = keeping(Kept())
    for way, reaches, jump in _lines_with_jumps(unrounded):
        best, left = Kept(), _suspects(keeping, *(unrounded.x + at * reaches[0] * way for at in (jump.start, jump.end)))
        # On a short line a quantiser may not step. Far out any choice may jump, as beyond a table's end.
        for reach in reaches:
            left = [kept for kept in left if _sharpest(unrounded, keeping(kept).value, reach * way).is_smooth]
            best = max(left, key=len, default=best)
        if best:
            return best
    return Kept()


def has_steps(rounded: Program, unrounded: Program) -> bool:
    """Whether the rounding's error jumps, which that of a rounded constant does not."""
    lines = (reach * way for reach in _REACHES[::4] for way in _ways(unrounded))
    return any(_sharpest(unrounded, lambda x: rounded.value(x) - unrounded.value(x), line).is_jump for line in lines)


def _suspects(keeping: Callable[[Kept], Program], before: Array, after: Array) -> list[Kept]:
    """For a jump between two points. It stays, or shifts by a step, when only later roundings are kept."""
    unrounded = keeping(Kept())
    assert unrounded.removal
    numbers = sorted(unrounded.removal.numbers)

    def height(first: int) -> float:
        value = or_nan(keeping(Kept(numbers[first:])).value, unrounded.y.size)
        return float(largest(value(after) - value(before)))

    if len(numbers) <= SEARCHED:
        return choices(numbers)
    whole = height(len(numbers))
    cause = bisect_left(range(len(numbers)), True, key=lambda first: height(first) > _STAYS * whole) - 1
    # An image has one for each axis, and any of them may be the cause.
    starts = range(max(cause - SEARCHED + 1, 0), cause + 1)
    near = {kept for start in starts for kept in choices(numbers[start : start + SEARCHED]) if numbers[cause] in kept}
    return [*sorted(near, key=sorted), Kept(numbers)]


def _ways(program: Program) -> tuple[Array, Array]:
    way = np.maximum(program.magnitudes, 1) * signed(np.random.default_rng(0), program.x.size)
    return way, -way


def _lines_with_jumps(program: Program) -> Iterator[tuple[Array, Array, _Bend]]:
    """To each side that has some: its way, the lengths along it, shortest first, and the jump on that one."""
    ways = _ways(program)
    found = cache(lambda side, at: _sharpest(program, program.value, _REACHES[at] * ways[side]))

    def is_smooth(side: int, at: int) -> bool:
        return found(side, at).is_smooth

    for side, way in enumerate(ways):
        if not is_smooth(side, 0):
            last = bisect_left(range(_REACHES.size), True, key=partial(is_smooth, side)) - 1
            if found(side, last).is_jump:
                yield way, _REACHES[last::-1], found(side, last)


def _sharpest(program: Program, function: Callable[[Array], Array], line: Array) -> _Bend:
    """Follows the half that bends more: a jump bends a stretch however short it is."""
    guarded, noise = or_nan(function, program.y.size), ROUNDINGS * program.limits.eps * largest(program.y)
    value = lru_cache(_POINTS)(lambda at: guarded(program.x + at * line))

    def bend(start: float, length: float) -> float:
        return float(largest(value(start) - 2 * value(start + length / 2) + value(start + length)))

    if not np.isfinite(value(1.0)).any():
        return _Bend(None)
    start, bends = 0.0, []
    for length in 0.5 ** np.arange(1, _HALVINGS + 1):
        size, start = max((bend(at, length), at) for at in (start, start + length))
        if size <= noise:
            return _Bend(False)
        bends.append(size)
    return _Bend(bends[-1] > _STAYS * bends[-1 - _LAST], start, start + length)
