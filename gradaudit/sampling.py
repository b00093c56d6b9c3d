"""From a case to the arguments that it stands for."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gradaudit import trees
from gradaudit.arguments import Args, Tensor
from gradaudit.case import Case
from gradaudit.definition import Op, Sampler
from gradaudit.draw import Draw, Ledger, stable_seed
from gradaudit.errors import UsageError

# Around the tile sizes of real kernels, and long enough for a half-precision sum to stall.
_EDGES = (127, 128, 129, 255, 257, 1025, 4097)
_LARGE_ELEMENTS = 2**18


class Sample(NamedTuple):
    args: Args
    ledger: Ledger

    @property
    def tensors(self) -> list[Tensor]:
        return [leaf for _, leaf in trees.flatten([self.args.args, self.args.kwargs])[0] if isinstance(leaf, Tensor)]

    @property
    def shapes(self) -> dict[str, list[int]]:
        return {tensor.name: list(tensor.shape) for tensor in self.tensors}


def key(case: Case) -> str:
    """Dtype, mode and execution are left out, so that one case number has the same inputs in all of them."""
    return f"{case.seed}/{case.op}/{case.number}"


def pins_of(op: Op, case: Case) -> dict[str, Any]:
    """The user's pins, on top of a fixed case's."""
    fixed = op.fixed[case.number] if case.number < len(op.fixed) else {}
    if fixed.keys() & case.pins.keys():
        # Spelt-out arrays would not fit a shape that has changed.
        fixed = {name: value for name, value in fixed.items() if np.ndim(value) == 0}
    return {**fixed, **case.pins}


def sample(sampler: Sampler, case: Case, pins: Mapping[str, Any], wishes: Mapping[str, Any] | None = None) -> Sample:
    ledger = Ledger(pins, wishes or {})
    args = sampler(Draw(key(case), case.dtype, ledger))
    if not isinstance(args, Args):
        raise UsageError(f"the sampler of '{case.op}' must return gradaudit.Args(...), not {type(args).__name__}")
    return Sample(args, ledger)


def enlargements(op: Op, case: Case) -> Iterator[dict[str, Any]]:
    """Pins that make a case large, boldest first. A draw counts as a size if it shows up as a dimension."""
    pins = pins_of(op, case)
    integers = [name for name in sample(op.sampler, case, pins).ledger.integers if name not in pins]
    steps = [pins]
    for name in sorted(integers, key=lambda name: stable_seed(key(case), "order", name)):
        edge = _EDGES[stable_seed(key(case), "edge", name) % len(_EDGES)]
        try:
            bigger = sample(op.sampler, case, steps[-1] | {name: edge})
        except Exception:
            continue
        if any(edge in shape for shape in bigger.shapes.values()) and bigger.ledger.elements <= _LARGE_ELEMENTS:
            steps.append(steps[-1] | {name: edge})
    return reversed(steps)
