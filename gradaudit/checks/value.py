"""The forward result against the op's reference."""

from collections import Counter

from gradaudit.checks.judgement import Checked
from gradaudit.checks.subject.program import Program, or_nan
from gradaudit.checks.subject.reference import Reference, bind_reference
from gradaudit.checks.wording import left_out
from gradaudit.judge.agreement import Kernel, Truth, rule_values
from gradaudit.judge.decide import doubt_about_values
from gradaudit.judge.evidence import Ruling, Spot
from gradaudit.judge.status import Status, tally
from gradaudit.model import dtypes
from gradaudit.model.causes import Cause
from gradaudit.model.result import Entry, Result

_DOUBTS = {
    Cause.NOTHING_JUDGED: "no finite value could be judged",
    Cause.TOO_LOOSE: "the tolerance would also accept an output of zeros",
}


def judge_values(subject: Program, bound: float | None) -> Checked:
    reference = bind_reference(subject.call, subject, keep_integers=True)
    result = Result.of(Cause.VERIFIED, oracle="reference", method="values", entries=subject.y.size)
    if (shapes := subject.outputs.shapes) != reference.shapes:
        result.conclude(Cause.WRONG_VALUE, f"the output has shapes {shapes}, and the reference {reference.shapes}")
        return Checked(result)

    rulings = _rulings(subject, reference, bound)
    counts = sum((tally(ruling.status) for ruling in rulings), Counter[Status]())
    result.judged = counts[Status.RIGHT] + counts[Status.WRONG]
    failures = {output: Spot(ruling, *ruling.failure) for output, ruling in enumerate(rulings) if ruling.failure}
    spots = failures or {i: Spot(ruling, *ruling.worst[1]) for i, ruling in enumerate(rulings) if ruling.known.any()}
    if spots:
        output, spot = max(spots.items(), key=lambda item: item[1].error)
        slot, compared = subject.outputs.slots[output], (spot.evidence.theoretical, spot.ruling.numerical)
        index, part = slot.locate(spot.column)
        result.worst = Entry(slot.name, index, float(compared[0][spot.at]), float(compared[1][spot.at]), part=part)
        result.max_error, result.tolerance = spot.error, float(spot.ruling.tolerance[spot.at])
    if failures and result.worst:
        got, want = result.worst.formatted_values()
        result.conclude(Cause.WRONG_VALUE, f"{result.worst.location} is {got}, and the reference gives {want}")
    else:
        cause = doubt_about_values(rulings) or Cause.VERIFIED
        result.conclude(cause, "; ".join(filter(None, [_DOUBTS.get(cause), left_out(counts)])))
    return Checked(result, values=tuple(rulings))


def _rulings(subject: Program, reference: Reference, bound: float | None) -> list[Ruling]:
    """One for each output. Integers are not rounded, so they have to be exact, unless they sit beside a jump."""
    want = reference.value(subject.x)
    truth = Truth(or_nan(reference.value, want.size), subject.x, want, max(subject.limits.eps, reference.eps))
    kernel = Kernel(or_nan(subject.value, want.size), subject.y, subject.inputs.round, subject.limits)
    outputs = zip(subject.outputs.slots, subject.outputs.blocks, strict=True)
    return [rule_values(kernel, truth, where, dtypes.is_inexact(slot.dtype), bound) for slot, where in outputs]
