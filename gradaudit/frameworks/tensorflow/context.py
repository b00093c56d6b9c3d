"""TensorFlow's devices, seeds and global switches."""

import os
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import Any

import keras
import tensorflow as tf

from gradaudit.frameworks.interface.context import Context, parse_device
from gradaudit.frameworks.tensorflow.private import eager_context, uses_onednn


class TensorFlowContext(Context):
    cuda_build = 'pip install "tensorflow[and-cuda]"'
    # In a confined worker, TensorFlow calls the one GPU that it sees GPU:0. Results keep the machine's numbering.
    _own_gpu = 0
    _all_gpus = 0

    def spare_seeds(self, undo: ExitStack) -> None:
        super().spare_seeds(undo)
        # There is no public way to read the global seed, or to restore it without rewinding its stream.
        eager = eager_context()
        stream = getattr(eager, "_rng", None)
        undo.callback(vars(eager).update, _seed=eager._seed, _rng=stream)
        if stream is not None:
            undo.callback(stream.setstate, stream.getstate())

    def _enter(self, device: str, tf32: bool, undo: ExitStack) -> None:
        switches = tf.config.experimental
        undo.callback(switches.enable_tensor_float_32_execution, switches.tensor_float_32_execution_enabled())
        switches.enable_tensor_float_32_execution(tf32)
        if device != "cpu":
            undo.callback(tf.config.set_soft_device_placement, tf.config.get_soft_device_placement())
            tf.config.set_soft_device_placement(False)
        undo.enter_context(tf.device(self._spelt(device)))

    def _touch(self, device: str) -> None:
        with tf.device(self._spelt(device)):
            tf.negative(tf.constant([1.0])).numpy()

    def _spelt(self, device: str) -> str:
        kind, index = parse_device(device)
        return f"/GPU:{index - self._own_gpu}" if kind == "gpu" else f"/CPU:{index}"

    def pin(self, seed: int) -> None:
        super().pin(seed)
        tf.random.set_seed(seed)

    def confine(self, device: str, seat: int) -> None:
        gpus = tf.config.get_visible_devices("GPU")
        index = seat % (len(gpus) or 1) if device == "gpu" else parse_device(device)[1]
        if len(gpus) > 1 and index < len(gpus):
            with suppress(RuntimeError):  # an op has run, and all of them are in use already
                tf.config.set_visible_devices(gpus[index], "GPU")
                self._own_gpu, self._all_gpus = index, len(gpus)

    def count(self, kind: str) -> int:
        return (kind == "gpu" and self._all_gpus) or len(tf.config.list_logical_devices(kind.upper()))

    def device_of(self, tensor: Any) -> str:
        return self._name(tensor.backing_device) or "cpu:0"

    def homes(self, tensor: Any) -> list[str]:
        held = tensor.value if isinstance(tensor, keras.Variable) else tensor
        name = self._name(getattr(held, "backing_device", None) or getattr(held, "device", ""))
        return [name] if name else []

    def follows(self, tensor: Any) -> bool:
        return self.scope() is not None

    def scope(self) -> str | None:
        return self._name(eager_context().device_name)

    def weights(self, item: Any) -> Iterable[Any]:
        return item.weights if isinstance(item, keras.Layer) and item.built else ()

    def _name(self, spelt: str) -> str | None:
        spec = tf.DeviceSpec.from_string(spelt)
        kind, index = (spec.device_type or "").lower(), spec.device_index or 0
        return f"{kind}:{index + self._own_gpu * (kind == 'gpu')}" if kind else None

    def environment(self) -> dict[str, Any]:
        gpus = [tf.config.experimental.get_device_details(gpu) for gpu in tf.config.list_physical_devices("GPU")]
        return {
            "version": tf.__version__,
            "keras": keras.__version__,
            "onednn": bool(uses_onednn()),
            "xla_flags": os.environ.get("XLA_FLAGS", ""),
            "cudnn_autotune": os.environ.get("TF_CUDNN_USE_AUTOTUNE", "1").lower() not in ("0", "false"),
            "gpus": [gpu.get("device_name", "unknown") for gpu in gpus],
        }
