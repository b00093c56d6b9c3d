"""What each float type can hold, and rounding to it."""

from functools import cache
from typing import Any, NamedTuple

import numpy as np

from gradaudit.model import names
from gradaudit.support.arrays import LONG, piecewise, typed


class Limits(NamedTuple):
    eps: float
    tiny: float  # the size below which a result may be lost
    huge: float


@cache
def numpy_dtype(name: str) -> np.dtype:
    import ml_dtypes  # late: it can take a second, and a process that only plans and reports never needs it

    return np.dtype(getattr(ml_dtypes, name, name))


@cache
def limits(name: str) -> Limits:
    import ml_dtypes

    info = ml_dtypes.finfo(numpy_dtype(name))
    # Kernels flush subnormals to zero, but narrower ones are normal numbers to the float32 unit that computes them.
    tiny = info.smallest_subnormal if name == "float16" or is_float8(name) else info.tiny
    return Limits(float(info.eps), float(tiny), float(info.max))


def is_inexact(name: str) -> bool:
    return name in names.DTYPES or is_float8(name)


def is_float8(name: str) -> bool:
    return name in names.FLOAT8


def is_complex(name: str) -> bool:
    return name.startswith("complex")


def real(name: str) -> str:
    """The real type of the same precision."""
    return {"complex64": "float32", "complex128": "float64"}.get(name, name)


def like(precision: str, kind: str) -> str:
    """The type with the precision of `precision` that is complex if `kind` is."""
    if is_complex(kind):
        return "complex128" if real(precision) == "float64" else "complex64"
    return real(precision)


def coarsest(dtypes: list[str]) -> str:
    """As the dtype of a case, so not float8."""
    dtypes = [name for name in dtypes if not is_float8(name)] or ["float32"]
    return max(dtypes, key=lambda name: (limits(name).eps, is_complex(name)))


def cast(values: np.ndarray, kind: np.dtype, copy: bool = True) -> np.ndarray:
    """For numbers that `kind` holds, or of which any neighbour will do. ml_dtypes is far quicker from float32."""
    is_slow = values.size >= LONG and values.dtype == float and kind == numpy_dtype("bfloat16")
    if is_slow:
        return piecewise(lambda piece: piece.astype(np.float32), values.ravel(), dtype=kind).reshape(values.shape)
    return values.astype(kind, copy=copy)


def rounded(values: Any, name: str) -> np.ndarray:
    """`values` as the dtype holds them, in double precision."""
    with np.errstate(over="ignore"):
        return typed(values, numpy_dtype(name)).astype(like("float64", name), order="C")
