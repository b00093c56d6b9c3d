"""Which pieces of two runs are one weight, and where each lies in it. Both start from the same values, which tell."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gradaudit.model import dtypes
from gradaudit.model.step_record import Piece
from gradaudit.steps.comparing.record import Record

Index = tuple[Any, ...]
# The rows that a rank has of a layer. A constant bias cannot show them, and is split as its matrix is.
Splits = dict[tuple[Any, ...], np.ndarray]


class OnRank(NamedTuple):
    rank: int
    piece: Piece


@dataclass(frozen=True)
class Weight:
    name: str
    sides: tuple[list[OnRank], list[OnRank]]

    @property
    def pieces(self) -> list[Piece]:
        return [each.piece for side in self.sides for each in side]


class Layout(NamedTuple):
    shape: tuple[int, ...]
    places: tuple[list[Index], list[Index]]  # of each side's pieces


class Mismatch(Exception):
    def __init__(self, message: str, is_of_values: bool = False) -> None:
        super().__init__(message)
        self.is_of_values = is_of_values


def weights(a: Record, b: Record) -> list[Weight]:
    """The side with fewer ranks gives the names."""
    pair = (_renamed(a, b), _pieces(b)) if len(a.ranks) > len(b.ranks) else (_pieces(a), _renamed(b, a))
    found: dict[str, Weight] = {}
    for side, pieces in enumerate(pair):
        for each in pieces:
            found.setdefault(each.piece.name, Weight(each.piece.name, ([], []))).sides[side].append(each)
    return list(found.values())


def _pieces(record: Record) -> list[OnRank]:
    return [OnRank(rank.rank, piece) for rank in record.ranks for piece in rank.pieces if 0 not in piece.shape]


def _renamed(record: Record, other: Record) -> list[OnRank]:
    """A stage or an expert may number its layers from 0. Values that one weight alone has show which they are."""
    names = defaultdict(set)
    for _, piece in _pieces(other):
        names[piece.start].add(piece.name)
    known = set().union(*names.values())
    prefixes: dict[tuple[int, tuple[str, ...]], tuple[str, ...]] = {}
    for rank, piece in _pieces(record):
        if len(theirs := names[piece.start]) == 1 and (
            piece.name not in known or not _is_constant(record.start(piece))
        ):
            prefixes |= {(rank, ours): prefix for ours, prefix in _prefixes(piece.name, next(iter(theirs)))}

    def renamed(rank: int, piece: Piece) -> OnRank:
        parts = tuple(piece.name.split("."))
        size = next((size for size in range(len(parts), -1, -1) if (rank, parts[:size]) in prefixes), None)
        name = piece.name if size is None else ".".join(prefixes[rank, parts[:size]] + parts[size:])
        piece.name = name if name in known else piece.name
        return OnRank(rank, piece)

    return [renamed(*each) for each in _pieces(record)]


def _prefixes(name: str, other: str) -> Iterator[tuple[tuple[str, ...], tuple[str, ...]]]:
    """The two paths, and what is left of them as each part that they end in is taken off."""
    ours, theirs = tuple(name.split(".")), tuple(other.split("."))
    yield ours, theirs
    while ours and theirs and ours[-1] == theirs[-1]:
        yield (ours := ours[:-1]), (theirs := theirs[:-1])


def layout(weight: Weight, records: tuple[Record, Record], splits: Splits) -> Layout:
    """Raises Mismatch unless the pieces of each side make up the same weight. Matrices must come before biases."""
    if not all(weight.sides):
        raise Mismatch(f"only {'A' if weight.sides[0] else 'B'} trains a weight of this name")
    dtype = dtypes.numpy_dtype(dtypes.coarsest([piece.dtype for piece in weight.pieces]))

    def start(side: int, piece: Piece) -> np.ndarray:
        return records[side].start(piece).astype(dtype, copy=False)

    whole = _whole(weight, start)
    places = _places(weight, 0, whole, start, splits), _places(weight, 1, whole, start, splits)
    return Layout(whole.shape, places)


def _whole(weight: Weight, start: Callable[[int, Piece], np.ndarray]) -> np.ndarray:
    """From the side with the largest pieces, or else the fewest."""
    sizes = [(-max(np.prod(each.piece.shape) for each in side), len(side)) for side in weight.sides]
    side = sizes.index(min(sizes))
    pieces = [each.piece for each in weight.sides[side]]
    first = start(side, pieces[0])
    # Equal values do not show that a constant weight is a copy.
    is_constant = len(pieces) > 1 and _is_constant(first)
    distinct = list({(piece.start, is_constant and piece.gradient): piece for piece in pieces}.values())
    if len(distinct) == 1:
        return first
    axes = {axis for piece in weight.pieces for axis in _other_axes(piece.shape, first.shape)}
    try:
        return np.concatenate([start(side, piece) for piece in distinct], min(axes, default=0))
    except ValueError:
        raise Mismatch(_shapes(weight)) from None


def _places(
    weight: Weight, side: int, whole: np.ndarray, start: Callable[[int, Piece], np.ndarray], splits: Splits
) -> list[Index]:
    places, offset, covered = list[Index](), 0, set[int]()
    axes = {axis for _, piece in weight.sides[side] for axis in _other_axes(piece.shape, whole.shape)}
    if len(axes) > 1 or any(len(piece.shape) != whole.ndim for _, piece in weight.sides[side]):
        raise Mismatch(_shapes(weight))
    for rank, piece in weight.sides[side]:
        values, index = start(side, piece), tuple[Any, ...]((...,))
        for axis in axes:
            key = side, rank, weight.name.rpartition(".")[0], values.shape[axis], whole.shape[axis]
            likely = splits.get(key, (offset + np.arange(values.shape[axis])) % whole.shape[axis])
            splits[key] = along = _along(np.moveaxis(values, axis, 0), np.moveaxis(whole, axis, 0), likely)
            index, offset = (*[slice(None)] * axis, along), (offset + len(along)) % whole.shape[axis]
            covered.update(along.tolist())
        if not np.array_equal(whole[index], values, equal_nan=True):
            where = f" on rank {rank} of {'AB'[side]}" * (len(weight.sides[side]) > 1)
            raise Mismatch(_shapes(weight) if axes else f"it starts from other values{where}", is_of_values=not axes)
        places.append(index)
    if any(len(covered) < whole.shape[axis] for axis in axes):
        raise Mismatch(f"{'AB'[side]} holds only a part of it: {_shapes(weight)}")
    return places


def _along(shard: np.ndarray, whole: np.ndarray, likely: np.ndarray) -> np.ndarray:
    """Where a shard's rows are. If not in the likely place, then wherever their values are, as in a fused QKV."""
    if np.array_equal(whole[likely], shard, equal_nan=True):
        return likely
    rows = {hashlib.sha256(row.tobytes()).digest(): number for number, row in enumerate(whole)}
    return np.array([rows.get(hashlib.sha256(row.tobytes()).digest(), 0) for row in shard])


def _other_axes(shape: list[int], other: tuple[int, ...]) -> list[int]:
    return [axis for axis, (size, theirs) in enumerate(zip(shape, other, strict=False)) if size != theirs]


def _is_constant(values: np.ndarray) -> bool:
    return bool((values == values.flat[0]).all())


def _shapes(weight: Weight) -> str:
    a, b = (" and ".join(dict.fromkeys(str(each.piece.shape) for each in side)) for side in weight.sides)
    return f"the pieces of A, {a}, and of B, {b}, do not make up the same starting values"
