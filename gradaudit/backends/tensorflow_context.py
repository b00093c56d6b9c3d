"""TensorFlow's devices, seeds and global switches."""

import os
from contextlib import ExitStack
from typing import Any

import keras
import tensorflow as tf
from tensorflow.python.eager import context as eager_context
from tensorflow.python.util import _pywrap_util_port

from gradaudit.backends.context import Context, parse_device


class TensorFlowContext(Context):
    def _enter(self, device: str, tf32: bool, undo: ExitStack) -> None:
        kind, index = parse_device(device)
        # There is no public way to read the global seed, or to restore it without rewinding its stream.
        eager = eager_context.context()
        stream = getattr(eager, "_rng", None)
        undo.callback(vars(eager).update, _seed=eager._seed, _rng=stream)
        if stream is not None:
            undo.callback(stream.setstate, stream.getstate())
        switches = tf.config.experimental
        undo.callback(switches.enable_tensor_float_32_execution, switches.tensor_float_32_execution_enabled())
        switches.enable_tensor_float_32_execution(tf32)
        if device != "cpu":
            undo.callback(tf.config.set_soft_device_placement, tf.config.get_soft_device_placement())
            tf.config.set_soft_device_placement(False)
        undo.enter_context(tf.device(f"/{kind.upper()}:{index}"))

    def pin(self, seed: int) -> None:
        super().pin(seed)
        tf.random.set_seed(seed)

    def count(self, kind: str) -> int:
        return len(tf.config.list_logical_devices(kind.upper()))

    def device_of(self, tensor: Any) -> str:
        spec = tf.DeviceSpec.from_string(tensor.backing_device)
        return f"{spec.device_type.lower()}:{spec.device_index}"

    def environment(self) -> dict[str, Any]:
        gpus = [tf.config.experimental.get_device_details(gpu) for gpu in tf.config.list_physical_devices("GPU")]
        return {
            "version": tf.__version__,
            "keras": keras.__version__,
            "onednn": bool(_pywrap_util_port.IsMklEnabled()),
            "xla_flags": os.environ.get("XLA_FLAGS", ""),
            "gpus": [gpu.get("device_name", "unknown") for gpu in gpus],
        }
