"""The way into the checks."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from gradaudit.checks import half_only, plain_numpy, progress, scope, verdict
from gradaudit.checks.diagnosis import diagnose
from gradaudit.checks.judgement import Checked, Judgement
from gradaudit.checks.situations import playing
from gradaudit.checks.subject.call import Call
from gradaudit.checks.subject.program import Misplaced
from gradaudit.checks.subject.reference import BrokenDefinition
from gradaudit.model import dtypes
from gradaudit.model.causes import Cause, cause_of
from gradaudit.model.result import Diagnosis, Notice, Result
from gradaudit.support import memory
from gradaudit.support.errors import shortage


def examine(
    call: Call,
    mode: str,
    execution: str,
    bound: float | None,
    *,
    explain: bool = True,
    keep: bool = False,
    situations: bool = True,
) -> Checked:
    """With `explain`, a failure goes on to find out what it can about the fault.

    Without `keep`, the judgement of a large case loses its evidence, which would double the situations' memory.
    """
    may_be_precision = False
    try:
        with np.errstate(all="ignore"):
            narrowed, notices = (call, []) if mode == "value" else scope.narrowed(call)
            checked = _plain(replace(narrowed, thorough=explain), mode, execution, bound)
            half_only.reconsider(checked.result, call)
            plain_numpy.refuse(checked.result, call)
            checked.result.warnings[:0] = notices
            if explain and checked.judgement and checked.judgement.outcome.failed and checked.result.verdict == "fail":
                progress.doing("diagnosing the failure")
                with _if_memory_lasts(checked.result, "the failure was not diagnosed"):
                    checked.result.diagnosis = diagnose(checked.judgement)
            may_be_precision = not _stays_in_float64(checked.judgement)
            checked = checked if keep else _without_evidence(checked)
            with _if_memory_lasts(checked.result, "the situations of training were not all tried"):
                is_trained = mode == "reverse" and situations and call.backend.training.has_situations
                checked = playing.in_training(checked) if is_trained else checked
    except (BrokenDefinition, Misplaced) as error:
        checked = Checked(Result.of(cause_of(error), str(error)))
    except Exception as error:
        if not memory.ran_out(error):
            raise
        checked = Checked(Result.of(Cause.OUT_OF_MEMORY, f"{shortage(error)}; {_remedy(call)}"))
    finally:
        call.state.rewind()
    checked.result.warnings = [_accepted(n) if n.name in call.options.allow else n for n in checked.result.warnings]
    checked.result.shapes = {tensor.name: list(tensor.shape) for tensor in call.tensors}
    if (
        explain
        and may_be_precision
        and checked.result.diagnosis
        and bound is None
        and call.dtype in ("float16", "bfloat16")
    ):
        _try_float32(call, mode, execution, checked.result.diagnosis)
    return checked


def _plain(call: Call, mode: str, execution: str, bound: float | None) -> Checked:
    checked = verdict.reach(call, mode, execution, bound)
    judged = checked.judgement.subject.call if checked.judgement else call
    if mode == "reverse" and checked.result.verdict in ("fail", "inconclusive") and playing.needs_steps(judged):
        return verdict.reach(replace(call, stepwise=True), mode, execution, bound)
    return checked


def _without_evidence(checked: Checked) -> Checked:
    if not (judgement := checked.judgement) or not judgement.problem.is_large:
        return checked
    return checked._replace(judgement=replace(judgement, outcome=replace(judgement.outcome, reports=())))


def _stays_in_float64(judgement: Judgement | None) -> bool:
    """Whether a large case's witness has the same wrong entry, so that a whole check in float32 can be saved."""
    if not (judgement and judgement.problem.is_large and (spot := judgement.outcome.failure)):
        return False
    problem, evidence = judgement.problem, spot.evidence
    if not (problem.is_half and (witness := problem.find_witness())):
        return False
    precise = witness.product(problem.x, evidence.vectors[spot.row])[problem.part(evidence.block)][spot.entry]
    return bool(abs(precise - evidence.theoretical[spot.at]) < spot.error / 2)


@contextmanager
def _if_memory_lasts(result: Result, loss: str) -> Iterator[None]:
    """Around what only adds to a verdict, which stands without it."""
    try:
        yield
    except Exception as error:
        if not memory.ran_out(error):
            raise
        result.warnings.append(Notice("memory", f"{shortage(error)}, so {loss}"))


def _remedy(call: Call) -> str:
    size = sum(tensor.values.size for tensor in call.tensors)
    wider = "" if dtypes.real(call.dtype) == "float64" else ", and the check also runs in float64"
    fewer = call.offer("wrt", ", fewer of them with {}") if len(call.inputs) > 1 else ""
    elsewhere = "" if call.device.startswith("cpu") else ", the CPU"
    return (
        f"the inputs have {size:,} elements{wider}. "
        f"Try smaller inputs{fewer}{elsewhere}, or free some memory, as with fewer --jobs in a sweep"
    )


def _accepted(notice: Notice) -> Notice:
    return Notice(notice.name, f"accepted: {notice.message}", accepted=True)


def _try_float32(call: Call, mode: str, execution: str, diagnosis: Diagnosis) -> None:
    widened = call.with_tensors(lambda tensor: tensor.at("float32"))
    widened = replace(widened, dtype=dtypes.like("float32", call.dtype))
    if examine(widened, mode, execution, None, explain=False).result.verdict == "pass":
        for patterns in (diagnosis.patterns, *(fault.patterns for fault in diagnosis.faults)):
            patterns.append("precision")
        diagnosis.hints.append(
            f"the same inputs pass in float32: look at the {call.dtype} kernel, and for an overflow or a long sum"
        )
