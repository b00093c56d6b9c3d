"""Entries whose true value is of no use. This is settled before the kernel's own value is looked at."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradaudit.model.arrays import piecewise
from gradaudit.numerics.evidence import Evidence
from gradaudit.numerics.ladder import MARGIN, Array, Estimate
from gradaudit.numerics.problem import Problem
from gradaudit.numerics.ruling import tolerance
from gradaudit.numerics.status import Status, filled

_WIDEST_BARS = 1 / 4  # of the largest entry; a comparison that allows more than this says little


def noise(problem: Problem, block: int, truth: Estimate, scale: Array) -> Array:
    """An error bar that is not small beside the gradient."""
    # Where the whole gradient is zero there is no scale, so the bar is held against the function's own size.
    inputs = max(problem.oracle.unit(problem.blocks[block]), 1)
    negligible = problem.oracle.negligible * max(problem.size, 1) / inputs
    limit = np.where(scale > 0, np.maximum(_WIDEST_BARS * scale, tolerance.rounding(problem, scale)), negligible)
    return np.isfinite(truth.bar) & (MARGIN * truth.bar > limit)


def overflow(problem: Problem, block: int, truth: Estimate, scale: Array) -> Array:
    """A value so near the dtype's largest that a right kernel may round it, or a term of it, to infinity."""
    return abs(truth.value) >= problem.huge / 2


def kink(problem: Problem, block: int, truth: Estimate, scale: Array) -> Array:
    """No derivative: a kink, a jump or the edge of the domain."""
    return ~np.isfinite(truth.bar) | np.isnan(truth.value)


# Where several apply, the last one gives the status.
EXCLUSIONS: dict[Callable[[Problem, int, Estimate, Array], Array], Status] = {
    noise: Status.NOISY,
    overflow: Status.OVERFLOW,
    kink: Status.KINK,
}


def screen(problem: Problem, block: int, truth: Estimate, scale: Array) -> Array:
    """The status of each entry of `truth`."""

    def of_piece(value: Array, bar: Array) -> Array:
        status = filled(value.shape, Status.RIGHT)
        for exclusion, reason in EXCLUSIONS.items():
            status[exclusion(problem, block, Estimate(value, bar), scale)] = reason
        return status

    return piecewise(of_piece, *truth)


def screened(
    problem: Problem,
    block: int,
    vectors: Array,
    theoretical: Array,
    truth: Estimate,
    scale: Array | None = None,
    **traits: Any,
) -> Evidence:
    """Evidence with the exclusions applied. By default each row has its own scale."""
    truth = Estimate(truth.value, np.broadcast_to(truth.bar, truth.value.shape))
    scale = np.broadcast_to(tolerance.scale_of(problem, truth, 1) if scale is None else scale, (len(vectors), 1))
    return Evidence(block, vectors, theoretical, *truth, screen(problem, block, truth, scale), scale, **traits)
