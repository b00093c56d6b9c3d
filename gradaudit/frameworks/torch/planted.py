"""A step with a wrong gradient and a stop, on which the recorder shows that its hooks still fire."""

from typing import Any

import torch

UNITS = {"gradient", "layer"}


class _Doubled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Any) -> Any:
        return x.clone()

    @staticmethod
    def backward(ctx: Any, dy: Any) -> Any:
        return 2 * dy


_doubled = _Doubled.apply


def step(x: Any) -> Any:
    return (torch.nn.Tanh()(_doubled(x)) * x.detach()).sum()
