"""Work on long vectors without temporary arrays of their length.

A long vector is kept in float32 where that loses nothing, and is read in pieces, which come out as float64.
"""

import math
from collections.abc import Callable, Iterator, Sequence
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
    is_cut = [np.shape(array)[-1:] == arrays[0].shape[-1:] for array in arrays]
    for span in spans(*arrays):
        yield tuple(_wide(array[..., span] if cut else array) for array, cut in zip(arrays, is_cut, strict=True))


def piecewise(function: Callable[..., Array], *arrays: Any, dtype: Any = None) -> Array:
    """`function(*arrays)`, for a function that treats each position along the last axis alone."""
    if not arrays[0].ndim or arrays[0].shape[-1] <= _PIECE or len(cuts := spans(*arrays)) == 1:
        return typed(function(*map(_wide, arrays)), dtype)
    whole = None
    for span, piece in zip(cuts, pieces(*arrays), strict=True):
        part = function(*piece)
        if whole is None:
            whole = np.empty((*part.shape[:-1], arrays[0].shape[-1]), dtype or part.dtype, like=part)
        whole[..., span] = part
    assert whole is not None
    return whole


def total(function: Callable[..., Any], *arrays: Any) -> Any:
    return sum(function(*piece) for piece in pieces(*arrays))


def dot(left: Array, right: Array) -> Any:
    """`left @ right.T`, in float64."""
    return total(lambda a, b: a @ b.T, left, right)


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


def _wide(array: Any) -> Any:
    return array.astype(float) if getattr(array, "dtype", None) is _NARROW else array
