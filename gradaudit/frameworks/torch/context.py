"""PyTorch's devices, seeds and global switches."""

from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import torch

from gradaudit.frameworks.interface.context import Context, parse_device
from gradaudit.frameworks.torch import switches
from gradaudit.frameworks.torch.private import DeviceContext, function_modes


class TorchContext(Context):
    device = "cpu"  # in PyTorch's own spelling
    cuda_build = "pip install --force-reinstall torch on Linux, or see https://pytorch.org/get-started"
    keeps_from = 2**18

    def spare_seeds(self, undo: ExitStack) -> None:
        super().spare_seeds(undo)
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        if torch.cuda.is_initialized():
            undo.callback(torch.cuda.set_rng_state_all, torch.cuda.get_rng_state_all())

    def _enter(self, device: str, tf32: bool, undo: ExitStack) -> None:
        kind, index = parse_device(device)
        undo.callback(setattr, self, "device", self.device)
        self.device = f"cuda:{index}" if kind == "gpu" else "cpu"
        if kind == "gpu":  # which may not have been initialised yet
            undo.enter_context(torch.random.fork_rng([index]))
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.enable_grad())
        switches.pin_matmul(tf32 and kind == "gpu", undo)
        if kind == "gpu":
            switches.pin_cuda(tf32, undo)
            undo.enter_context(torch.cuda.device(index))
        # Code may count on its own tensors being on the CPU, so only a default that the caller has moved is moved here.
        if (default := _default_device()) is not None and default.type != "cpu":
            undo.enter_context(torch.device(self.device))

    def _touch(self, device: str) -> None:
        kind, index = parse_device(device)
        if kind == "gpu":
            torch.cuda.synchronize(index)

    def seed(self, seed: int) -> None:
        super().seed(seed)
        # Not torch.manual_seed, which also reseeds devices whose state the session has not saved.
        torch.default_generator.manual_seed(seed)
        if self.device != "cpu":
            torch.cuda.manual_seed(seed)

    def count(self, kind: str) -> int:
        return torch.cuda.device_count() if kind == "gpu" else 1

    def free_memory(self) -> float:
        if self.device == "cpu":
            return 0
        return torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()

    def device_of(self, tensor: Any) -> str:
        return _name(tensor.device)

    def follows(self, tensor: Any) -> bool:
        return tensor.is_cpu and not torch.nn.parameter.is_lazy(tensor) and tensor.dim() == 0

    def scope(self) -> str | None:
        return None if (default := _default_device()) is None else _name(default)

    def weights(self, item: Any) -> Iterable[Any]:
        return item.parameters() if isinstance(item, torch.nn.Module) else ()

    def stays_on_host(self, tensor: Any) -> bool:
        # Such as the lengths of `pack_padded_sequence`.
        return tensor.is_cpu and not (tensor.is_floating_point() or tensor.is_complex())

    def environment(self) -> dict[str, Any]:
        gpus = [torch.cuda.get_device_name(index) for index in range(self.count("gpu"))]
        return {"version": str(torch.__version__), "onednn": torch.backends.mkldnn.is_available(), "gpus": gpus}


def _default_device() -> Any:
    """Not `torch.get_default_device`, which makes a tensor there, and so raises if the device is absent."""
    modes = function_modes()
    return next((mode.device for mode in reversed(modes) if isinstance(mode, DeviceContext)), None)


def _name(device: Any) -> str:
    if device.type != "cuda":
        return "cpu:0" if device.type == "cpu" else str(device)
    is_current = device.index is None and torch.cuda.is_initialized()
    return f"gpu:{torch.cuda.current_device() if is_current else device.index or 0}"


CONTEXT = TorchContext("torch")
