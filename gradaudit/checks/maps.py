"""A picture of where a failure's wrong entries lie."""

import math
from itertools import pairwise

import numpy as np

from gradaudit.checks.judgement import Judgement
from gradaudit.checks.subject.layout import Slot
from gradaudit.judge.evidence import Spot, errors
from gradaudit.judge.ladder import Array
from gradaudit.model.result import HeatMap
from gradaudit.support.arrays import piecewise

_ROWS, _COLUMNS = 12, 32  # which fit a terminal
CELLS = _ROWS * _COLUMNS


def heat_map(judgement: Judgement, spot: Spot, slot: Slot, tiles: int) -> HeatMap:
    """A window of a Jacobian, or a whole tensor in at most `tiles` tiles, each shown by its worst entry."""
    ruling, evidence, reverse = spot.ruling, spot.evidence, judgement.problem.reverse
    arrays = [evidence.theoretical, ruling.numerical, ruling.known, ruling.wrong]
    spans, origin = None, [0, 0]
    if evidence.is_jacobian and len(evidence.vectors) > 1:
        labels, centre = ("output elements", f"elements of {slot.name}"), spot.at
        if not reverse:
            arrays, centre = [a.T for a in arrays], centre[::-1]
        origin = [
            max(0, min(middle - limit // 2, size - limit))
            for middle, limit, size in zip(centre, (_ROWS, _COLUMNS), arrays[0].shape, strict=True)
        ]
        arrays = [a[origin[0] : origin[0] + _ROWS, origin[1] : origin[1] + _COLUMNS] for a in arrays]
    else:
        owner = slot if reverse else judgement.subject.outputs.locate(spot.column)[0]
        size = ruling.status.shape[1]
        shape = _as_matrix(owner) if owner.size == size else (1, size)
        labels = (f"leading axes of {owner.name}", "its last axis")
        picked = _worst_of_tiles(spot, shape, tiles)
        arrays, spans = [a[spot.row][picked] for a in arrays], None if picked.shape == shape else list(shape)
    got, want, judged, wrong = arrays
    cells = [np.where(judged, a, np.array(None)).tolist() for a in (got, want)]
    return HeatMap(*labels, origin, cells[0], cells[1], float(ruling.tolerance[spot.at]), spans, wrong.tolist())


def lattice(slot: Slot, failing: int, tiles: int) -> Array:
    """An entry to measure in each tile.

    It is the last, since tails go wrong most. The failing entry's row and column stand in for their tiles', so that a
    single wrong row or column shows whole.
    """
    shape = _as_matrix(slot)
    rows, columns = (
        np.array([own if start <= own < stop else stop - 1 for start, stop in pairwise(edges)])
        for own, edges in zip(divmod(failing, shape[1]), _edges(shape, tiles), strict=True)
    )
    return (rows[:, None] * shape[1] + columns).reshape(-1)


def _as_matrix(slot: Slot) -> tuple[int, int]:
    rows = math.prod(slot.shape[:-1])
    return rows, slot.size // rows


def _edges(shape: tuple[int, int], tiles: int) -> list[list[int]]:
    columns = min(shape[1], _COLUMNS, tiles // min(shape[0], max(2, math.isqrt(tiles * _ROWS // _COLUMNS))))
    counts = min(shape[0], _ROWS, tiles // columns), columns
    return [[size * i // count for i in range(count + 1)] for size, count in zip(shape, counts, strict=True)]


def _worst_of_tiles(spot: Spot, shape: tuple[int, int], tiles: int) -> Array:
    """The position of each tile's most wrong entry, or else of a judged one."""
    ruling = spot.ruling
    error = piecewise(errors, *(array[spot.row] for array in ruling.compared))
    rank = np.where(ruling.wrong[spot.row], 2 + error, ruling.known[spot.row]).reshape(shape)

    def worst(top: int, bottom: int, left: int, right: int) -> int:
        row, column = divmod(int(rank[top:bottom, left:right].argmax()), right - left)
        return (top + row) * shape[1] + left + column

    rows, columns = _edges(shape, tiles)
    return np.array([[worst(*down, *across) for across in pairwise(columns)] for down in pairwise(rows)])
