"""A framework's tensor that behaves as a numpy array, so that each rule is written once, in numpy.

What `functions` lists runs on the tensor's device. Anything else gets a copy in numpy, which is slower and as right.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, partialmethod
from typing import Any

import numpy as np

from gradaudit.support.device import functions
from gradaudit.support.device.library import Library

FEW = 64  # numbers; a result with no more is of use on the host, and comes as a numpy array
_HELD = frozenset({"bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32", "float64"})


class DeviceArray(np.lib.mixins.NDArrayOperatorsMixin):
    """Slices share their numbers with the whole, as in numpy. The results of `reshape` and `T` are only for reading."""

    def __init__(self, library: Library, tensor: Any, source: tuple["DeviceArray", Any] | None = None) -> None:
        self.library, self._tensor, self._source = library, tensor, source
        self._whole = source[0].tensor if source else None  # as it was when this slice was cut from it
        self.shape: tuple[int, ...] = tuple(tensor.shape)
        self.ndim, self.size, self.dtype = len(self.shape), math.prod(self.shape), library.dtype(tensor)

    @property
    def tensor(self) -> Any:
        if self._source and (whole := self._source[0].tensor) is not self._whole:
            with self.library.settings():
                self._whole, self._tensor = whole, whole[self._source[1]]
        return self._tensor

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        array = np.array(self.library.get(self.tensor), dtype, copy=copy or None)
        if not copy:
            array.flags.writeable = False  # a write would never reach the device
        return array

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, out: Any = None, **options: Any) -> Any:
        result = self._result(functions.of_ufunc(ufunc, method, options), getattr(ufunc, method), inputs, options)
        if out is None:
            return result
        out[0][...] = result
        return out[0]

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if function in (np.shape, np.ndim, np.size, np.iscomplexobj):
            return function(np.broadcast_to(self.dtype.type(0), self.shape))
        return self._result(functions.FUNCTIONS.get(function), function, args, kwargs)

    def __getitem__(self, index: Any) -> Any:
        parts = index if isinstance(index, tuple) else (index,)
        with self.library.settings():
            if isinstance(index, slice) and index == slice(None, None, -1):
                return DeviceArray(self.library, self.library.xp.flip(self.tensor, axis=0))
            found = self.tensor[own := self._index(parts)]
        is_slice = found.ndim and not any(isinstance(part, list | np.ndarray | DeviceArray) for part in parts)
        return DeviceArray(self.library, found, (self, own)) if is_slice else _wrapped(self.library, found)

    def __setitem__(self, index: Any, values: Any) -> None:
        if getattr(index, "dtype", None) == np.bool and index.shape == self.shape and not np.ndim(values):
            index, values = ..., np.where(index, self.dtype.type(values), self)
        with self.library.settings():
            index = self._index(index if isinstance(index, tuple) else (index,))
            self._write(index, self._operand(values, self.dtype))

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self))) if self.ndim > 1 else iter(np.asarray(self))

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(np.asarray(self), name)

    @property
    def T(self) -> Any:
        with self.library.settings():
            return self if self.ndim == 1 else DeviceArray(self.library, self.tensor.T)

    def astype(self, dtype: Any, order: str = "K", copy: bool = True) -> Any:
        if not _can_hold(np.dtype(dtype)):
            return np.asarray(self).astype(dtype)
        if self.dtype == dtype and not copy:
            return self
        with self.library.settings():
            return DeviceArray(self.library, functions.copied(self.library, self.tensor, dtype))

    def copy(self) -> Any:
        return self.astype(self.dtype)

    def reshape(self, *shape: Any) -> Any:
        with self.library.settings():
            return DeviceArray(self.library, self.tensor.reshape(*shape))

    def ravel(self) -> Any:
        return self if self.ndim == 1 else self.reshape(-1)

    all, any = partialmethod(np.all), partialmethod(np.any)
    max, min = partialmethod(np.max), partialmethod(np.min)
    sum, mean = partialmethod(np.sum), partialmethod(np.mean)
    argmax, argmin = partialmethod(np.argmax), partialmethod(np.argmin)

    def _result(self, here: Callable[..., Any] | None, on_host: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if here is not None and all(_can_hold(each.dtype) for each in args if isinstance(each, np.ndarray)):
            with self.library.settings():
                found = here(functions.Work(self.library, self._operand), *args, **kwargs)
            if isinstance(found, tuple | list):
                return tuple(_wrapped(self.library, each) for each in found)
            if found is not NotImplemented:
                return _wrapped(self.library, found)
        return on_host(*_on_host(args), **{name: _on_host(value) for name, value in kwargs.items()})

    def _operand(self, item: Any, dtype: Any = None) -> Any:
        """As a tensor on this one's device."""
        library = self.library
        if isinstance(item, DeviceArray):
            is_as_it_is = dtype is None or item.dtype == dtype
            return item.tensor if is_as_it_is else library.xp.astype(item.tensor, library.named(dtype))
        return library.put(np.asarray(item, dtype))

    def _index(self, parts: tuple[Any, ...]) -> tuple[Any, ...]:
        found: list[Any] = []
        for part in parts:
            if not isinstance(part, list | np.ndarray | DeviceArray):
                found.append(int(part) if isinstance(part, np.integer) else part)
            elif getattr(part, "dtype", None) == np.bool:  # JAX would bring a mask to the host
                found += self.library.xp.nonzero(self._operand(part))
            else:
                found.append(self._operand(part, np.int64))
        return tuple(found)

    def _write(self, index: Any, values: Any) -> None:
        before = self.tensor
        self._tensor = self.library.assign(before, index, values)
        if self._source and self._tensor is not before:
            self._source[0]._write(self._source[1], self._tensor)
            self._whole = self._source[0].tensor


def held(library: Library, tensor: Any) -> Any:
    """A framework's tensor as an array, with no copy. None if it cannot be one."""
    plain = library.plain(tensor)
    return None if plain is None or not _can_hold(library.dtype(plain)) else _wrapped(library, plain)


def placed(library: Library, array: Any) -> Any:
    """A numpy array on the library's device."""
    if isinstance(array, DeviceArray) or array.size <= FEW:
        return array
    with library.settings():
        return DeviceArray(library, library.put(array))


@cache
def _can_hold(dtype: np.dtype) -> bool:
    return dtype.name in _HELD


def _wrapped(library: Library, item: Any) -> Any:
    return DeviceArray(library, item) if math.prod(item.shape) > FEW else np.array(library.get(item))[()]


def _on_host(item: Any) -> Any:
    if isinstance(item, list | tuple):
        return list(map(_on_host, item)) if isinstance(item, list) else tuple(map(_on_host, item))
    return np.asarray(item) if isinstance(item, DeviceArray) else item
