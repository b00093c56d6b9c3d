"""A kernel that casts its input, as most do with `x.float()`, is measured with its casts widened to float64."""

from collections.abc import Callable
from functools import partial

import numpy as np

from gradaudit.checks.subject.program import Program
from gradaudit.checks.unrounded.versions import CASTS, Versions, coarsest_first
from gradaudit.judge.streams import signed
from gradaudit.model import dtypes
from gradaudit.support.arrays import largest
from gradaudit.support.errors import survivable

_STEP = 2**-5  # of each input: several ulps in any of the formats
_SMOOTH = 1 / 16  # of an error: what is left of a smooth one in a second difference
_NEGLIGIBLE = 2.0**-40  # of the largest output
_FEW, _TRIES = 16, 4  # with so few outputs, rounding can look smooth by luck


def widened(versions: Versions, subject: Program) -> tuple[Program, str] | None:
    """The program without its casts, and the coarsest format among them. None if no cast rounds the inputs."""
    if not versions.is_visible or versions.found.precision != "float64":
        return None
    formats = coarsest_first(versions.found.seen & CASTS)
    try:
        wide = versions.program(formats) if formats else None
        while wide and formats:
            is_free = dtypes.limits(formats[0]).eps <= subject.limits.eps
            if rounds_inputs(wide, partial(versions.program, formats[1:]), is_free):
                return wide, formats[0]
            # A constant that is rounded is part of the function, and no reason to judge it coarsely.
            formats = formats[1:]
            wide = versions.program(formats) if formats else None
    except survivable():
        return None
    return None


def rounds_inputs(wide: Program, with_it: Callable[[], Program], is_free: bool = False) -> bool:
    """Whether a format leaves an error that jumps from point to point. If it `is_free` to assume so, any error."""
    rng, sizes = np.random.default_rng(0), wide.magnitudes
    least = _NEGLIGIBLE * largest(wide.y)
    try:
        narrow = with_it()
        if largest(narrow.y - wide.y) > least and is_free:
            return True
    except survivable():
        return True  # it mixes that format with the inputs' own

    def error(shift: np.ndarray) -> np.ndarray:
        return narrow.value(wide.x + shift) - wide.value(wide.x + shift)

    for _ in range(_TRIES if wide.y.size < _FEW else 1):
        # By a share of each input, so that zeros stay, and nothing leaves the domain by changing its sign.
        step = _STEP * np.minimum(abs(wide.x), sizes) * signed(rng, sizes.size)
        middle = error(step)
        if largest(middle) > least and (
            is_free or largest(error(2 * step) - 2 * middle + error(0 * step)) > _SMOOTH * largest(middle)
        ):
            return True
    return False
