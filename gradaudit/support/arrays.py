"""Work on long vectors without temporary arrays of their length.

A long vector is kept in float32 where that loses nothing, and is read in pieces, which come out as float64.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from typing import Any

import numpy as np

from gradaudit.support.device.array import DeviceArray

LONG = 2**16  # numbers; below this, memory does not matter and numpy's cost for each call does
_PIECE = 2**13  # which stays in the cache
_PIECE_ON_DEVICE = 2**24  # which is worth a call there
_NARROW = np.dtype(np.float32)

Array = np.ndarray


def typed(values: Any, dtype: Any = None) -> Array:
    """As `np.asarray`, but an array on a device stays there."""
    is_elsewhere = isinstance(values, DeviceArray)
    return values.astype(dtype or values.dtype, copy=False) if is_elsewhere else np.asarray(values, dtype)


def stacked(rows: Sequence[Array]) -> Array:
    """The same for `np.array`."""
    return np.stack(rows) if any(isinstance(row, DeviceArray) for row in rows) else np.array(rows)


def spans(*arrays: Any) -> list[slice]:
    """That cut the first one's last axis into pieces."""
    size, is_on_device = arrays[0].shape[-1], any(isinstance(array, DeviceArray) for array in arrays)
    # Of one length, since JAX compiles for each.
    length = math.ceil(size / math.ceil(size / _PIECE_ON_DEVICE)) if is_on_device and size else _PIECE
    return [slice(start, start + length) for start in range(0, size, length)]


def pieces(*arrays: Any) -> Iterator[tuple[Any, ...]]:
    """The arrays, cut along the first one's last axis. One that is broadcast along that axis comes whole each time."""
    if not arrays[0].ndim or arrays[0].shape[-1] <= _PIECE:
        yield tuple(map(_wide, arrays))
        return
    yield from _cut(arrays, spans(*arrays))


def piecewise(function: Callable[..., Array], *arrays: Any, dtype: Any = None) -> Array:
    """`function(*arrays)`, for a function that treats each position along the last axis alone."""
    if not arrays[0].ndim or arrays[0].shape[-1] <= _PIECE or len(cuts := spans(*arrays)) == 1:
        return typed(function(*map(_wide, arrays)), dtype)
    whole = None
    for span, piece in zip(cuts, _cut(arrays, cuts), strict=True):
        part = function(*piece)
        if whole is None:
            whole = np.empty((*part.shape[:-1], arrays[0].shape[-1]), dtype or part.dtype, like=part)
        whole[..., span] = part
    assert whole is not None
    return whole


def masked(is_kept: Array, values: Array) -> Array:
    """With zeros for the rest. Most often there is none, and asking is far quicker than choosing."""
    return values if is_kept.all() else np.where(is_kept, values, 0)


def total(function: Callable[..., Any], *arrays: Any) -> Any:
    return sum(function(*piece) for piece in pieces(*arrays))


def dot(left: Array, right: Array) -> Any:
    """`left @ right.T`, in float64."""
    return total(lambda a, b: a @ b.T, left, right)


def largest(values: Array, axis: int | None = None) -> Array:
    """The largest finite magnitude, or 0."""
    if values.size >= LONG and axis != 0:
        return reduce(np.maximum, (_largest(piece, axis) for (piece,) in pieces(values)))
    return _largest(typed(values, float), axis)


def _largest(values: Array, axis: int | None) -> Array:
    sizes = abs(values)
    found = sizes.max(axis, initial=0, keepdims=axis is not None)
    if math.isfinite(found if axis is None else found.sum()):
        return found
    return np.max(sizes, axis, where=np.isfinite(sizes), initial=0, keepdims=axis is not None)


def norm(values: Array) -> float:
    """The 2-norm, also where the squares overflow or underflow."""
    size = float(largest(values)) or 1
    return size * math.sqrt(total(lambda piece: np.square(piece / size).sum(), values))


def peak(function: Callable[..., Array], *arrays: Any) -> tuple[float, tuple[int, ...]]:
    """The largest number of `piecewise(function, *arrays)`, and its index."""
    best, start = (-np.inf, (0,) * arrays[0].ndim), 0
    for piece in pieces(*arrays):
        values = function(*piece)
        *rows, column = map(int, np.unravel_index(values.argmax(), values.shape))
        if (value := float(values[*rows, column])) > best[0]:
            best = value, (*rows, start + column)
        start += values.shape[-1]
    return best


def compact(values: Array) -> Array:
    """The same numbers, in float32 if they are many and it holds them all."""
    if values.shape[-1] < LONG or values.dtype == np.float32:
        return values
    narrow = values.astype(np.float32)
    return narrow if all(((a == b) | (a != a)).all() for a, b in pieces(values, narrow)) else values


def _cut(arrays: Sequence[Any], cuts: list[slice]) -> Iterator[tuple[Any, ...]]:
    is_cut = [np.shape(array)[-1:] == arrays[0].shape[-1:] for array in arrays]
    for span in cuts:
        yield tuple(_wide(array[..., span] if cut else array) for array, cut in zip(arrays, is_cut, strict=True))


def _wide(array: Any) -> Any:
    return array.astype(float) if getattr(array, "dtype", None) is _NARROW else array
