"""The arguments of one call to the function under audit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gradaudit.model import dtypes


class Args:
    """The target's own positional and keyword arguments. Drawn tensors may sit inside lists and dicts."""

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self.args = args
        self.kwargs = kwargs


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
    as_sparse: Callable[[Any], Any] | None = None  # if these are the stored values of a sparse tensor: makes that

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    def dtype_at(self, precision: str | None) -> str:
        """Its dtype when the whole call runs in `precision`, or as it is under test."""
        if precision is None or self.fixed_dtype or not dtypes.is_inexact(self.dtype):
            return self.dtype
        return dtypes.like(precision, self.dtype)

    @classmethod
    def of(cls, name: str, values: np.ndarray, dtype: str | None, *, wrt: bool = True, **traits: Any) -> "Tensor":
        """Floats rounded to `dtype` (or left in their own); anything else as it is, and not differentiated."""
        if not dtypes.is_inexact(values.dtype.name):
            return cls(name, values, values.dtype.name, wrt=False, strides=traits.get("strides"))
        dtype = dtype or values.dtype.name
        return cls(name, dtypes.rounded(values, dtype), dtype, wrt=wrt, **traits)
