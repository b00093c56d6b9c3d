"""Work on long vectors without temporary arrays of their length.

A long vector is kept in float32 where that loses nothing, and is read in pieces, which come out as float64.
Work that needs no more digits than are stored, such as a comparison, is quicker without that: `widen=False`.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import repeat
from typing import Any

import numpy as np

from gradaudit.support.device.array import DeviceArray

LONG = 2**16  # numbers; below this, memory does not matter and numpy's cost for each call does
_PIECE = 2**16  # which stays in the cache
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


def pieces(*arrays: Any, widen: bool = True) -> Iterator[tuple[Any, ...]]:
    """The arrays, cut along the first one's last axis. One that is broadcast along that axis comes whole each time."""
    if not arrays[0].ndim or arrays[0].shape[-1] <= _PIECE:
        return iter([tuple(map(_wide, arrays)) if widen else arrays])
    return _cut(arrays, spans(*arrays), widen)


def piecewise(function: Callable[..., Array], *arrays: Any, dtype: Any = None, widen: bool = True) -> Array:
    """`function(*arrays)`, for a function that treats each position along the last axis alone."""
    if not arrays[0].ndim or arrays[0].shape[-1] <= _PIECE or len(cuts := spans(*arrays)) == 1:
        return typed(function(*(map(_wide, arrays) if widen else arrays)), dtype)
    whole = None
    for span, piece in zip(cuts, _cut(arrays, cuts, widen), strict=True):
        part = function(*piece)
        if whole is None:
            whole = np.empty((*part.shape[:-1], arrays[0].shape[-1]), dtype or part.dtype, like=part)
        whole[..., span] = part
    assert whole is not None
    return whole


def masked(is_kept: Array, values: Array, rest: Array | float = 0) -> Array:
    """Most often all are kept, and asking is far quicker than choosing."""
    return values if is_kept.all() else np.where(is_kept, values, rest)


def is_identical(first: Any, second: Any) -> bool:
    """Bit for bit, which is far quicker to ask in half precision. On a device, number for number."""
    if first is None or second is None or (first.shape, first.dtype) != (second.shape, second.dtype):
        return first is second
    if isinstance(first, DeviceArray) or isinstance(second, DeviceArray):
        return bool(np.array_equal(first, second, equal_nan=True))
    if first.size < LONG or first.dtype.kind == "c":
        return first.tobytes() == second.tobytes()
    return np.array_equal(first.view(bits := f"u{first.itemsize}"), second.view(bits))


def moved(start: Array, shift: Array, factor: float) -> Array:
    return piecewise(lambda a, b: a + np.multiply(b, factor, dtype=float), start, shift, widen=False)


def total(function: Callable[..., Any], *arrays: Any) -> Any:
    return sum(function(*piece) for piece in pieces(*arrays))


def dot(left: Array, right: Array) -> Any:
    """`left @ right.T`, in float64."""
    return total(lambda a, b: a @ b.T, left, right)


def largest(values: Array, axis: int | None = None) -> Array:
    """The largest finite magnitude, or 0."""
    values, keeps = typed(values, None if values.dtype == _NARROW else float), axis is not None
    if values.size < LONG:
        found = abs(values).max(axis, initial=0, keepdims=keeps)
    else:
        found = np.maximum(values.max(axis, keepdims=keeps), -values.min(axis, keepdims=keeps))
    if not math.isfinite(found.sum() if keeps else found):
        parts = pieces(values) if values.size >= LONG and axis != 0 else [(values,)]
        sizes = (masked(np.isfinite(part), abs(part)) for (part,) in parts)
        found = reduce(np.maximum, (each.max(axis, initial=0, keepdims=keeps) for each in sizes))
    return _wide(found)


def norm(values: Array) -> float:
    """The 2-norm, also where the squares overflow or underflow."""
    size = float(largest(values)) or 1
    return size * math.sqrt(total(lambda piece: np.square(piece / size).sum(), values))


def peak(function: Callable[..., Array], *arrays: Any) -> tuple[float, tuple[int, ...]]:
    """The largest number of `piecewise(function, *arrays, widen=False)`, and its index."""
    best, start = (-np.inf, (0,) * arrays[0].ndim), 0
    for piece in pieces(*arrays, widen=False):
        values = function(*piece)
        if (value := float(values.max())) > best[0]:
            *rows, column = map(int, np.unravel_index(values.argmax(), values.shape))
            best = value, (*rows, start + column)
        start += values.shape[-1]
    return best


def _cut(arrays: Sequence[Any], cuts: list[slice], widen: bool) -> Iterator[tuple[Any, ...]]:
    def parts(array: Any) -> Iterator[Any]:
        is_cut = np.shape(array)[-1:] == arrays[0].shape[-1:]
        found = (array[..., span] for span in cuts) if is_cut else repeat(array, len(cuts))
        return map(_wide, found) if widen else found

    return zip(*map(parts, arrays), strict=True)


def _wide(array: Any) -> Any:
    return array.astype(float) if getattr(array, "dtype", None) is _NARROW else array
