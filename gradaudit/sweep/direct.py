"""One case on the caller's own function and tensors, in this process."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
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
from gradaudit.model import dtypes, names, reach, trees
from gradaudit.model.arguments import Args, Tensor
from gradaudit.model.errors import UsageError, describe, unknown
from gradaudit.model.options import Options
from gradaudit.model.result import Result
from gradaudit.sweep import half_only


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
            args = arguments(framework, fn, inputs, dtype, asked.device is None and device != "cpu")
            try:
                call = Call.bind(framework, fn, args, dtype, **declared)
                dtype, call = call.dtype, narrow(call)
                result = entry.examine(call, asked.mode, asked.execution, asked.tolerance).result
                half_only.reconsider(result, call)
            except UsageError:
                raise
            except (Exception, SystemExit) as error:  # as from the call that builds a layer
                result = Result(verdict="error", reason=describe(error))
    except DeviceLost as lost:
        result = Result(verdict="crash", reason=str(lost))
    except MemoryError as error:  # for our own copy of the inputs
        result = Result(verdict="error", reason=describe(error))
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


def as_one_tensor(backend: Backend, item: Any) -> Any:
    """An entry of `x` as `tf.convert_to_tensor` reads it: nested lists are one tensor, and Python floats float32.

    What it would refuse, such as a dict or arrays of several shapes, stays as it is.
    """
    named, rebuild = trees.flatten(item)
    # To PyTorch and JAX, a list of their own tensors is several arguments, as for `cat`.
    packs = backend.name == "tensorflow"
    leaves = [backend.array(leaf) if packs and backend.is_tensor(leaf) else leaf for _, leaf in named]
    kinds = [leaf.dtype for leaf in leaves if isinstance(leaf, np.ndarray | np.generic)]
    is_numeric = all(isinstance(leaf, np.ndarray | np.generic | int | float | complex) for leaf in leaves)
    if isinstance(item, list | tuple) and kinds and is_numeric:
        with suppress(TypeError, ValueError):
            return np.array(rebuild(leaves), np.result_type(*kinds))
    return _from_python(item, "float32")


def _from_python(item: Any, dtype: str) -> Any:
    """A Python number or list of them as an array, unless all are integers. Anything else stays as it is."""
    kinds = {type(leaf) for _, leaf in trees.flatten(item)[0]}
    if isinstance(item, dict) or not kinds <= {int, float, complex} or kinds <= {int}:
        return item
    return np.asarray(item, complex if complex in kinds else dtype)


def arguments(
    backend: Backend, fn: Callable[..., Any], inputs: Sequence[Any], dtype: str | None, as_placed: bool
) -> Args:
    """The inputs, with a `Tensor` in the place of each array. With `as_placed`, those for the host stay there."""
    if not any(hasattr(leaf, "shape") for _, leaf in backend.flatten(inputs)[0]):
        # Beside a tensor, a Python float is an option such as a rate. With no tensor at all, it is the input.
        inputs = [_from_python(item, "float64") for item in inputs]
    flattened = [backend.flatten(item) for item in inputs]
    given = {id(leaf): leaf for leaves, _ in flattened for _, leaf in leaves}
    sparse = {key: parts for key, leaf in given.items() if (parts := backend.can.sparse(leaf))}
    arrays = {
        key: backend.array(leaf) if backend.is_tensor(leaf) else np.asarray(leaf)
        for key, leaf in (given | {key: values for key, (values, _) in sparse.items()}).items()
        if backend.is_tensor(leaf) or isinstance(leaf, np.ndarray | np.generic)
    }
    # Real inputs become complex only if the function was given no complex input of its own.
    promote = not any(map(np.iscomplexobj, arrays.values()))
    asked = {key for key, leaf in given.items() if backend.is_tensor(leaf) and backend.can.wants_gradient(leaf)}

    def convert(name: str, leaf: Any) -> Any:
        if id(leaf) not in arrays or (as_placed and backend.is_tensor(leaf) and backend.context.stays_on_host(leaf)):
            return leaf
        values = np.asarray(arrays[id(leaf)])
        kind = dtype if not dtype or promote else dtypes.like(dtype, values.dtype.name)
        optional = bool(asked) and backend.is_tensor(leaf) and id(leaf) not in asked
        if id(leaf) in sparse:
            stored = Tensor.of(f"{name}.values", values, kind, optional=optional)
            return replace(stored, as_sparse=sparse[id(leaf)][1])
        origin = leaf if backend.can.is_variable(leaf) else None
        strides = backend.training.strides(leaf) if backend.is_tensor(leaf) else None
        return Tensor.of(name, values, kind, origin=origin, optional=optional, strides=strides)

    return Args(
        *(
            rebuild([convert(name + path, leaf) for path, leaf in leaves])
            for name, (leaves, rebuild) in zip(reach.parameter_names(fn, len(inputs)), flattened, strict=True)
        )
    )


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
