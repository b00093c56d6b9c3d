"""From a case to the arguments that it stands for."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from gradaudit.model.arguments import Args
from gradaudit.model.case import Case
from gradaudit.ops.definition import Op, Sampler
from gradaudit.ops.draw import Draw, Ledger
from gradaudit.support.errors import UsageError
from gradaudit.support.seeds import stable_seed

# Around the tile sizes of real kernels, and long enough for a half-precision sum to stall.
_EDGES = (127, 128, 129, 255, 257, 1025, 4097)
_LARGE_ELEMENTS = 2**18
_LARGE_WORK = 129**3  # the product of the enlarged sizes, which is about what a matmul or a convolution costs


class Sample(NamedTuple):
    args: Args
    ledger: Ledger

    @property
    def shapes(self) -> dict[str, list[int]]:
        return {tensor.name: list(tensor.shape) for tensor in self.args.tensors}

    @property
    def dimensions(self) -> list[int]:
        return [size for tensor in self.args.tensors for size in tensor.shape]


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


def sample(sampler: Sampler, case: Case, pins: Mapping[str, Any], preferred: Mapping[str, Any] | None = None) -> Sample:
    return _sample(sampler, case, Ledger(pins, preferred or {}))


def _sample(sampler: Sampler, case: Case, ledger: Ledger) -> Sample:
    args = sampler(Draw(key(case), case.dtype, ledger))
    if not isinstance(args, Args):
        raise UsageError(f"the sampler of '{case.op}' must return gradaudit.Args(...), not {type(args).__name__}")
    return Sample(args, ledger)


def enlargements(op: Op, case: Case) -> Iterator[dict[str, Any]]:
    """Pins that make a case large, boldest first. A draw counts as a size if it shows up as a dimension."""
    pins = pins_of(op, case)
    current = sample(op.sampler, case, pins)
    integers = [name for name in current.ledger.integers if name not in pins]
    steps, work = [pins], 1
    for name in sorted(integers, key=lambda name: stable_seed(key(case), "order", name)):
        edge = _EDGES[stable_seed(key(case), "edge", name) % len(_EDGES)]
        if work * edge > _LARGE_WORK:
            continue
        try:
            bigger = _sample(op.sampler, case, Ledger(steps[-1] | {name: edge}, {}, _LARGE_ELEMENTS))
        except Exception:
            continue
        if bigger.dimensions.count(edge) > current.dimensions.count(edge):
            steps.append(steps[-1] | {name: edge})
            current, work = bigger, work * edge
    return reversed(steps)
