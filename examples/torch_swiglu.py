"""SwiGLU as a torch.autograd.Function: gradaudit run examples/torch_swiglu.py"""

import torch

import gradaudit


class SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx, gate, up):
        ctx.save_for_backward(gate, up)
        return torch.nn.functional.silu(gate) * up

    @staticmethod
    def backward(ctx, dy):
        gate, up = ctx.saved_tensors
        sigmoid = torch.sigmoid(gate)
        return dy * up * sigmoid * (1 + gate * (1 - sigmoid)), dy * gate * sigmoid


@gradaudit.op(SwiGLU.apply)
def swiglu(draw):
    shape = draw.int("tokens", 1, 4), draw.int("width", 1, 9)
    return gradaudit.Args(draw.tensor("gate", shape), draw.tensor("up", shape))
