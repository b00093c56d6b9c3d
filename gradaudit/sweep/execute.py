"""Run one case in this process."""

import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from gradaudit import frameworks
from gradaudit.checks import entry, rejects, running
from gradaudit.checks.judgement import Checked
from gradaudit.checks.subject.call import Call
from gradaudit.frameworks.interface.backend import Backend
from gradaudit.model.case import OPTIONS, Case
from gradaudit.model.causes import Cause, cause_of
from gradaudit.model.options import Options
from gradaudit.model.result import Result
from gradaudit.ops import loading, sampling
from gradaudit.ops.definition import Op
from gradaudit.ops.draw import Ledger
from gradaudit.support.errors import describe
from gradaudit.support.seeds import SEED_RANGE, stable_seed


def prepare(case: Case, seat: int) -> Case:
    """Load what the case needs, which is not the case's own time, and give it this worker's GPU."""
    backend = frameworks.load(case.backend)
    if case.device.startswith("gpu"):
        backend.context.confine(case.device, seat)  # for a framework that the worker did not expect
    op = loading.find(case.source)
    loading.resolve(op.target), loading.resolve(op.reference), _options(op, case)
    return replace(case, device=backend.context.device_for("gpu", seat)) if case.device == "gpu" else case


def run(case: Case, op: Op | None = None) -> Result:
    return examine(case, op, keep=False).result


def examine(case: Case, op: Op | None = None, *, keep: bool = True) -> Checked:
    """With `keep`, all the evidence is there afterwards."""
    start = time.perf_counter()
    op = op or loading.find(case.source)
    try:
        choices = list(sampling.enlargements(op, case)) if case.large else [sampling.pins_of(op, case)]
    except Exception as error:
        return _broken_sampler(case, error)
    for pins in choices:
        # Not every size can grow alone: a filter must fit its image.
        checked, _ = attempt(op, case, pins, keep=keep)
        if checked.result.cause != Cause.BROKEN:
            break
    checked.result.seconds = time.perf_counter() - start
    return checked


def attempt(
    op: Op, case: Case, pins: Mapping[str, Any], preferred: Mapping[str, Any] | None = None, **how: bool
) -> tuple[Checked, Ledger | None]:
    """The case with the given draws, and the record of them. `how` is for `entry.examine`."""
    backend, sample = frameworks.load(case.backend), None

    def drawn_and_examined() -> Checked:
        nonlocal sample
        backend.context.seed(_seed(case))
        try:
            sample = sampling.sample(op.sampler, case, pins, preferred)
        except Exception as error:
            return _broken_sampler(case, error)
        if case.mode == "rejects":
            return Checked(_rejects(backend, op, case, pins))
        return entry.examine(bind(backend, op, case, sample), case.mode, case.execution, case.tolerance, **how)

    checked = running.run(backend, case.device, case.tf32, drawn_and_examined)
    if sample is None:
        return checked._replace(result=checked.result.label(case)), None
    result = checked.result.label(_as_drawn(case, sample))
    result.params, result.planted = sample.ledger.params, sample.ledger.planted
    result.shapes = result.shapes or sample.shapes
    return checked, sample.ledger


def draws(case: Case) -> Result:
    """Only a case's draws, for one that crashed before it could report them."""
    op = loading.find(case.source)
    sample = sampling.sample(
        op.sampler, case, next(sampling.enlargements(op, case)) if case.large else sampling.pins_of(op, case)
    )
    result = Result.of(Cause.CRASHED, params=sample.ledger.params, planted=sample.ledger.planted, shapes=sample.shapes)
    return result.label(_as_drawn(case, sample))


def _as_drawn(case: Case, sample: sampling.Sample) -> Case:
    """Without the pins that are another op's, which a replay would refuse."""
    return replace(case, pins={name: pin for name, pin in case.pins.items() if name in sample.ledger.names})


def _broken_sampler(case: Case, error: Exception) -> Checked:
    return Checked(Result.of(cause_of(error), f"the sampler raised {describe(error)}").label(case))


def _seed(case: Case) -> int:
    return stable_seed(sampling.key(case)) % SEED_RANGE


def bind(backend: Backend, op: Op, case: Case, sample: sampling.Sample) -> Call:
    return Call.bind(
        backend,
        loading.resolve(op.target),
        sample.args,
        case.dtype,
        reference=loading.resolve(op.reference),
        rule=op.gradient,
        device=case.device,
        seed=_seed(case),
        tf32=case.tf32,
        options=_options(op, case),
    )


def _options(op: Op, case: Case) -> Options:
    options = replace(op.options, **{name: getattr(case, name) for name in OPTIONS if getattr(case, name) is not None})
    options = replace(options, cotangent=None) if case.outputs else options  # it is of the op's own outputs
    baseline, backward = map(loading.resolve, (options.baseline, options.backward))
    takes = options.takes or loading.ways(case.source)
    return replace(options, baseline=baseline, backward=backward, allow=options.allow + case.allow, takes=takes)


def _rejects(backend: Backend, op: Op, case: Case, pins: Mapping[str, Any]) -> Result:
    calls = []
    for invalid in op.invalid:
        sample = sampling.sample(invalid.sampler, case, pins)
        call = bind(backend, replace(op, target=invalid.target or op.target), case, sample)
        calls.append(rejects.InvalidCall(invalid.name, call, invalid.raises, invalid.match))
    return rejects.try_invalid(calls, case.execution)
