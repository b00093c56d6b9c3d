"""The functions of numpy that a passing check uses, on a framework's tensors and with numpy's dtypes."""

from collections.abc import Callable
from functools import cache, partial
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from gradaudit.support.device.library import Library

_RENAMED = {"absolute": "abs", "invert": "bitwise_invert", "power": "pow"}
_UFUNCS = {
    *_RENAMED,
    *("add", "subtract", "multiply", "divide", "negative", "sign", "square", "sqrt", "cos", "copysign", "matmul"),
    *("maximum", "minimum", "fmax", "fmin", "frexp", "isfinite", "isinf", "isnan"),
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal", "bitwise_and", "bitwise_or"),
}
_REDUCTIONS = ("all", "any", "sum", "mean", "max", "min", "argmax", "argmin")


class Work(NamedTuple):
    library: Library
    tensor: Callable[..., Any]  # of an array or a number, in a dtype if one is given

    @property
    def xp(self) -> Any:
        return self.library.xp

    def alike(self, *items: Any) -> list[Any]:
        """Tensors in the dtype that numpy would bring them to."""
        common = np.result_type(*(kind() if isinstance(kind := _kind(item), type) else kind for item in items))
        return [self.tensor(item, common) for item in items]


def copied(library: Library, tensor: Any, dtype: Any) -> Any:
    """In new memory, row after row."""
    flat = library.xp.astype(tensor.reshape(-1), library.named(dtype), copy=True)
    return flat.reshape(tensor.shape)


def of_ufunc(ufunc: np.ufunc, method: str, options: dict[str, Any]) -> Callable[..., Any] | None:
    if method == "accumulate" and ufunc.__name__ in _UFUNCS and not options:
        return partial(_accumulated, ufunc)
    is_known = method == "__call__" and ufunc.__name__ in _UFUNCS and options.keys() <= {"dtype"}
    return partial(_elementwise, ufunc) if is_known else None


def _kind(item: Any) -> Any:
    """A Python number takes the dtype of the arrays beside it."""
    if hasattr(item, "dtype"):
        return item.dtype
    is_number = isinstance(item, int | float) and not isinstance(item, bool)
    return (float if isinstance(item, float) else int) if is_number else np.asarray(item).dtype


@cache
def _dtypes_for(ufunc: np.ufunc, given: tuple[Any, ...], *types: type) -> tuple[np.dtype, ...]:
    """`types` is for the cache, to which `float` and float64 are equal."""
    return ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))


def _elementwise(ufunc: np.ufunc, work: Work, *inputs: Any, dtype: Any = None) -> Any:
    given = tuple(map(_kind, inputs))
    kinds = [dtype] * len(inputs) if dtype else _dtypes_for(ufunc, given, *map(type, given))
    return getattr(work.xp, _RENAMED.get(ufunc.__name__, ufunc.__name__))(*map(work.tensor, inputs, kinds))


def _accumulated(ufunc: np.ufunc, work: Work, array: Any) -> Any:
    return work.xp.stack(list(accumulate(work.tensor(array), getattr(work.xp, ufunc.__name__))))


def _where(work: Work, condition: Any, chosen: Any, other: Any) -> Any:
    return work.xp.where(work.tensor(condition, bool), *work.alike(chosen, other))


def _reduced(
    name: str, work: Work, array: Any, axis: Any = None, keepdims: bool = False, initial: Any = None, where: Any = None
) -> Any:
    if not array.size:
        return NotImplemented
    is_ranked_flag = name.startswith("arg") and array.dtype == bool  # which PyTorch refuses
    tensor = work.tensor(array, float if name == "mean" else np.uint8 if is_ranked_flag else None)
    if where is not None:  # of a sum, or of an extreme with an initial value
        tensor = work.xp.where(work.tensor(where), tensor, work.tensor(initial or 0, array.dtype))
    found = getattr(work.xp, name)(tensor, axis=axis, keepdims=keepdims)
    return found if initial is None else getattr(work.xp, f"{name}imum")(found, work.tensor(initial, array.dtype))


def _joined(name: str, work: Work, arrays: Any, axis: int = 0, dtype: Any = None, casting: str = "") -> Any:
    tensors = [work.tensor(array, dtype) for array in arrays] if dtype else work.alike(*arrays)
    return getattr(work.xp, name)(tensors, axis=axis)


def _full(work: Work, shape: Any, value: Any, dtype: Any = None, **_: Any) -> Any:
    value, sizes = np.asarray(value, dtype), tuple(np.ravel(shape).tolist())
    return work.xp.full(sizes, value.item(), dtype=work.library.named(value.dtype), device=work.library.device)


def _zeros(work: Work, shape: Any, dtype: Any = float) -> Any:
    return _full(work, shape, 0, dtype or float)


def _nan_to_num(work: Work, array: Any, nan: float = 0, posinf: Any = None, neginf: Any = None) -> Any:
    return work.xp.nan_to_num(work.tensor(array), nan=nan, posinf=posinf, neginf=neginf)


def _array_equal(work: Work, first: Any, second: Any, equal_nan: bool = False) -> Any:
    if np.shape(first) != np.shape(second):
        return NotImplemented
    a, b = work.alike(first, second)
    return work.xp.all((a == b) | ((a != a) & (b != b)) if equal_nan else a == b)


FUNCTIONS: dict[Any, Callable[..., Any]] = {
    **{getattr(np, name): partial(_reduced, name) for name in _REDUCTIONS},
    np.where: _where,
    np.concatenate: partial(_joined, "concat"),
    np.stack: partial(_joined, "stack"),
    np.full: _full,
    np.zeros: _zeros,
    np.empty: _zeros,
    np.zeros_like: lambda work, array: _zeros(work, array.shape, array.dtype),
    np.arange: lambda work, size: work.xp.arange(size, dtype=work.xp.int64, device=work.library.device),
    np.nan_to_num: _nan_to_num,
    np.array_equal: _array_equal,
    np.count_nonzero: lambda work, array: work.xp.count_nonzero(work.tensor(array)),
    np.nonzero: lambda work, array: work.xp.nonzero(work.tensor(array)),
    np.flatnonzero: lambda work, array: work.xp.nonzero(work.tensor(array).reshape(-1))[0],
    np.bincount: lambda work, array, minlength: work.xp.bincount(work.tensor(array), minlength=minlength),
    np.roll: lambda work, array, shift, axis=None: work.xp.roll(work.tensor(array), int(shift), axis=axis),
    np.broadcast_to: lambda work, array, shape: work.xp.broadcast_to(work.tensor(array), shape),
    np.broadcast_arrays: lambda work, *arrays: work.xp.broadcast_arrays(*map(work.tensor, arrays)),
}
