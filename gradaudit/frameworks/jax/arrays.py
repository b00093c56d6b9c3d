"""JAX's arrays, for the bulk of a large check."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gradaudit.support.device.library import Library


def library() -> Library:
    device = jax.config.jax_default_device
    plain, settings = partial(_plain, device), partial(_as_numpy, device)
    return Library(jnp, jnp.array, np.asarray, lambda array: array.dtype, plain, _assign, settings=settings)


@contextmanager
def _as_numpy(device: Any) -> Iterator[None]:
    """Whatever the caller has chosen for its own code."""
    with (
        jax.default_device(device),
        jax.enable_x64(True),
        jax.numpy_rank_promotion("allow"),
        jax.debug_nans(False),
        jax.debug_infs(False),
    ):
        yield


def _plain(device: Any, array: Any) -> Any:
    is_here = not isinstance(array, jax.core.Tracer) and not array.is_deleted() and array.devices() == {device}
    return array if is_here else None


def _assign(array: Any, index: Any, values: Any) -> Any:
    return array.at[index].set(values)
