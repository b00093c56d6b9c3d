"""PyTorch's tensors, for the bulk of a large check."""

from functools import partial
from typing import Any

import numpy as np
import torch

from gradaudit.frameworks.torch.context import CONTEXT
from gradaudit.frameworks.torch.tensors import dtype_name
from gradaudit.model import dtypes, names
from gradaudit.support.device.library import Library

# The floats that PyTorch does not exchange with numpy, so that they travel as integers of their size.
_BY_BITS = {dtypes.numpy_dtype(name): getattr(torch, name) for name in ("bfloat16", *names.FLOAT8)}
_AS_NUMPY = {theirs: ours for ours, theirs in _BY_BITS.items()}


def put(array: np.ndarray, device: Any) -> Any:
    if array.dtype in _BY_BITS:
        return put(array.view(f"i{array.itemsize}"), device).view(_BY_BITS[array.dtype])
    is_usable = isinstance(array, np.ndarray) and array.flags.carray
    tensor = torch.from_numpy(array if is_usable else np.array(array, order="C"))
    return tensor if device == "cpu" else tensor.to(device)


def get(tensor: Any) -> np.ndarray:
    if (kind := _AS_NUMPY.get(tensor.dtype)) is not None:
        return get(tensor.detach().view(torch.int16 if kind.itemsize == 2 else torch.int8)).view(kind)
    return (tensor.clone() if tensor._is_zerotensor() else tensor).numpy(force=True)


def library() -> Library:
    import array_api_compat.torch as xp  # late, since only a large check on a GPU needs it

    device = CONTEXT.device
    return Library(xp, partial(put, device=device), get, _dtype, partial(_plain, torch.device(device)), _assign, device)


def _dtype(tensor: Any) -> np.dtype:
    return dtypes.numpy_dtype(dtype_name(tensor.dtype))


def _plain(device: Any, tensor: Any) -> Any:
    is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    return tensor.detach() if is_plain and tensor.device == device and not tensor._is_zerotensor() else None


def _assign(tensor: Any, index: Any, values: Any) -> Any:
    tensor[index] = values
    return tensor
