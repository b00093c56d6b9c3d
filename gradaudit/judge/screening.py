"""Entries whose true value is of no use. This is settled before the kernel's own value is looked at."""

from typing import Any

import numpy as np

from gradaudit.judge import tolerance
from gradaudit.judge.evidence import Evidence
from gradaudit.judge.ladder import MARGIN, Array, Estimate
from gradaudit.judge.problem import Problem
from gradaudit.judge.status import Status, filled
from gradaudit.support.arrays import piecewise

_WIDEST_BARS = 1 / 4  # of the largest entry; a comparison that allows more than this says little


def screen(problem: Problem, block: int, truth: Estimate, scale: Array) -> Array:
    """The status of each entry of `truth`."""
    # Where the whole gradient is zero there is no scale, so the bar is held against the function's own size.
    inputs = max(problem.oracle.unit(problem.blocks[block]), 1)
    negligible = problem.oracle.negligible * max(problem.size, 1) / inputs
    widest = np.where(scale > 0, np.maximum(_WIDEST_BARS * scale, tolerance.rounding(problem, scale)), negligible)

    def of_piece(value: Array, bar: Array) -> Array:
        status = filled(value, Status.RIGHT)
        status[MARGIN * bar > widest] = Status.NOISY
        # A right kernel may round such a value, or a term of it, to infinity.
        status[abs(value) >= problem.huge / 2] = Status.OVERFLOW
        status[~np.isfinite(bar) | np.isnan(value)] = Status.KINK
        return status

    return piecewise(of_piece, *truth, widen=False)


def screened(
    problem: Problem,
    block: int,
    vectors: Array,
    theoretical: Array,
    truth: Estimate,
    scale: Array | None = None,
    **traits: Any,
) -> Evidence:
    """Evidence with each entry's status. By default each row has its own scale."""
    truth = Estimate(*np.broadcast_arrays(*truth))
    scale = np.broadcast_to(tolerance.scale_of(problem, truth, 1) if scale is None else scale, (len(vectors), 1))
    return Evidence(block, vectors, theoretical, *truth, screen(problem, block, truth, scale), scale, **traits)
