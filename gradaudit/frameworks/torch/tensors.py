"""What kind of tensor, or of call on one, something is."""

import cmath
from functools import cache
from typing import Any

import torch

from gradaudit.frameworks.torch.private import OpOverload, OpOverloadPacket
from gradaudit.model import dtypes

_BUILT_IN = ("aten", "prim", "prims", "profiler")
# These tell something about a tensor, and compute nothing from its numbers.
ASKING = {
    *("shape", "size", "dim", "ndim", "numel", "dtype", "device", "layout", "stride", "requires_grad", "grad_fn"),
    *("is_floating_point", "is_contiguous", "is_cuda", "is_leaf", "_base", "_version", "__len__", "__hash__"),
    *("__repr__", "__format__"),
}


@cache
def dtype_name(dtype: Any) -> str:
    return str(dtype).removeprefix("torch.")


@cache
def is_inexact(dtype: Any) -> bool:
    return dtypes.is_inexact(dtype_name(dtype))


def name_of(func: Any) -> str:
    """Also of the property that is being read."""
    name = getattr(func, "__name__", "")
    return getattr(func.__self__, "__name__", name) if name == "__get__" else name


def custom_op_name(func: Any) -> str | None:
    """That of a custom op, as `namespace::name`."""
    is_op = isinstance(func, OpOverload | OpOverloadPacket)
    name = is_op and (func._qualified_op_name if isinstance(func, OpOverloadPacket) else func._name)
    return name if name and name.partition("::")[0] not in _BUILT_IN else None


def are_finite(tensors: Any) -> bool:
    stored = (x if x.layout == torch.strided else x.to_sparse().coalesce().values() for x in tensors if x is not None)
    # A sum is quick, and is finite if all its terms are, unless it overflows.
    wide = (x.float() if x.element_size() == 1 else x for x in stored)
    return all(cmath.isfinite(x.sum().item()) or bool(x.isfinite().all()) for x in wide)


def is_wrapper(item: Any) -> bool:
    """Whether it is a subclass that keeps its numbers in a form of its own, as a quantised weight does."""
    return isinstance(item, torch.Tensor) and type(item).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__


def is_frozen_wrapper(item: Any) -> bool:
    """Such a one is no tensor to us, and passes through like any other object."""
    return is_wrapper(item) and not item.requires_grad


def local(tensor: Any) -> Any:
    """This rank's part of a DTensor."""
    return tensor.to_local() if hasattr(tensor, "device_mesh") else tensor


def whole(tensor: Any) -> Any:
    """All ranks of a DTensor must call it together."""
    return tensor.full_tensor() if hasattr(tensor, "device_mesh") else tensor


def generators() -> list[Any]:
    """The default ones, of the CPU and of each GPU."""
    return [torch.default_generator, *torch.cuda.default_generators]


def random_state() -> tuple[bytes, ...]:
    return tuple(generator.get_state().numpy().tobytes() for generator in generators())
