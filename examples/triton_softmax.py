"""A softmax in Triton. On a CPU: TRITON_INTERPRET=1 gradaudit run examples/triton_softmax.py"""

import torch
import triton
import triton.language as tl

import gradaudit


@triton.jit
def forward_kernel(x_ptr, y_ptr, cols, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * cols + col, col < cols
    x = tl.load(x_ptr + at, mask=inside, other=-float("inf")).to(tl.float32)
    weights = tl.exp(x - tl.max(x, axis=0))
    tl.store(y_ptr + at, weights / tl.sum(weights, axis=0), mask=inside)


@triton.jit
def backward_kernel(y_ptr, dy_ptr, dx_ptr, cols, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    at, inside = tl.program_id(0) * cols + col, col < cols
    y = tl.load(y_ptr + at, mask=inside, other=0).to(tl.float32)
    dy = tl.load(dy_ptr + at, mask=inside, other=0).to(tl.float32)
    tl.store(dx_ptr + at, y * (dy - tl.sum(y * dy, axis=0)), mask=inside)


def launch(kernel, *tensors):
    """One program for each row. The kernels take no strides, so every tensor must be contiguous."""
    rows, cols = tensors[0].shape
    kernel[(rows,)](*tensors, cols, BLOCK=triton.next_power_of_2(cols))


class Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        y = x.new_empty(x.shape)
        launch(forward_kernel, x.contiguous(), y)
        ctx.save_for_backward(y)
        return y

    @staticmethod
    def backward(ctx, dy):
        (y,) = ctx.saved_tensors
        dx = torch.empty_like(y)
        launch(backward_kernel, y, dy.contiguous(), dx)
        return dx


# The kernels compute in float32 whatever they are given, so the reference is the better oracle.
@gradaudit.op(Softmax.apply, reference=lambda x: torch.softmax(x, -1), dtypes=["float16", "float32"])
def triton_softmax(draw):
    return gradaudit.Args(draw.tensor("x", (draw.int("rows", 1, 3), draw.int("cols", 2, 9))))
