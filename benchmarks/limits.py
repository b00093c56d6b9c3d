"""The smallest fault that is caught, for each kind of kernel and dtype: python benchmarks/limits.py [KIND ...]"""

import sys
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F

import gradaudit

DTYPES = ["float64", "float32", "float16", "bfloat16"]
FAULTS = [digit * 10.0**power for power in range(-14, 0) for digit in (1, 1.5, 2, 2.5, 3, 5, 7)][::-1]
SHAPES = [(4, 8), (130, 32)]  # for Jacobians, and for a probe
SEEDS = range(2)
FUNCTIONS = [
    F.gelu,
    lambda x: x.softmax(-1),
    lambda x: F.layer_norm(x, x.shape[-1:]),
    lambda x: F.scaled_dot_product_attention(x[None], x[None].flip(-1), x[None].flip(-2), is_causal=True),
]


def wide(x: Any) -> Any:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def unseen(x: Any) -> Any:
    """Rounded to float32 where no cast can be seen, as in a compiled kernel."""
    return torch.from_numpy(x.detach().double().numpy().astype("float32"))


def alone(x: Any, tested: Any) -> Any:
    if x.element_size() != tested.itemsize:
        raise NotImplementedError(x.dtype)
    return wide(x)


# What a kernel computes on, from its input and the dtype under test.
KINDS: dict[str, Callable[[Any, Any], Any]] = {
    "also runs in float64": lambda x, tested: wide(x),
    "calls .float()": lambda x, tested: x.float(),
    "is float32 inside, unseen": lambda x, tested: unseen(x),
    "runs in this dtype alone": alone,
}


def kernel(function: Any, inside: Callable[[Any], Any], fault: float) -> Any:
    class Kernel(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Any) -> Any:
            ctx.save_for_backward(given := inside(x))
            return function(given).to(x.dtype)

        @staticmethod
        def backward(ctx: Any, dy: Any) -> Any:
            (x,) = ctx.saved_tensors
            return ((1 + fault) * torch.func.vjp(function, x)[1](dy.to(x.dtype))[0]).to(dy.dtype)

    return Kernel.apply


def smallest(kind: str, dtype: str) -> str:
    """The smallest of the faults that fails in every function, shape and seed, found by halving their list."""

    def verdicts(fault: float) -> set[str]:
        return {
            gradaudit.check(
                kernel(function, lambda given: KINDS[kind](given, getattr(torch, dtype)), fault),
                torch.tensor(np.random.default_rng(seed).standard_normal(shape)),
                dtype=dtype,
                seed=seed,
            ).verdict
            for function, shape, seed in product(FUNCTIONS, SHAPES, SEEDS)
        }

    assert "fail" not in verdicts(0), f"a sound kernel that {kind} fails in {dtype}"
    low, high = -1, len(FAULTS)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if verdicts(FAULTS[middle]) == {"fail"} else (low, middle)
    return f"{FAULTS[low]:.2g}" if low >= 0 else "none"


if __name__ == "__main__":
    print(f"| a kernel that | {' | '.join(DTYPES)} |")
    for kind in sys.argv[1:] or KINDS:
        print(f"| {kind} | {' | '.join(smallest(kind, dtype) for dtype in DTYPES)} |", flush=True)
