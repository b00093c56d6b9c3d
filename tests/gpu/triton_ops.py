"""Definitions for the command: a lookup whose backward pass adds with atomics, and versions of it with faults."""

import torch
import triton
import triton.language as tl

import gradaudit

WIDTH = 16


@triton.jit
def scatter_kernel(dy_ptr, rows_ptr, dx_ptr, offset, WIDTH: tl.constexpr):
    col, source = tl.arange(0, WIDTH), tl.program_id(0)
    dy = tl.load(dy_ptr + source * WIDTH + col)
    tl.atomic_add(dx_ptr + offset + tl.load(rows_ptr + source) * WIDTH + col, dy)


def lookup(offset=0, dropped=0):
    class Lookup(torch.autograd.Function):
        @staticmethod
        def forward(ctx, table):
            ctx.shape, ctx.rows = table.shape, torch.arange(24, device=table.device) % len(table)
            return table[ctx.rows]

        @staticmethod
        def backward(ctx, dy):
            dx = dy.new_zeros(ctx.shape)
            scatter_kernel[(len(dy) - dropped,)](dy.contiguous(), ctx.rows, dx, offset, WIDTH=WIDTH)
            return dx

    return Lookup.apply


def table(draw):
    return gradaudit.Args(draw.tensor("table", (draw.int("rows", 3, 3), WIDTH)))


# The one that writes terabytes past its buffer comes first, so that the others follow it.
illegal = gradaudit.op(lookup(offset=2**40), name="illegal")(table)
atomic = gradaudit.op(lookup(), name="atomic")(table)
tail = gradaudit.op(lookup(dropped=1), name="tail")(table)
