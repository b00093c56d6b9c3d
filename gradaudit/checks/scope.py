"""Which inputs and outputs are differentiated: all, unless the caller or the op says otherwise."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from gradaudit.checks.subject.call import Call
from gradaudit.checks.subject.program import Program
from gradaudit.model import dtypes, names
from gradaudit.model.arguments import Tensor
from gradaudit.model.options import Selector
from gradaudit.model.result import Notice
from gradaudit.support.errors import UsageError, survivable, unknown


def narrowed(call: Call) -> tuple[Call, list[Notice]]:
    """The call without its constants, and a notice of each that the caller did not leave out by name."""
    notices = []
    if call.options.outputs:
        call = replace(call, left_out=_not_chosen(call))
    elif call.constant_outputs and call.rule is None:
        call = replace(call, left_out=frozenset(call.constant_outputs))
        notices += [f"the op declares {name} not differentiable, so it was left out" for name in call.constant_outputs]
    # A float8 tensor is seldom trained, though JAX would give it a gradient.
    stored = [tensor for tensor in call.inputs if tensor.optional and dtypes.is_float8(tensor.dtype)]
    stored = stored if len(stored) < len(call.inputs) else []
    notices += [f"{t.name} is {t.dtype} and its gradient was not asked for, so it was left out" for t in stored]
    if lacking := [t for t in call.inputs if t not in stored and not call.backend.differentiates(t.dtype)]:
        notices += [f"{call.backend.name} has no gradient for {t.dtype}, so {t.name} was left out" for t in lacking]
        stored += lacking
    constants = [t for t in call.inputs if t.optional and t not in stored and not _has_gradient(call, t)]
    notices += [f"{t.name} does not require a gradient and the op gives it none, so it was left out" for t in constants]
    constants += stored
    if constants:
        call = call.with_tensors(lambda t: replace(t, wrt=False) if t in constants else t)
    return call, [Notice("constant", message) for message in notices]


def finer_outputs(subject: Program) -> Iterator[Call]:
    """The call without its narrower outputs, if those are all that keeps the others from a tighter tolerance."""
    call = subject.call
    eps = {name: dtypes.limits(kind).eps for name, kind in subject.returned.items() if kind in names.DTYPES}
    inputs = max(dtypes.limits(kind).eps for kind in [call.dtype, *(slot.dtype for slot in subject.inputs.slots)])
    for level in sorted({max(each, inputs) for each in eps.values()})[:-1] if call.rule is None else ():
        yield replace(call, left_out=call.left_out | {name for name in eps if eps[name] > level})


def unaudited(subject: Program) -> str | None:
    """What the function differentiates and the check could not."""
    for name, kind in subject.returned.items():
        if ("float" in kind or "complex" in kind) and not subject.backend.differentiates(kind):
            others = subject.call.offer("outputs", "; name the other outputs with {}")
            return f"{name} is {kind}, whose gradient cannot be judged in {subject.backend.name}{others}"
    if free_weights := subject.call.watched.free_weights:
        shapes = ", ".join(str(list(weight.shape)) for weight in free_weights)
        return (
            f"the function uses trainable weights that cannot be given other values (shapes {shapes}); "
            "pass them as arguments"
            + ", or name the inputs to audit with wrt="
            * ("keywords" in subject.call.options.takes)
        )
    return None


def upstream(subject: Program) -> np.ndarray | None:
    """The caller's own cotangent, which has an array for each differentiated output, by position or by its name."""
    call, slots = subject.call, subject.outputs.slots
    if call.options.cotangent is None:
        return None
    given = call.options.cotangent
    is_nested = isinstance(given, tuple | Mapping) or (isinstance(given, list) and len(slots) > 1)
    named = call.backend.flatten(given)[0] if is_nested else [("", given)]
    named = [(path, leaf) for path, leaf in named if leaf is not None]
    leaves = [leaf for path, leaf in named if len(named) == len(slots) or f"y{path}" not in call.left_out]
    arrays = [call.backend.array(leaf) if call.backend.is_tensor(leaf) else np.asarray(leaf) for leaf in leaves]
    got, want = [list(array.shape) for array in arrays], [list(slot.shape) for slot in slots]
    if got != want:
        raise UsageError(f"the cotangent has shapes {got}, and the differentiated outputs have {want}")
    vector = subject.outputs.round(subject.outputs.pack(arrays))
    if not np.isfinite(vector).all():
        raise UsageError("the cotangent holds NaN, infinity or a number too large for the output's dtype")
    return vector


def _has_gradient(call: Call, tensor: Tensor) -> bool:
    trial = call.with_tensors(lambda t: replace(t, wrt=False) if t.optional and t is not tensor else t)
    try:
        program = Program.of(trial, "eager")
        program.product(True, program.x, np.ones(program.outputs.size))
        return trial.inputs.index(tensor) not in program.missing
    except survivable():
        return False


def _not_chosen(call: Call) -> frozenset[str]:
    backend = call.backend
    try:
        values = [backend.tensor(array) for array in call.arrays(None)]
        returned = backend.can.run(lambda *given: [call.invoke(call.target, list(given), None)], values, True)[0]
    except survivable():
        return frozenset()  # the check's own first call says what is wrong
    finally:
        call.state.release()
    found = [f"y{path}" for path, leaf in backend.flatten(returned)[0] if leaf is not None]
    chosen = {name for selector in call.options.outputs for name in _selected(selector, found, returned)}
    return frozenset(found) - chosen


def _selected(selector: Selector, outputs: list[str], returned: Any) -> list[str]:
    keys = list(returned) if isinstance(returned, Mapping) else list(getattr(returned, "_fields", ()))
    keys = keys or list(getattr(returned, "__dataclass_fields__", ()))
    count = len(returned) if isinstance(returned, tuple | list) else len(keys)
    spelt = [str(key) for key in keys]
    if selector in spelt:
        selector = spelt.index(str(selector))
    elif isinstance(selector, str) and selector.removeprefix("-").isdecimal():
        selector = int(selector)
    if isinstance(selector, str):
        stems = [selector]
    elif not -max(count, 1) <= selector < max(count, 1):
        raise UsageError(f"outputs names position {selector}, and the function returns {max(count, 1)}")
    elif keys:
        stems = [f"y[{keys[selector]!r}]", f"y.{keys[selector]}"]
        stems += [] if isinstance(returned, Mapping) else [f"y[{selector % count}]"]
    else:
        stems = [f"y[{selector % count}]" if count else "y"]
    found = [name for name in outputs if any(name == s or name.startswith((f"{s}[", f"{s}.")) for s in stems)]
    if not found:
        raise unknown("output", str(selector), [*spelt, *outputs])
    return found
