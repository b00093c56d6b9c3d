"""JAX's devices, seeds and global switches."""

import os
from collections.abc import Iterable
from contextlib import AbstractContextManager, ExitStack
from typing import Any

import jax
import numpy as np

from gradaudit.frameworks.interface.context import Context, parse_device


class JaxContext(Context):
    callers_x64 = False
    cuda_build = 'pip install "jax[cuda13]", or "jax[cuda12]" for an older driver'
    keeps_from = 2**23  # it first compiles each of some hundred small steps

    def _enter(self, device: str, tf32: bool, undo: ExitStack) -> None:
        kind, index = parse_device(device)
        self.callers_x64 = jax.config.jax_enable_x64
        undo.enter_context(jax.default_device(jax.devices(kind)[index]))
        undo.enter_context(jax.default_matmul_precision("tensorfloat32" if tf32 and kind == "gpu" else "highest"))
        undo.enter_context(jax.enable_x64(True))  # without it, float64 input would silently become float32

    def precision(self, is_double: bool) -> AbstractContextManager[Any]:
        """The switch also widens what a function makes itself, so narrower dtypes run as their user would run them."""
        return jax.enable_x64(is_double or self.callers_x64)

    def _touch(self, device: str) -> None:
        kind, index = parse_device(device)
        np.asarray(jax.device_put(np.zeros(1, "float32"), jax.devices(kind)[index]))

    def count(self, kind: str) -> int:
        try:
            return len(jax.devices(kind))
        except RuntimeError:
            return 0

    def free_memory(self) -> float:
        stats = jax.config.jax_default_device.memory_stats() or {}
        return stats.get("bytes_limit", 0) - stats.get("bytes_in_use", 0)

    def device_of(self, tensor: Any) -> str:
        return min(map(_name, tensor.devices()))

    def homes(self, tensor: Any) -> list[str]:
        if isinstance(tensor, jax.core.Tracer) or tensor.is_deleted():
            return []
        return [self.device_of(tensor)]  # a sharded array counts as on the first of its devices

    def follows(self, tensor: Any) -> bool:
        return not tensor.committed

    def scope(self) -> str | None:
        default = jax.config.jax_default_device
        return default and (f"{default}:0" if isinstance(default, str) else _name(default))

    def weights(self, item: Any) -> Iterable[Any]:
        leaves = jax.tree_util.tree_leaves(item) if callable(item) else ()
        return [leaf for leaf in leaves if isinstance(leaf, jax.Array)]

    def environment(self) -> dict[str, Any]:
        return {
            "version": jax.__version__,
            "xla_flags": os.environ.get("XLA_FLAGS", ""),
            "gpus": [device.device_kind for device in jax.devices() if device.platform == "gpu"],
        }


def _name(device: Any) -> str:
    return f"{device.platform.lower()}:{device.id}"


CONTEXT = JaxContext("jax")
