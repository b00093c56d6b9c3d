"""Work on long vectors without temporary arrays of their length.

A long vector is kept in float32 where that loses nothing, and is read in pieces, which come out as float64.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

LONG = 2**16  # numbers; below this, memory does not matter and numpy's cost for each call does
_PIECE = 2**13  # which stays in the cache
_NARROW = np.dtype(np.float32)

Array = np.ndarray


def spans(size: int) -> list[slice]:
    return [slice(start, start + _PIECE) for start in range(0, size, _PIECE)]


def pieces(*arrays: Any) -> Iterator[tuple[Any, ...]]:
    """The arrays, cut along the first one's last axis. One that is broadcast along that axis comes whole each time."""
    size = arrays[0].shape[-1] if arrays[0].ndim else 1
    if size <= _PIECE:
        yield tuple(map(_wide, arrays))
        return
    is_cut = [np.shape(array)[-1:] == (size,) for array in arrays]
    for span in spans(size):
        yield tuple(_wide(array[..., span] if cut else array) for array, cut in zip(arrays, is_cut, strict=True))


def piecewise(function: Callable[..., Array], *arrays: Any, dtype: Any = None) -> Array:
    """`function(*arrays)`, for a function that treats each position along the last axis alone."""
    if not arrays[0].ndim or arrays[0].shape[-1] <= _PIECE:
        return np.asarray(function(*map(_wide, arrays)), dtype)
    whole = None
    for span, piece in zip(spans(arrays[0].shape[-1]), pieces(*arrays), strict=True):
        part = function(*piece)
        if whole is None:
            whole = np.empty((*part.shape[:-1], arrays[0].shape[-1]), dtype or part.dtype)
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
