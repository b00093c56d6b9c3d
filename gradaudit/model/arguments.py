"""The arguments of one call to the function under audit."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gradaudit.model import dtypes
from gradaudit.support import trees


class Args:
    """The target's own positional and keyword arguments. Drawn tensors may sit inside lists and dicts."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self.args = args
        self.kwargs = kwargs

    @property
    def tensors(self) -> list["Tensor"]:
        return [leaf for _, leaf in trees.flatten([self.args, self.kwargs])[0] if isinstance(leaf, Tensor)]


@dataclass(frozen=True, eq=False)
class Tensor:
    """A tensor argument, apart from any framework."""

    name: str
    values: np.ndarray  # floats are in double precision, already rounded to `dtype`
    dtype: str
    wrt: bool = True
    symmetric: bool = False
    fixed_dtype: bool = False  # the target takes no other dtype here, so the oracle must not widen it
    origin: Any = None  # the caller's own tensor or variable, if there was one
    optional: bool = False  # the caller asked for other gradients and not for this one, so the op need not have it
    strides: tuple[int, ...] | None = None  # of the caller's own tensor, unless it was contiguous
    remake: Callable[[Any], Any] | None = None  # makes the sparse or sharded tensor that has these values

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def dtype_at(self, precision: str | None) -> str:
        """Its dtype when the whole call runs in `precision`, or as it is under test."""
        is_stored = dtypes.is_float8(self.dtype) and not self.wrt  # and so exact in any precision
        if precision is None or self.fixed_dtype or is_stored or not dtypes.is_inexact(self.dtype):
            return self.dtype
        return dtypes.like(precision, self.dtype)

    def array(self, precision: str | None) -> np.ndarray:
        """A copy of its values in that dtype."""
        dtype = self.dtype_at(precision)
        return dtypes.cast(self.values, dtypes.numpy_dtype(dtype)) if dtypes.is_inexact(dtype) else self.values.copy()

    def at(self, precision: str) -> "Tensor":
        """As it is when the call under test is in `precision`."""
        dtype = self.dtype if dtypes.is_float8(self.dtype) else self.dtype_at(precision)
        return self if dtype == self.dtype else replace(self, dtype=dtype, values=dtypes.rounded(self.values, dtype))

    @classmethod
    def of(cls, name: str, values: np.ndarray, dtype: str | None, *, wrt: bool = True, **traits: Any) -> "Tensor":
        """Floats but float8 are rounded to `dtype`, if one is given. Anything else is not differentiated."""
        if not dtypes.is_inexact(values.dtype.name):
            return cls(name, values, values.dtype.name, wrt=False, strides=traits.get("strides"))
        dtype = values.dtype.name if dtype is None or dtypes.is_float8(values.dtype.name) else dtype
        return cls(name, dtypes.rounded(values, dtype), dtype, wrt=wrt, **traits)
