"""Every situation in turn, and what that does to a result."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from gradaudit.checks import diagnosis, progress
from gradaudit.checks.judgement import Checked, Judgement
from gradaudit.checks.situations import buffers
from gradaudit.checks.situations.stage import Finding, Stage
from gradaudit.checks.situations.table import SITUATIONS, Situation
from gradaudit.checks.subject.call import Call
from gradaudit.checks.subject.program import Program, or_nan
from gradaudit.checks.wording import entry_at
from gradaudit.judge import accuracy
from gradaudit.judge.streams import signed
from gradaudit.judge.tolerance import ROUNDINGS
from gradaudit.model.causes import Cause
from gradaudit.model.result import Diagnosis, Fault, Notice, Result
from gradaudit.support.arrays import largest
from gradaudit.support.errors import survivable
from gradaudit.support.memory import ran_out

Found = tuple[Situation, Finding]


def needs_steps(call: Call) -> bool:
    """Whether the check's own economies, such as one forward pass for many backward passes, changed the gradient.

    If so, the plain gradient is the one that a training step gives, and a situation will name what else is wrong.
    """
    usual, stepwise = Program.of(call, "eager"), Program.of(replace(call, stepwise=True), "eager")
    try:
        vector = stepwise.outputs.round(signed(np.random.default_rng(0), stepwise.outputs.size))
        want = stepwise.product(True, stepwise.x, vector)
    except survivable():
        return False
    try:
        usual.product(True, usual.x, vector)
        or_nan(usual.value, 0)(usual.x / 2)
        usual.product(True, usual.x, vector)  # a large case keeps its graph only from one backward pass to the next
        error = abs(usual.product(True, usual.x, vector) - want)
        return bool((error > ROUNDINGS * usual.limits.eps * largest(want)).any())
    except survivable():
        return True


def in_training(checked: Checked) -> Checked:
    """A reverse-mode verdict, after the situations."""
    judgement, result = checked.judgement, checked.result
    if judgement is None or judgement.caveat:
        return checked
    # A gradient that is wrong already is no oracle. Unwritten memory needs none, and may be why it is wrong.
    is_wrong = result.verdict == "fail"
    situations = [each for each in SITUATIONS if not is_wrong or each.play is buffers.unwritten]
    tried: list[str] = []
    with warnings.catch_warnings(action="ignore"):  # the framework's own, about what we do here
        failures = list(_failures(judgement, situations, result, tried))
    if failures:
        _blame(result, judgement, failures)
    return checked._replace(situations=tuple(tried))


def _failures(
    judgement: Judgement, situations: Sequence[Situation], result: Result, tried: list[str]
) -> Iterator[Found]:
    """Puts the other findings among the result's warnings."""
    call = judgement.subject.call
    if not judgement.problem.filled_blocks:
        return
    try:
        stage = Stage(judgement)
    except survivable():
        return  # it runs only when compiled
    moot: set[str] = set()
    for situation in situations:
        if situation.name in moot:
            continue
        progress.doing(f"trying the situation {situation.name}")
        finding = _worst(situation, stage, tried)
        if finding and stage.stop_keeping():  # the fault may be that of going over one graph again
            finding = _worst(situation, stage, [])
        if finding is None:
            continue
        if finding.kind in situation.fails and situation.name not in call.options.allow:
            yield situation, finding
            if not call.thorough:
                return
        else:
            result.warnings.append(Notice(situation.name, f"{finding.text}. {_advice(situation)}"))
        moot.update([each.name for each in situations] if situation.explains is None else situation.explains)


def _worst(situation: Situation, stage: Stage, tried: list[str]) -> Finding | None:
    """The first failure, or else the first finding."""
    first = None
    try:
        for count, finding in enumerate(situation.play(stage)):
            if not count:
                tried.append(situation.name)
            if finding and finding.kind in situation.fails:
                return finding
            first = first or finding
    except Exception as error:
        if not ran_out(error):
            raise
        return first or Finding("remark", "memory ran out, so this was not tried")
    return first


def _advice(situation: Situation) -> str:
    return f"In training, {situation.when}. The usual fix: {situation.fix}"


def _blame(result: Result, judgement: Judgement, failures: list[Found]) -> None:
    """The first failure gives the reason and the numbers, and each gives a pattern."""
    first = failures[0][1]
    result.conclude(Cause.WRONG_IN_TRAINING, first.text)
    result.worst, result.max_error, result.tolerance, result.diagnosis = None, None, None, Diagnosis()
    if spot := first.spot:
        result.worst, result.diagnosis = entry_at(judgement, spot), diagnosis.picture(judgement, spot)
        result.max_error, result.tolerance = spot.error, float(spot.ruling.tolerance[spot.at])
    for situation, finding in failures:
        shown = "" if finding is first else f"{finding.text}. "
        result.diagnosis.patterns.append(situation.name)
        result.diagnosis.hints.append(f"{situation.name}: {shown}{_advice(situation)}")
        name = judgement.subject.inputs.slots[finding.spot.evidence.block].name if finding.spot else ""
        result.diagnosis.faults.append(Fault(name, [situation.name], finding.text))
        if finding.spot:
            result.gradients[name].conclude(Cause.WRONG_IN_TRAINING, accuracy.of_ruling(finding.spot.ruling))
