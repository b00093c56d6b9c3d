"""One case on the caller's own function and tensors, in this process."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np

from gradaudit import frameworks
from gradaudit.checks import entry, full_jacobians, progress, running
from gradaudit.checks.judgement import Checked
from gradaudit.checks.subject import conversion
from gradaudit.checks.subject.call import Call
from gradaudit.frameworks.interface import placement
from gradaudit.frameworks.interface.backend import Backend
from gradaudit.model import names
from gradaudit.model.arguments import Tensor
from gradaudit.model.options import Options
from gradaudit.model.result import Result
from gradaudit.support import trees
from gradaudit.support.errors import UsageError, unknown


@dataclass(frozen=True)
class Request:
    mode: str = "reverse"
    execution: str = "eager"
    dtype: Any = None
    backend: str | None = None
    device: Any = None
    seed: int = 0
    tolerance: float | None = None
    tf32: bool = False
    options: Options = field(default_factory=Options)


def audit(
    fn: Callable[..., Any], inputs: Sequence[Any], asked: Request, narrow: Callable[[Call], Call], **declared: Any
) -> Result:
    """`narrow` chooses what is differentiated, and `declared` has any `reference` and `rule`."""
    start, name = time.perf_counter(), getattr(fn, "__name__", type(fn).__name__)
    framework, dtype, device = setting(fn, inputs, asked.dtype, asked.backend, asked.device)
    declared |= {"device": device, "tf32": asked.tf32, "seed": asked.seed, "options": asked.options}

    def case() -> Checked:
        nonlocal dtype
        with progress.shown(str(name)):
            args = conversion.arguments(framework, fn, inputs, dtype, asked.device is None and device != "cpu")
            call = Call.bind(framework, fn, args, dtype, **declared)
            dtype = call.dtype
            return entry.examine(narrow(call), asked.mode, asked.execution, asked.tolerance)

    result = running.run(framework, device, asked.tf32, case, raising=(UsageError,)).result
    result.dtype, result.seed, result.seconds = dtype or "", asked.seed, time.perf_counter() - start
    result.name_after(name, framework.name, device, asked.mode, asked.execution)
    return result


def jacobians(
    fn: Callable[..., Any], inputs: Sequence[Any], delta: float | None, backend: str | None, options: Options
) -> tuple[full_jacobians.Matrices, full_jacobians.Matrices]:
    framework, _, device = setting(fn, inputs, None, backend, None)
    with framework.context.session(device, tf32=False):
        tensors = [conversion.as_one_tensor(framework, item) for item in inputs]
        arguments = conversion.arguments(framework, fn, tensors, None, device != "cpu")
        return full_jacobians.compute(Call.bind(framework, fn, arguments, None, options=options), delta)


def setting(
    fn: Callable[..., Any], inputs: Sequence[Any], dtype: Any, backend: str | None, device: Any
) -> tuple[Backend, str | None, str]:
    """The framework, dtype and device of a call."""
    if not callable(fn):
        raise UsageError(f"the first argument must be the function to audit, not {type(fn).__name__}")
    dtype = dtype and names.canonical("dtype", names.of_dtype(dtype))
    leaves = [leaf for _, leaf in trees.flatten(inputs)[0]]
    name = names.canonical("backend", backend) if backend else frameworks.written_in(leaves, [fn])
    framework = frameworks.load(name or frameworks.DEFAULT)
    if any(framework.is_tensor(leaf) and getattr(leaf, "is_meta", False) for leaf in leaves):
        raise UsageError("an input is on the meta device, which holds no values and is not supported")
    return framework, dtype, placement.locate(framework, fn, inputs) if device is None else names.device(device)


def restricted(call: Call, wrt: Any) -> Call:
    by_name, count = {tensor.name: tensor for tensor in call.inputs}, len(call.args.args)
    chosen = []
    for item in wrt if np.iterable(wrt) and not isinstance(wrt, str) else [wrt]:
        if not isinstance(item, str | Integral):
            raise UsageError(f"wrt takes the positions or names of inputs, not {item!r}")
        if isinstance(item, str):
            if item not in by_name:
                raise unknown("input", item, by_name)
            chosen.append(by_name[item])
            continue
        item = int(item)
        leaves = call.backend.flatten(call.args.args[item])[0] if -count <= item < count else []
        found = [by_name[leaf.name] for _, leaf in leaves if isinstance(leaf, Tensor) and leaf.wrt]
        if not found:
            raise UsageError(f"wrt names position {item}, and there is no float input there")
        chosen += found
    return only(call, chosen)


def only(call: Call, chosen: Sequence[Tensor]) -> Call:
    """All else is left out on purpose, weights that are out of reach included."""
    call = replace(call, watched=call.watched._replace(free_weights=()))
    return call.with_tensors(lambda tensor: replace(tensor, wrt=tensor in chosen, optional=False))
