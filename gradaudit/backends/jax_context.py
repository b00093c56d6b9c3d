"""JAX's devices, seeds and global switches."""

from contextlib import ExitStack
from typing import Any

import jax

from gradaudit.backends.context import Context, parse_device


class JaxContext(Context):
    callers_x64 = False

    def _enter(self, device: str, tf32: bool, undo: ExitStack) -> None:
        kind, index = parse_device(device)
        self.callers_x64 = jax.config.jax_enable_x64
        undo.enter_context(jax.default_device(jax.devices(kind)[index]))
        undo.enter_context(jax.default_matmul_precision("tensorfloat32" if tf32 and kind == "gpu" else "highest"))
        undo.enter_context(jax.enable_x64(True))  # without it, float64 input would silently become float32

    def count(self, kind: str) -> int:
        try:
            return len(jax.devices(kind))
        except RuntimeError:
            return 0

    def device_of(self, tensor: Any) -> str:
        return f"{tensor.device.platform}:{tensor.device.id}"

    def environment(self) -> dict[str, Any]:
        return {"version": jax.__version__, "gpus": [d.device_kind for d in jax.devices() if d.platform == "gpu"]}
