"""From numpy to JAX, without the checks that make `jax.device_put` cost more than a small function's whole call."""

from functools import cache, lru_cache
from typing import Any

import jax
import numpy as np

from gradaudit.frameworks.jax import private
from gradaudit.model import dtypes, names
from gradaudit.support.errors import UsageError

_FLOATS = frozenset(map(dtypes.numpy_dtype, names.DTYPES))
_REMEMBERED = 4096  # shapes, which is more than one model has


def put(array: np.ndarray) -> Any:
    """As `jax.device_put(array)`."""
    device = jax.config.jax_default_device
    # With the switch off, it is for JAX to narrow the array.
    is_plain = isinstance(array, np.ndarray) and array.dtype in _FLOATS and jax.config.jax_enable_x64
    if is_plain and isinstance(device, jax.Device) and (direct := _direct()):
        return direct(*_description(array.shape, array.dtype, device), [array], [device], committed=False)
    return jax.device_put(array)


def is_traced(tree: Any) -> bool:
    """Then it has no values to transfer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


@lru_cache(_REMEMBERED)
def _description(shape: tuple[int, ...], dtype: np.dtype, device: Any) -> tuple[Any, Any]:
    return jax.core.ShapedArray(shape, dtype), jax.sharding.SingleDeviceSharding(device)


@cache
def _direct() -> Any:
    """The function that `jax.device_put` ends in. It is private, so it must first give the same as that does."""
    array, device = np.arange(2, dtype=np.float32), jax.config.jax_default_device
    want = jax.device_put(array)
    try:
        batched_device_put = private.batched_device_put
        got = batched_device_put(*_description(array.shape, array.dtype, device), [array], [device], committed=False)
    except (UsageError, AttributeError, TypeError):
        return None
    is_same = (got.aval, got.sharding, got.committed) == (want.aval, want.sharding, want.committed)
    return batched_device_put if is_same and np.array_equal(got, array) else None
