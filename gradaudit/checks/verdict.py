"""From a bound call to a verdict: repeatability, the chosen check, and the meaning of each exception."""

import re
import traceback
from dataclasses import replace

import numpy as np

from gradaudit.checks import modes, progress, scope
from gradaudit.checks.derivative import judge_derivative
from gradaudit.checks.judgement import Checked
from gradaudit.checks.stating import BackwardRaised
from gradaudit.checks.subject.call import Call
from gradaudit.checks.subject.program import Malformed, Misplaced, Program, or_nan
from gradaudit.checks.value import judge_values
from gradaudit.checks.wording import to_result
from gradaudit.judge import agreement
from gradaudit.judge.tolerance import ROUNDINGS
from gradaudit.model.causes import Cause
from gradaudit.model.result import Diagnosis, Entry, Result
from gradaudit.support.arrays import largest
from gradaudit.support.errors import backward_raised, describe, is_by_hand, survivable

_PINNED_REPEATS = 8  # a function that has proved random gets a closer look
_FEW_OUTPUTS, _LUCKY_REPEATS = 64, 24  # a random function with fewer outputs can repeat by luck, but not this often
_OF_DERIVATIVES = re.compile(r"(?i)\b(gradients?|derivatives?|differentia\w+|autodiff|AD|jvp|vjp|transpos\w+ rule)\b")
_NOT_REPEATABLE = (
    "the function does not repeat under pinned seeds, so it has no differences; "
    "give it a stateless seed, or a generator as an argument"
)


def reach(call: Call, mode: str, execution: str, bound: float | None) -> Checked:
    progress.doing("running the function")
    try:
        subject = Program.of(call, execution, keep_integers=mode == "value")
        _ = subject.y
    except Misplaced:
        raise
    except survivable() as error:
        if call.backend.is_unsupported(error):
            return Checked(Result.of(Cause.UNSUPPORTED, describe(error)))
        return Checked(Result.of(Cause.BROKEN, f"the forward call raised {describe(error)}"))

    if repeats(subject, _PINNED_REPEATS if call.pinned or call.jitters else 1):
        checked = judge_values(subject, bound) if mode == "value" else _derivative(subject, mode, bound)
        is_blamed = checked.result.verdict in ("fail", "inconclusive")
        times = _LUCKY_REPEATS if subject.y.size < _FEW_OUTPUTS else 2
        if not is_blamed or (repeats(subject, times) and (call.pinned or _repeats_nearby(subject))):
            checked.result.forward_seconds = subject.seconds.get("forward")
            return _whole(checked, subject, mode, bound)
    if call.pinned and call.jitters:
        return Checked(Result.of(Cause.NOT_REPEATABLE, _NOT_REPEATABLE))
    # In turn: pinned seeds, sums in random order, and both.
    call = replace(call, pinned=not call.pinned, jitters=call.jitters or call.pinned)
    call.prepare()  # tracing reads the seed too
    return reach(call, mode, execution, bound)


def repeats(subject: Program, times: int) -> bool:
    """Whether more calls give the first one's value. The order of a parallel sum may change its last digits."""
    eps = subject.limits.eps
    allowed = (max(eps**0.5, ROUNDINGS * eps) if subject.call.jitters else ROUNDINGS * eps) * largest(subject.y)
    try:
        again = (subject.value(subject.x, compact=True) for _ in range(times))
        return all(np.array_equal(y, subject.y) or (agreement.errors(y, subject.y) <= allowed).all() for y in again)
    except survivable():
        return False


def _repeats_nearby(subject: Program) -> bool:
    """A random number may be multiplied by a zero at the point itself, as a random leaky ReLU's slope is."""
    value = or_nan(subject.value, subject.y.size)
    for side in (1, -1) if (subject.x == 0).any() else ():
        x = subject.inputs.round(np.where(subject.x == 0, side, subject.x))
        if not (subject.call.jitters or np.array_equal(value(x), value(x), equal_nan=True)):
            return False
    return True


def _whole(checked: Checked, subject: Program, mode: str, bound: float | None) -> Checked:
    """A verdict stands for the whole function only if each output was held to its own precision, and none left out."""
    result = checked.result
    if result.verdict not in ("pass", "inconclusive"):
        return checked
    for call in scope.finer_outputs(subject) if bound is None else ():
        if (finer := reach(call, mode, subject.execution, bound)).result.verdict == "fail":
            return finer
    if mode != "value" and (why := scope.unaudited(subject)):
        result.conclude(Cause.LEFT_OUT, why)
    return checked


def _derivative(subject: Program, mode: str, bound: float | None) -> Checked:
    call = subject.call
    if not call.inputs or not subject.outputs.slots:
        lacking = "output" if call.inputs else "input"
        return Checked(Result.of(Cause.NOTHING_JUDGED, f"there is no float {lacking} to differentiate"))
    # A derivative is checked by differences of the one below it, so that must be true to the function.
    for lower in modes.below(mode):
        if (checked := _of_one_order(subject, lower, bound)).result.verdict != "pass":
            where = f"in mode {lower}" if modes.below(lower) else "at first order"
            checked.result.reason = f"already {where}, {checked.result.reason}"
            return checked
    return _of_one_order(subject, mode, bound)


def _of_one_order(subject: Program, mode: str, bound: float | None) -> Checked:
    try:
        judgement = judge_derivative(subject, mode, bound)
    except BackwardRaised as raised:
        return Checked(_raised(subject, mode, raised.__cause__))
    result = to_result(judgement)
    result.backward_seconds = judgement.subject.seconds.get("backward")
    return Checked(result, judgement)


def _raised(subject: Program, mode: str, error: BaseException | None) -> Result:
    assert isinstance(error, Exception)
    if isinstance(error, Malformed):
        worst = Entry(error.slot.name, None, np.nan, np.nan)
        return Result.of(Cause.MALFORMED, str(error), worst=worst, diagnosis=Diagnosis())
    if subject.backend.is_unsupported(error, backward=True) and not _is_a_bug(subject, mode, error):
        return Result.of(Cause.UNSUPPORTED, describe(error))
    return Result.of(Cause.BACKWARD_RAISED, backward_raised(describe(error)))


def _is_a_bug(subject: Program, mode: str, error: Exception) -> bool:
    """A framework says the same of a kernel that it lacks and of one that makes no sense, such as `&` on floats.

    It is a bug if hand-written code asked for that kernel, and does so in every dtype.
    """
    frames = traceback.extract_tb(error.__traceback__)
    is_declared = isinstance(error, NotImplementedError) and (frames[-1].line or "").startswith("raise")
    if is_declared or _OF_DERIVATIVES.search(str(error)) or not is_by_hand(error):
        return False
    for precision in (None, "float32", "float64"):
        try:
            how, other = modes.compose(mode, Program.of(subject.call, "eager", precision), np.random.default_rng(0))
            other.product(how.reverse, other.x, np.ones(other.outputs.size if how.reverse else other.x.size))
            return False
        except survivable():
            continue
    return True
