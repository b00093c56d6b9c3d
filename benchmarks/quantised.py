"""torchao's quantised training, as it is and with a fault planted: python benchmarks/quantised.py

It needs torchao. Each planted fault replaces the backward pass of one of torchao's own Functions.
"""

import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn
from torchao.float8 import Float8LinearConfig, convert_to_float8_training
from torchao.float8.float8_linear import matmul_with_hp_or_float8_args
from torchao.quantization import quantize_
from torchao.quantization.qat import IntxFakeQuantizeConfig, QATConfig
from torchao.quantization.quant_primitives import _Round
from torchao.quantization.quantize_.workflows.nf4.nf4_tensor import LinearNF4, linear_nf4, to_nf4

import gradaudit


def float8(recipe: str) -> Callable[..., Any]:
    config = Float8LinearConfig.from_recipe_name(recipe)
    object.__setattr__(config, "emulate", True)
    return lambda model: convert_to_float8_training(model, config=config)


class Adapted(nn.Module):
    """A frozen NF4 weight, with a low-rank adapter beside it."""

    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.weight = nn.Parameter(to_nf4(linear.weight.detach(), 16, 2), requires_grad=False)
        self.down = nn.Linear(linear.in_features, 4, bias=False, dtype=linear.weight.dtype)
        self.up = nn.Linear(4, linear.out_features, bias=False, dtype=linear.weight.dtype)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return linear_nf4(x, self.weight) + self.up(self.down(x))


def adapted(model: nn.Sequential) -> None:
    model[2] = Adapted(model[2])


def quantisation_aware(model: nn.Module) -> None:
    activations = IntxFakeQuantizeConfig(torch.int8, "per_token", is_symmetric=False)
    weights = IntxFakeQuantizeConfig(torch.int4, group_size=16)
    quantize_(model, QATConfig(activation_config=activations, weight_config=weights, step="prepare"))


@contextmanager
def planted(function: Any, change: Callable[..., Any] | None) -> Iterator[None]:
    backward = function.backward
    function.backward = staticmethod(lambda *given: change(backward(*given)) if change else backward(*given))
    try:
        yield
    finally:
        function.backward = staticmethod(backward)


def transposed(gradients: tuple[Any, ...]) -> tuple[Any, ...]:
    """The weight's gradient."""
    return gradients[0], gradients[1].t().reshape(gradients[1].shape), *gradients[2:]


SETUPS = {
    "float8, a scale for each tensor": (float8("tensorwise"), matmul_with_hp_or_float8_args, transposed),
    "float8, a scale for each row": (float8("rowwise"), matmul_with_hp_or_float8_args, transposed),
    "int8 activations and int4 weights": (quantisation_aware, _Round, lambda gradient: 0.95 * gradient),
    "an adapter beside an NF4 weight": (adapted, LinearNF4, lambda found: (0.95 * found[0], None)),
}


def row(name: str, dtype: torch.dtype, is_planted: bool) -> str:
    convert, function, change = SETUPS[name]
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(32, 64), nn.GELU(), nn.Linear(64, 32)).to(dtype)
    convert(model)
    x, start = torch.randn(16, 32, dtype=dtype), time.perf_counter()
    with planted(function, change if is_planted else None):
        result = gradaudit.check(model, x)
        report = gradaudit.locate(lambda x: model(x).square().mean(), x)
    distance = max(each.relative_error or 0 for each in result.gradients.values())
    culprits = ", ".join(culprit.op for culprit in report.culprits)
    cells = [name, str(dtype).removeprefix("torch."), "planted" if is_planted else "none"]
    cells += [f"{result.verdict}, {distance:.1%}", culprits or report.verdict, f"{time.perf_counter() - start:.0f}"]
    return f"| {' | '.join(cells)} |"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| training | dtype | fault | check, and the largest distance | locate | seconds |")
    for setup in SETUPS:
        for kind in (torch.float32, torch.bfloat16):
            for has_fault in (False, True):
                print(row(setup, kind, has_fault), flush=True)
