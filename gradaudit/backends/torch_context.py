"""PyTorch's devices, seeds and global switches."""

from contextlib import ExitStack
from typing import Any

import torch

from gradaudit.backends.context import Context, parse_device


class TorchContext(Context):
    device = "cpu"  # in PyTorch's own spelling

    def _enter(self, device: str, tf32: bool, undo: ExitStack) -> None:
        kind, index = parse_device(device)
        undo.callback(setattr, self, "device", self.device)
        self.device = f"cuda:{index}" if kind == "gpu" else "cpu"
        undo.enter_context(torch.random.fork_rng([index] if kind == "gpu" else []))
        undo.enter_context(torch.inference_mode(False))
        undo.enter_context(torch.enable_grad())
        if kind == "gpu":
            undo.enter_context(torch.cuda.device(index))
            undo.enter_context(torch.device(self.device))  # for the tensors that the function makes itself
            for switches in (torch.backends.cuda.matmul, torch.backends.cudnn):
                undo.callback(setattr, switches, "allow_tf32", switches.allow_tf32)
                switches.allow_tf32 = tf32

    def seed(self, seed: int) -> None:
        super().seed(seed)
        # Not torch.manual_seed, which also reseeds devices whose state the session has not saved.
        torch.default_generator.manual_seed(seed)
        if self.device != "cpu":
            torch.cuda.manual_seed(seed)

    def count(self, kind: str) -> int:
        return torch.cuda.device_count() if kind == "gpu" else 1

    def device_of(self, tensor: Any) -> str:
        return f"gpu:{tensor.device.index}" if tensor.is_cuda else "cpu:0"

    def environment(self) -> dict[str, Any]:
        gpus = [torch.cuda.get_device_name(index) for index in range(self.count("gpu"))]
        return {"version": str(torch.__version__), "onednn": torch.backends.mkldnn.is_available(), "gpus": gpus}
