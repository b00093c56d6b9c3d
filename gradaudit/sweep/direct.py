"""One case on the caller's own function and tensors, in this process."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np

from gradaudit import backends
from gradaudit.backends import placement
from gradaudit.backends.base import Backend
from gradaudit.backends.context import DeviceLost
from gradaudit.checks import entry, progress
from gradaudit.checks.subject.call import Call
from gradaudit.model import names, reach, trees
from gradaudit.model.arguments import Tensor
from gradaudit.model.causes import Cause
from gradaudit.model.errors import UsageError, cause_of, describe, unknown
from gradaudit.model.options import Options
from gradaudit.model.result import Result
from gradaudit.sweep import conversion, half_only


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
    try:
        with framework.context.session(device, asked.tf32), progress.shown(str(name)):
            args = conversion.arguments(framework, fn, inputs, dtype, asked.device is None and device != "cpu")
            try:
                call = Call.bind(framework, fn, args, dtype, **declared)
                dtype, call = call.dtype, narrow(call)
                result = entry.examine(call, asked.mode, asked.execution, asked.tolerance).result
                half_only.reconsider(result, call)
            except UsageError:
                raise
            except (Exception, SystemExit) as error:  # as from the call that builds a layer
                result = Result.of(cause_of(error), describe(error))
    except DeviceLost as lost:
        result = Result.of(Cause.CRASHED, str(lost))
    except MemoryError as error:  # for our own copy of the inputs
        result = Result.of(cause_of(error), describe(error))
    result.op, result.backend, result.dtype = name, framework.name, dtype or ""
    result.mode, result.execution, result.device, result.seed = asked.mode, asked.execution, device, asked.seed
    result.id = f"{result.op}/{result.dtype}/{result.mode}/{result.execution}/{result.seed}"
    result.seconds = time.perf_counter() - start
    return result


def setting(
    fn: Callable[..., Any], inputs: Sequence[Any], dtype: Any, backend: str | None, device: Any
) -> tuple[Backend, str | None, str]:
    """The framework, dtype and device of a call."""
    if not callable(fn):
        raise UsageError(f"the first argument must be the function to audit, not {type(fn).__name__}")
    dtype = dtype and names.canonical("dtype", names.of_dtype(dtype))
    leaves = [leaf for _, leaf in trees.flatten(inputs)[0]]
    name = names.canonical("backend", backend) if backend else backends.infer(leaves, [fn])
    framework = backends.load(name)
    if any(framework.is_tensor(leaf) and getattr(leaf, "is_meta", False) for leaf in leaves):
        raise UsageError("an input is on the meta device, which holds no values and is not supported")
    return framework, dtype, placement.locate(framework, fn, inputs) if device is None else names.device(device)


def restricted(call: Call, fn: Callable[..., Any], wrt: Any) -> Call:
    by_name, count = {tensor.name: tensor for tensor in call.inputs}, len(call.args.args)
    unnamed = reach.signature_names(fn, count)  # x0 and x1 serve for `Function.apply` too
    chosen = []
    for given in wrt if np.iterable(wrt) and not isinstance(wrt, str) else [wrt]:
        item = unnamed.index(given) if isinstance(given, str) and given in set(unnamed) - by_name.keys() else given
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
    call = replace(call, watched=call.watched._replace(strays=()))
    return call.with_tensors(lambda tensor: replace(tensor, wrt=tensor in chosen, optional=False))
