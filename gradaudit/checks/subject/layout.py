"""Between named tensors and the flat real vectors of the judge."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise

import numpy as np

from gradaudit.model import dtypes
from gradaudit.support.arrays import LONG, typed

_WITHIN_FLOAT32 = ("float16", "bfloat16", "float32")


@dataclass(frozen=True)
class Slot:
    name: str
    shape: tuple[int, ...]
    dtype: str
    symmetric: bool = False

    @cached_property
    def is_complex(self) -> bool:
        return dtypes.is_complex(self.dtype)

    @property
    def size(self) -> int:
        """In real numbers: a complex entry is its real part followed by its imaginary part."""
        return math.prod(self.shape) * (2 if self.is_complex else 1)

    @cached_property
    def is_plain(self) -> bool:
        """Whether its part of a vector is just its own numbers."""
        return not (self.is_complex or self.symmetric)

    @cached_property
    def kind(self) -> np.dtype:
        return dtypes.numpy_dtype(self.dtype)

    def flat(self, array: np.ndarray) -> np.ndarray:
        """Which may be a view of the array."""
        if self.is_plain:
            return typed(array).ravel()
        wide = np.array(array, np.complex128 if self.is_complex else np.float64, order="C")
        return self._project(wide).reshape(-1).view(np.float64)

    def shaped(self, flat: np.ndarray) -> np.ndarray:
        """In double precision."""
        flat = np.ascontiguousarray(flat, float)
        return (flat.view(np.complex128) if self.is_complex else flat).reshape(self.shape)

    def array(self, flat: np.ndarray, copy: bool = True) -> np.ndarray:
        values = flat.reshape(self.shape) if self.is_plain else self._project(self.shaped(flat))
        # A complex view may start at an odd float, and vectorised kernels crash on that.
        return dtypes.cast(values, self.kind, copy or self.is_complex)

    def locate(self, position: int) -> tuple[list[int], str | None]:
        """The index of a flat position, and which part of a complex number it is."""
        part = ("real", "imag")[position % 2] if self.is_complex else None
        return [int(i) for i in np.unravel_index(position // 2 if part else position, self.shape)], part

    def _project(self, array: np.ndarray) -> np.ndarray:
        # Applied to points, tangents and gradients alike, this restricts the function to symmetric matrices.
        return np.ascontiguousarray(array + array.conj().swapaxes(-1, -2)) / 2 if self.symmetric else array


class Layout:
    def __init__(self, slots: Sequence[Slot]) -> None:
        self.slots = list(slots)
        edges = list(accumulate((slot.size for slot in slots), initial=0))
        self.blocks = [slice(start, stop) for start, stop in pairwise(edges)]
        self.size = edges[-1]
        self.shapes = [slot.shape for slot in slots]
        self._parts = list(zip(self.slots, self.blocks, strict=True))
        self._only = slots[0] if len(slots) == 1 and slots[0].is_plain else None  # the commonest case has a short cut
        is_narrow = all(slot.is_plain and slot.dtype in _WITHIN_FLOAT32 for slot in slots)
        self._compact = np.float32 if self.size >= LONG and is_narrow else np.float64

    def pack(self, arrays: Sequence[np.ndarray], compact: bool = False, copy: bool = True) -> np.ndarray:
        """A `compact` vector is in float32 if it is long, and the slots' dtypes lose nothing by that."""
        kind = self._compact if compact else np.float64
        if self._only and len(arrays) == 1:
            return typed(arrays[0]).astype(kind, order="C", copy=copy).reshape(self.size)
        flats = [slot.flat(array) for slot, array in zip(self.slots, arrays, strict=True)]
        return np.concatenate(flats, dtype=kind, casting="unsafe").reshape(self.size) if flats else np.empty(0)

    def unpack(self, vector: np.ndarray, copy: bool = True) -> list[np.ndarray]:
        if only := self._only:
            return [dtypes.cast(vector.reshape(only.shape), only.kind, copy)]
        # Only the first starts where its memory does, as vectorised kernels expect.
        return [slot.array(vector[block], copy or block.start > 0) for slot, block in self._parts]

    def views(self, vector: np.ndarray) -> list[np.ndarray]:
        """For arrays that are copied before a kernel sees them."""
        return [slot.array(vector[block], copy=False) for slot, block in self._parts]

    def round(self, vector: np.ndarray, compact: bool = False) -> np.ndarray:
        """The nearest vector that the slots' dtypes hold exactly."""
        result = np.empty(self.size, self._compact if compact else float, like=vector)
        with np.errstate(over="ignore"):
            for slot, block in self._parts:
                result[block] = dtypes.cast(vector[block], dtypes.numpy_dtype(dtypes.real(slot.dtype)))
        return result

    def locate(self, position: int) -> tuple[Slot, list[int], str | None]:
        slot, block = next(pair for pair in self._parts if position < pair[1].stop)
        return slot, *slot.locate(position - block.start)
