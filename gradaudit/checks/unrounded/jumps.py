"""A quantiser makes a function jump. The `floor` of an interpolation does not: there, taking it out does."""

from functools import lru_cache

import numpy as np

from gradaudit.checks.subject.program import Program, or_nan
from gradaudit.judge.differences import magnitudes
from gradaudit.judge.ladder import Array
from gradaudit.judge.streams import signed
from gradaudit.judge.tolerance import ROUNDINGS
from gradaudit.support.arrays import largest

_REACHES = 0.5 ** np.arange(14)  # of each input, or of 1: from across a whole number to the nearest of many steps
_HALVINGS, _POINTS = 14, 5  # of a line; and the ends and middles of both halves of a stretch
_LAST, _STAYS = 4, 1 / 8  # over so many halvings a kink's bend shrinks to 1/16, and that of many jumps to 1/4


def is_made_to_jump(rounded: Program, unrounded: Program) -> bool:
    """Whether only the unrounded function jumps on some line. Further out both may, as beyond a table's end."""
    sizes = np.concatenate([magnitudes(rounded.x[block]) for block in rounded.inputs.blocks])
    way = np.maximum(sizes, 1) * signed(np.random.default_rng(0), sizes.size)
    for side in (1, -1):
        for line in (side * reach * way for reach in _REACHES):
            if _jumps_along(unrounded, line):
                if not _jumps_along(rounded, line):
                    return True
            elif np.isfinite(or_nan(unrounded.value, 1)(unrounded.x + line)).any():
                break  # a shorter line has no jump either, unless this one has left the domain
    return False


def _jumps_along(program: Program, way: Array) -> bool:
    """Follows the half that bends more. A jump bends a stretch however short it is."""
    function, noise = or_nan(program.value, program.y.size), ROUNDINGS * program.limits.eps * largest(program.y)
    value = lru_cache(_POINTS)(lambda at: function(program.x + at * way))

    def bend(start: float, length: float) -> float:
        return float(largest(value(start) - 2 * value(start + length / 2) + value(start + length)))

    start, bends = 0.0, []
    for length in 0.5 ** np.arange(1, _HALVINGS + 1):
        size, start = max((bend(at, length), at) for at in (start, start + length))
        if size <= noise:
            return False
        bends.append(size)
    return bends[-1] > _STAYS * bends[-1 - _LAST]
