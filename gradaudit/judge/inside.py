"""Functions that take float64 and compute in something narrower, as most kernels for half precision do.

Such a function is flat at the finest steps, which would bear out a zero gradient and contradict a small one.
"""

from dataclasses import replace
from functools import cache, partial
from itertools import accumulate

import numpy as np

from gradaudit.judge.differences import FLOAT32_EPS, Differences, Direction
from gradaudit.judge.function import Function
from gradaudit.judge.ladder import RATIO, Array
from gradaudit.judge.problem import Problem, once
from gradaudit.support.arrays import piecewise

# Relative steps: one that float32 cannot see, one of a few of its ulps, and one that even a long sum shows.
_FINE, _MIDDLE, _COARSE = 2.0**-32, 2.0**-20, 2.0**-8
_BETWEEN = (2.0**-17, 2.0**-14, 2.0**-11, _COARSE)  # at one of which a long float32 sum first moves
_TO_A_STAIR = 2.0 ** np.arange(-17, 0, 2)  # each is RATIO times the last, and so moves by at most that many ulps more
_NEARLY_ALL = 0.9
_FEW_ULPS = 64  # the height of that first stair
_LINEAR = 0.02  # in float64, the rises at the fine and the middle step are in proportion to within this
_FLOAT64_NOISE = 1e-9  # relative; far above what float64 leaves, and far below what float32 does
_VISIBLE = 1e-7  # of the largest output: in float64, one that moves this much at the coarse step shows the fine one too
_JUMP_SHARE = 1 / 4  # an output that moves this much as far at the fine step as at the coarse one sits on a jump
_TURNS, _TURN_ULPS = 5, 5.3  # points to try, and their distance: several ulps, and never a whole number of them
# In ulps, to each side of a number: all this is rounded to it, or if it is subnormal, to one neighbour.
_WITHIN = ((-0.49, -0.01), (0.01, 0.49))
_LOOKS, _MOST_PLACES = 256, 32  # at an output within one ulp, in all; and the points that they are spread over
_CHANGED = 0.01  # of the looks, at most; not none, since a sum by atomics may change by itself
_ALWAYS_MOVED = 0.25  # of the outputs; the rest may be flat for their own reasons
HALF_TYPES = (2.0**-7, 2.0**-10)  # by their eps
_NAMES = dict(zip((*HALF_TYPES, FLOAT32_EPS), ("bfloat16", "float16", "float32"), strict=True))


class Narrower(Exception):
    """The function was presumed to compute in its oracle's precision, and does not."""

    def __init__(self, eps: float) -> None:
        self.eps = eps


@once
def insist_on_wide(problem: Problem) -> None:
    if eps := narrow_inside(problem.oracle):
        raise Narrower(eps)


def narrow_inside(oracle: Differences, where: slice = slice(None)) -> float | None:
    """The eps of the narrower type that some inputs pass through on their way to most outputs, if there is one."""
    if oracle.is_narrow or not oracle.y.size:
        return None
    sizes, is_nonzero = oracle.magnitudes[where], oracle.x[where] != 0
    # Floats are dense around zero, so an input there follows the finest step through any cast, and would hide it.
    if is_nonzero.any() and not is_nonzero.all() and (eps := _seen_along(oracle, where, sizes * is_nonzero)):
        return eps
    return _seen_along(oracle, where, sizes)


def _seen_along(oracle: Differences, where: slice, sizes: Array) -> float | None:
    wave = cache(lambda size: np.cos(np.arange(size, like=sizes) + 0.5))  # the pieces of a long input share it
    direction = Direction(where, piecewise(lambda piece: piece * wave(piece.size), sizes, dtype=sizes.dtype))

    def is_noisy(near: Array, far: Array) -> Array:
        return _mismatch(near, far) > np.maximum(_LINEAR * abs(far), _FLOAT64_NOISE * oracle.size)

    # One side clears most functions, and two cancel the curvature of the rest.
    for measure in (lambda step: oracle.change(direction, 2 * step), partial(oracle.rise, direction)):
        fine, middle = map(measure, (_FINE, _MIDDLE))
        noisy = piecewise(is_noisy, fine, middle)
        if fine.any() and not noisy.any():
            return None
    if np.mean(middle == 0) >= 0.5 and (eps := half_input(oracle, where) or _narrow_output(oracle, direction, sizes)):
        return eps
    coarse = abs(oracle.rise(direction, _COARSE))
    moved = (coarse > _VISIBLE * oracle.size) & (abs(fine) < _JUMP_SHARE * coarse)
    noisy = (fine == 0) | (noisy & (_mismatch(fine, middle) > _FLOAT64_NOISE * coarse))
    if not moved.any() or np.mean(noisy[moved]) < 0.5:
        return None
    return FLOAT32_EPS if np.mean(middle[moved] != 0) >= 0.5 or _has_fine_stairs(oracle, direction) else None


def restated(problem: Problem, eps: float) -> Problem:
    """The problem with no more precision claimed for any part of it than `eps`."""

    def find_witness(*first: Array) -> Function | None:
        witness = problem.find_witness(*first) if problem.eps > eps else None
        return witness and witness._replace(eps=eps)

    oracle = replace(problem.oracle, eps=eps)
    oracle.y = problem.oracle.y
    subject = problem.subject._replace(eps=max(problem.eps, eps))
    return replace(problem, subject=subject, oracle=oracle, find_witness=find_witness, inside=_NAMES[eps], known={})


def _mismatch(fine: Array, middle: Array) -> Array:
    return abs(middle - fine * (_MIDDLE / _FINE))


def _has_fine_stairs(oracle: Differences, direction: Direction) -> bool:
    """A long float32 sum is as slow to move as a quantiser, but when it does, it moves by a few ulps."""
    rises = (abs(oracle.rise(direction, step)) for step in _BETWEEN)
    return any(((rise > 0) & (rise <= _FEW_ULPS * FLOAT32_EPS * oracle.size)).any() for rise in rises)


def _narrow_output(oracle: Differences, direction: Direction, sizes: Array) -> float | None:
    """The eps of a type that holds every output, if each first moves by a few of its ulps, however long that takes."""
    kinds, is_whole = [eps for eps in _NAMES if holds(eps, oracle.y)], True
    first = np.full(oracle.y.size, np.inf, like=oracle.y)
    # A wave cancels in a sum, and equal steps do in a softmax.
    for way in (direction, Direction(direction.where, sizes)):
        for y in oracle.along(way, _TO_A_STAIR):
            if not (kinds := [eps for eps in kinds if holds(eps, y)]):
                return None
            rise, is_whole = abs(y - oracle.y), is_whole and not (y % 1 > 0).any()
            first = np.fmin(first, np.where(rise > 0, rise, np.inf))
    if is_whole or not (moved := np.isfinite(first)).any():
        return None
    shares = first[moved] / abs(oracle.y[moved])
    return next((eps for eps in kinds if np.mean(shares <= RATIO * eps) >= _NEARLY_ALL), None)


def holds(eps: float, values: Array) -> bool:
    """Whether a float with that eps has the digits for them."""
    return not (np.frexp(values)[0] * (2 / eps) % 1 > 0).any()


def half_input(oracle: Differences, where: slice) -> float | None:
    """The eps of the half-precision type that these inputs are cast to."""
    return next((eps for eps in HALF_TYPES if _rounds_to(oracle, where, eps)), None)


def _rounds_to(oracle: Differences, where: slice, eps: float) -> bool:
    """Whether a few ulps always move some outputs, and less than one never does. A quantiser fails one of these."""
    way = np.sign(np.cos(np.arange(oracle.x[where].size)))

    def level(ulps: float, aside: float = 0) -> Array:
        """So far along the way, and then `aside` of the nearest number of that type."""
        x = oracle.x.copy()
        fraction, exponent = np.frexp(x[where] + ulps * eps * oracle.magnitudes[where] * way)
        nearest = np.round(fraction * 2 / eps) * eps / 2
        # Below a power of two, the numbers are closer together.
        size = np.maximum(abs(nearest + aside * way * eps / 2), 0.5)
        x[where] = np.ldexp(np.sign(nearest) * size, exponent)
        return oracle.function(x)

    moved = (np.diff([level(_TURN_ULPS * turn) for turn in range(1, _TURNS + 1)], axis=0) != 0).all(0)
    if moved.mean() < _ALWAYS_MOVED:
        return False
    # Their stairs' edges lie along the way. Few outputs have few edges, so those are looked for at every ulp.
    places = np.linspace(_TURN_ULPS, _TURN_ULPS * _TURNS, np.clip(_LOOKS // moved.sum(), _TURNS, _MOST_PLACES))
    changes = ((level(at, start) != level(at, end))[moved].mean() for at in places for start, end in _WITHIN)
    return all(so_far <= _CHANGED * len(_WITHIN) * places.size for so_far in accumulate(changes))
