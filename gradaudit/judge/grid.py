"""Telling a fine quantiser from a cast. Both make stairs, and only the quantiser may rightly give no gradient."""

import numpy as np

from gradaudit.judge.differences import FLOAT32_EPS, Differences
from gradaudit.judge.inside import HALF_TYPES, half_input, holds
from gradaudit.judge.problem import Problem

_NEARER, _SAME_WIDTH = 1 / 4, 1e-3  # at this share of an input, a float's stairs are as much narrower, and a grid's not
_SHARES = (1, 0.91, 0.73, 0.57)  # of an input: a quantiser's levels are seldom all float32 numbers at so many points
_FRACTIONS_BELOW = 64  # even bfloat16 has fractions below this
_REACHES, _HALVINGS = 4.0 ** np.arange(-14, 2), 24  # of an input, to pass an edge; and to close in on it


def fixed_grid(problem: Problem, block: int, eps: float) -> bool:
    """Whether the gradient is zero, on stairs that passed for a cast to `eps` and keep their width near zero."""
    vector = problem.dense_vector(block, problem.streams.named("fixed grid"))
    if problem.subject.product(problem.x, vector)[problem.part(block)].any():
        return False
    where = problem.blocks[block]
    if eps in HALF_TYPES and not half_input(problem.oracle, where):
        return True  # so few digits in the outputs alone may as well be a quantiser's levels
    y, small = (
        np.array([problem.oracle.function(problem.towards_zero(scale * share, block)) for share in _SHARES])
        for scale in (1, _NEARER**2)
    )
    moved = y[:, np.isfinite(y).all(0) & (y != y[0]).any(0)]
    if (moved % 1 == 0).all() and ((moved != 0) & (abs(moved) < _FRACTIONS_BELOW)).any():
        return True  # the outputs' own grid is that of whole numbers
    # An output that is rounded has such stairs too, wherever the slope is constant. But it uses all of its type's
    # digits, and fixed point has some to spare near zero.
    if any(holds(kind, small) and not holds(2 * kind, small) for kind in (eps, FLOAT32_EPS)):
        return False
    index = where.start + int(np.nan_to_num(abs(problem.x[where]), posinf=0).argmax())
    far, near = (_stair_width(problem.oracle, index, share * problem.x[index]) for share in (1, _NEARER))
    return bool(abs(far - near) < _SAME_WIDTH * far)


def _stair_width(oracle: Differences, index: int, start: float) -> float:
    """Between the next two jumps in one input. NaN if there are none within its own size."""
    unit, edges = float(oracle.magnitudes[index]), [start]

    def level(value: float) -> bytes:
        point = oracle.x.copy()
        point[index] = value
        return oracle.function(point).tobytes()

    for _ in range(2):
        low, flat = edges[-1], level(edges[-1])
        if (high := next((low + unit * s for s in _REACHES if level(low + unit * s) != flat), None)) is None:
            return np.nan
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            low, high = (middle, high) if level(middle) == flat else (low, middle)
        edges.append(high)
    return edges[2] - edges[1]
