"""The parts of an input along which faults add up, and the signs under which they do."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gradaudit.judge.ladder import Array
from gradaudit.judge.problem import Problem

_BANDS, _BANDS_IF_LARGE = 8, 2  # along the first axis and along the last, so that a wrong tile is a fair share of one


class Aim(NamedTuple):
    part: str  # in words
    signs: Array  # for each entry of the input, and 0 for those that stay in place


def aims(problem: Problem, block: int, faint: Array | None, claimed: Array | None) -> Iterator[Aim]:
    """`claimed` is a gradient of the input. A forward mode has none."""
    x = problem.x[problem.blocks[block]]
    ones = np.ones(x.size, np.int8)
    uphill, outwards = (np.where(each < 0, -ones, ones) for each in (ones if claimed is None else claimed, x))
    # A missing term most often has one sign, or that of the input, and a wrong factor that of the gradient.
    for signs in (uphill, ones, outwards):
        if problem.oracle.is_half or faint is None:
            yield Aim("", signs)
        if faint is not None and not (problem.oracle.is_half and faint.all()):
            yield Aim("its smallest entries", signs * faint)
    if claimed is not None:
        yield from (Aim("its entries that are exactly zero", signs * (claimed == 0)) for signs in (ones, outwards))
    if problem.oracle.is_half and problem.shapes:
        yield from (Aim(part, uphill * chosen.ravel()) for part, chosen in _regions(problem, problem.shapes[block]))


def _regions(problem: Problem, shape: tuple[int, ...]) -> Iterator[tuple[str, Array]]:
    """Both ends of every axis, where a kernel's masks go wrong, and then bands that cover the rest."""
    axes = [axis for axis, size in enumerate(shape) if size > 1]
    spans = [(axis, index, index + 1) for axis in axes for index in (shape[axis] - 1, 0)]
    for axis in {*axes[:1], *axes[-1:]}:
        count = min(_BANDS_IF_LARGE if problem.is_large else _BANDS, shape[axis])
        spans += [(axis, shape[axis] * band // count, shape[axis] * (band + 1) // count) for band in range(count)]
    for axis, start, stop in dict.fromkeys(spans):
        chosen = np.zeros(shape, bool)
        np.moveaxis(chosen, axis, 0)[start:stop] = True
        indices = f"index {start}" if stop == start + 1 else f"indices {start} to {stop - 1}"
        yield f"{indices} of axis {axis}", chosen
