"""The Python interface: audit one function on given inputs, in this process."""

import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from gradaudit import backends
from gradaudit.backends import placement
from gradaudit.backends.base import Backend
from gradaudit.backends.context import DeviceLost
from gradaudit.checks import entry, matrices, progress
from gradaudit.checks.subject.call import Call
from gradaudit.model import dtypes, names, reach, trees
from gradaudit.model.arguments import Args, Tensor
from gradaudit.model.errors import UsageError, describe, unknown
from gradaudit.model.options import Options
from gradaudit.model.report import Report
from gradaudit.model.result import Result
from gradaudit.ops import loading
from gradaudit.sweep import half_only


def check(
    fn: Callable[..., Any],
    *inputs: Any,
    dtype: Any = None,
    mode: str = "reverse",
    execution: str = "eager",
    device: Any = None,
    backend: str | None = None,
    reference: Callable[..., Any] | None = None,
    gradient: Callable[..., Any] | None = None,
    wrt: int | str | Sequence[int | str] | None = None,
    seed: int = 0,
    tolerance: float | None = None,
    outputs: int | str | Sequence[int | str] | None = None,
    cotangent: Any = None,
    rtol: float = 0,
    baseline: Callable[..., Any] | None = None,
    within: float = 2,
    allow: str | Sequence[str] = (),
    method: str | None = None,
    tf32: bool = False,
) -> Result:
    """Judge the derivative of `fn` at `inputs`, and return the verdict with its evidence.

    fn: a function, a Keras layer or a torch module. Trainable weights that it reaches are audited too.
    inputs: arrays or tensors, also inside tuples, lists and dicts. Floats are rounded to `dtype` (by default they
        keep their own); integers, booleans and everything else pass through.
    device: a name such as "cpu" or "cuda:1", or a framework's device object. Inputs and weights are copied there.
        By default it is where they are, or the enclosing device scope, and otherwise the CPU.
    backend: by default the framework of the inputs or of `fn`, and otherwise TensorFlow.
    reference: the same function in numpy or in the framework.
    gradient: the rule `gradient(dy, *inputs)` in numpy, for a gradient that is a convention.
    wrt: the positions or names of the inputs and weights to differentiate; by default all.
    tolerance: a plain bound on the error, in place of the derived one.
    outputs: the positions or names of the outputs to differentiate; by default all.
    cotangent: a real upstream gradient, which is judged beside the random ones.
    rtol: the relative error to allow on top, for a gradient that is approximate by design.
    baseline: another implementation. The check fails if our relative error is over `within` times its own.
    allow: the names of situations or warnings to accept, such as "overwrites-input". The result still lists them.
    method: "jacobian" for full Jacobians, or "probe" for a fixed number of calls; by default it follows the size.
    tf32: let a GPU multiply float32 in TF32, and judge it to that precision.

    Raises ValueError for arguments that make no sense. Whatever `fn` raises becomes a verdict.
    """
    start = time.perf_counter()
    mode, execution = names.canonical("mode", mode), names.canonical("execution", execution)
    if mode == "rejects":
        raise UsageError("mode 'rejects' needs an op definition, which declares the invalid inputs")
    if mode == "value" and reference is None:
        raise UsageError("mode 'value' needs reference=")
    if tolerance is not None:
        names.tolerance(tolerance)
    if cotangent is not None and mode != "reverse":
        raise UsageError(f"a cotangent belongs to mode 'reverse', not '{mode}'")
    if not isinstance(tf32, bool | np.bool_):
        raise UsageError(f"tf32 must be True or False, not {tf32!r}")
    options = Options.of(outputs, rtol, loading.resolve(baseline), within, allow, method, cotangent)
    seed = int(seed) if isinstance(seed, Integral) else seed
    declared: dict[str, Any] = {"seed": seed, "reference": reference, "rule": gradient, "options": options}
    is_placed, name = device is None, getattr(fn, "__name__", type(fn).__name__)
    framework, dtype, device = _setting(fn, inputs, dtype, backend, device)
    try:
        with framework.context.session(device, bool(tf32)), progress.shown(str(name)):
            arguments = _arguments(framework, fn, inputs, dtype, is_placed and device != "cpu")
            try:
                call = Call.bind(framework, fn, arguments, dtype, device=device, tf32=bool(tf32), **declared)
                dtype, call = call.dtype, call if wrt is None else _restricted(call, fn, wrt)
                result = entry.examine(call, mode, execution, tolerance).result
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
    result.mode, result.execution, result.device, result.seed = mode, execution, device, seed
    result.id = f"{result.op}/{result.dtype}/{mode}/{execution}/{seed}"
    result.seconds = time.perf_counter() - start
    return result


def compute_gradient(
    f: Callable[..., Any], x: Sequence[Any], delta: float | None = None
) -> tuple[tuple[np.ndarray, ...], tuple[np.ndarray, ...]]:
    """The theoretical and numerical Jacobians of `f`, laid out as by `tf.test.compute_gradient`.

    Each is a tuple with one matrix for each entry of `x`: a row for each output element, and a column for each
    input element. A complex element counts as two. The numerical side is computed in float64 where `f` allows.
    `delta` fixes the step of plain central differences; without it, steps are chosen and extrapolated.
    It runs where `check` would by default.
    """
    if not isinstance(x, list | tuple):
        raise UsageError(f"x must be a list or tuple of the arguments of f, not {type(x).__name__}")
    if delta is not None and not 0 < delta < np.inf:
        raise UsageError(f"delta must be a positive number, not {delta}")
    framework, _, device = _setting(f, x, None, None, None)
    with framework.context.session(device, tf32=False):
        arguments = _arguments(framework, f, [_as_one_tensor(framework, item) for item in x], None, device != "cpu")
        return matrices.compute(Call.bind(framework, f, arguments, None), delta)


def locate(
    step: Callable[..., Any],
    *inputs: Any,
    budget: float | None = None,
    only: str | Sequence[str] = (),
    known: Mapping[str, str] | None = None,
    allow: str | Sequence[str] = (),
    backend: str | None = None,
    seed: int = 0,
    save: str | PathLike[str] | None = None,
) -> Report:
    """Run `step(*inputs)`, which returns a loss, forward and backward, and audit each part of it alone.

    budget: the most seconds to spend. The likeliest units come first, and the report says which were left.
    only: the paths, names or globs of the units to audit; by default all.
    known: for the name or glob of each unit that is wrong on purpose, the reason. It is then no culprit.
    allow: the names of situations or warnings to accept, as for `check`.
    backend: by default the framework of the inputs or of `step`.
    save: a folder for the tensors of each culprit.

    Raises ValueError for arguments that make no sense, and whatever the step's forward pass raises.
    """
    from gradaudit.locating import recorders, saving, search  # late, like all that `check` does not need
    from gradaudit.locating.wishes import Wishes
    from gradaudit.reports import bar, files

    if not callable(step):
        raise UsageError(f"the first argument must be a function that returns the loss, not {type(step).__name__}")
    wishes = Wishes.of(budget, only, known or {}, allow, seed)
    leaves = [leaf for _, leaf in trees.flatten(inputs)[0]]
    recorder = recorders.create(names.canonical("backend", backend) if backend else backends.infer(leaves, [step]))
    with ExitStack() as undo:
        recorder.backend.context.spare_seeds(undo)
        found = search.Search(recorder, recorder.record(step, inputs), wishes)
        with bar.shown(sys.stderr, found.total) as starting:
            found.run(starting)
    report = found.report()
    for culprit in report.culprits if save is not None else ():
        saved = saving.saved(recorder.backend, found.call_of(culprit))
        report.saved[culprit.op] = str(files.write_into(Path(save or "").expanduser(), saved.name, saved.content))
    return report


def _setting(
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


def _as_one_tensor(backend: Backend, item: Any) -> Any:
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


def _arguments(
    backend: Backend, fn: Callable[..., Any], inputs: Sequence[Any], dtype: str | None, as_placed: bool
) -> Args:
    """The inputs, with a `Tensor` in the place of each array. With `as_placed`, those for the host stay there."""
    if not any(hasattr(leaf, "shape") for _, leaf in backend.flatten(inputs)[0]):
        # Beside a tensor, a Python float is an option such as a rate. With no tensor at all, it is the input.
        inputs = [_from_python(item, "float64") for item in inputs]
    flattened = [backend.flatten(item) for item in inputs]
    arrays = {
        id(leaf): backend.array(leaf) if backend.is_tensor(leaf) else np.asarray(leaf)
        for leaves, _ in flattened
        for _, leaf in leaves
        if backend.is_tensor(leaf) or isinstance(leaf, np.ndarray | np.generic)
    }
    # Real inputs become complex only if the function was given no complex input of its own.
    promote = not any(map(np.iscomplexobj, arrays.values()))

    asked = {
        id(leaf)
        for leaves, _ in flattened
        for _, leaf in leaves
        if backend.is_tensor(leaf) and backend.can.wants_gradient(leaf)
    }

    def convert(name: str, leaf: Any) -> Any:
        if id(leaf) not in arrays or (as_placed and backend.is_tensor(leaf) and backend.context.stays_on_host(leaf)):
            return leaf
        values = np.asarray(arrays[id(leaf)])
        kind = dtype if not dtype or promote else dtypes.like(dtype, values.dtype.name)
        optional = bool(asked) and backend.is_tensor(leaf) and id(leaf) not in asked
        origin = leaf if backend.can.is_variable(leaf) else None
        strides = backend.training.strides(leaf) if backend.is_tensor(leaf) else None
        return Tensor.of(name, values, kind, origin=origin, optional=optional, strides=strides)

    return Args(
        *(
            rebuild([convert(name + path, leaf) for path, leaf in leaves])
            for name, (leaves, rebuild) in zip(reach.parameter_names(fn, len(inputs)), flattened, strict=True)
        )
    )


def _restricted(call: Call, fn: Callable[..., Any], wrt: Any) -> Call:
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
    # What the caller did not name is left out on purpose, weights that are out of reach included.
    call = replace(call, watched=call.watched._replace(strays=()))
    return call.with_tensors(lambda tensor: replace(tensor, wrt=tensor in chosen, optional=False))
