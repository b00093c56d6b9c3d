"""The Python interface: audit one function on given inputs, in this process."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from gradaudit import frameworks
from gradaudit.checks import direct
from gradaudit.model import names
from gradaudit.model.options import Options
from gradaudit.model.result import Result
from gradaudit.model.step_report import Report
from gradaudit.ops import loading
from gradaudit.support import trees
from gradaudit.support.errors import UsageError


def check(
    fn: Callable[..., Any],
    *inputs: Any,
    dtype: Any = None,
    mode: str = "reverse",
    execution: str = "eager",
    device: Any = None,
    backend: str | None = None,
    backward: Callable[..., Any] | None = None,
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
    backward: for `fn` in plain numpy, the backward pass under test. `backward(dy, *inputs)` returns a gradient for
        each input.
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
    options = Options.of(outputs, rtol, loading.resolve(baseline), within, allow, method, loading.resolve(backward))
    options = replace(options, cotangent=cotangent, takes=("keywords",))
    backend = backend or (None if backward is None else "numpy")
    seed = int(seed) if isinstance(seed, Integral) else seed
    request = direct.Request(mode, execution, dtype, backend, device, seed, tolerance, bool(tf32), options)
    return direct.audit(
        fn,
        inputs,
        request,
        lambda call: call if wrt is None else direct.restricted(call, wrt),
        reference=reference,
        rule=gradient,
    )


def compute_gradient(
    f: Callable[..., Any], x: Sequence[Any], delta: float | None = None
) -> tuple[tuple[np.ndarray, ...], tuple[np.ndarray, ...]]:
    """The theoretical and numerical Jacobians of `f`, laid out as by `tf.test.compute_gradient`.

    Each is a tuple with one matrix for each entry of `x`: a row for each output element, and a column for each
    input element. A complex element counts as two. The numerical side is computed in float64 where `f` allows.
    `delta` fixes the step of plain central differences; without it, steps are chosen and extrapolated.
    It runs where `check` would by default, and in graph mode in the default session.
    """
    if not isinstance(x, list | tuple):
        raise UsageError(f"x must be a list or tuple of the arguments of f, not {type(x).__name__}")
    if delta is not None and not 0 < delta < np.inf:
        raise UsageError(f"delta must be a positive number, not {delta}")
    if held := direct.setting(f, x, None, None, None)[0].can.in_session(f, x):
        return direct.jacobians(held.fn, held.inputs, delta, held.backend, held.options)
    return direct.jacobians(f, x, delta, None, Options())


def check_step(step: Callable[[], Any], model: Any, sharded: str | Sequence[str] = ()) -> Result:
    """Judge whether the gradient that each rank holds after `step()` is the derivative of the ranks' mean loss.

    step: clears the gradients, runs forward, backward and any reduction, and returns this rank's loss.
    model: the PyTorch module. The result has each of its trainable weights under `gradients`.
    sharded: the names or globs of the plain tensors of which each rank holds its own part.

    Every rank calls it, and gets the same result. If the step raises on one rank, this raises on all.
    """
    from gradaudit.steps.checking.audit import audit  # late, like all that `check` does not need

    if not callable(step):
        raise UsageError(f"the first argument must be a function that returns the loss, not {type(step).__name__}")
    return audit(frameworks.stepper(step, model), [sharded] if isinstance(sharded, str) else list(sharded))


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
    from gradaudit.locating import culprit_file, search  # late, like all that `check` does not need
    from gradaudit.locating.search_options import SearchOptions
    from gradaudit.reports import bar, files

    if not callable(step):
        raise UsageError(f"the first argument must be a function that returns the loss, not {type(step).__name__}")
    options = SearchOptions.of(budget, only, known or {}, allow, seed)
    leaves = [leaf for _, leaf in trees.flatten(inputs)[0]]
    name = names.canonical("backend", backend) if backend else frameworks.written_in(leaves, [step])
    recorder = frameworks.recorder(name or frameworks.DEFAULT)
    with ExitStack() as undo:
        recorder.backend.context.spare_seeds(undo)
        found = search.Search(recorder, recorder.record(step, inputs), options)
        with bar.shown(sys.stderr, found.total) as starting:
            found.run(starting)
    report = found.report()
    folder = Path(save or "").expanduser()
    for culprit in report.culprits if save is not None else ():
        if not (subject := found.subjects[culprit.op]).check:
            saved = culprit_file.save(recorder.backend, subject.unit, folder, report.saved.values(), files.write_into)
            report.saved[culprit.op] = saved.path
    return report
