"""The forward result against the op's reference."""

import numpy as np

from gradaudit.checks.judgement import Checked
from gradaudit.checks.subject.program import Program, or_nan
from gradaudit.checks.subject.reference import bind_reference
from gradaudit.checks.wording import left_out
from gradaudit.model import dtypes
from gradaudit.model.result import Entry, Result
from gradaudit.numerics.agreement import Truth, rule_values
from gradaudit.numerics.ruling.decide import Doubt, doubt_about_values
from gradaudit.numerics.status import Status, is_judged, tally

_DOUBTS = {
    Doubt.NOTHING_JUDGED: "no finite value could be judged",
    Doubt.TOO_LOOSE: "the tolerance would also accept an output of zeros",
}


def judge_values(subject: Program, bound: float | None) -> Checked:
    reference = bind_reference(subject.call, subject, keep_integers=True)
    result = Result(verdict="pass", oracle="reference", method="values", entries=subject.y.size)
    outputs, got, (eps, tiny, huge) = subject.outputs, subject.y, subject.limits
    if (shapes := outputs.shapes) != reference.shapes:
        result.verdict, result.reason = "fail", f"the output has shapes {shapes}, and the reference {reference.shapes}"
        return Checked(result)

    def errors(x: np.ndarray) -> np.ndarray:
        x = subject.inputs.round(x)
        return subject.value(x) - reference.value(x)

    want = reference.value(subject.x)
    truth = Truth(
        or_nan(reference.value, want.size), subject.x, want, max(eps, reference.eps), or_nan(errors, want.size)
    )
    parts = [(block, dtypes.is_inexact(slot.dtype)) for slot, block in zip(outputs.slots, outputs.blocks, strict=True)]
    ruling = rule_values(got, truth, parts, tiny, huge, bound)
    judged, wrong = is_judged(ruling.status), ruling.status == Status.WRONG
    doubt = None if wrong.any() else doubt_about_values(ruling)
    result.judged = int(judged.sum())
    if doubt != Doubt.NOTHING_JUDGED:
        worst = int(np.where(wrong if wrong.any() else judged, ruling.error, -1).argmax())
        slot, index, part = outputs.locate(worst)
        result.worst = Entry(slot.name, index, float(got[worst]), float(want[worst]), part=part)
        result.max_error, result.tolerance = float(ruling.error[worst]), float(ruling.tolerance[worst])
    if wrong.any() and result.worst:
        values = result.worst.formatted_values()
        result.verdict, result.reason = (
            "fail",
            "{} is {}, and the reference gives {}".format(result.worst.location, *values),
        )
    else:
        result.verdict = "inconclusive" if doubt else "pass"
        result.reason = "; ".join(filter(None, [_DOUBTS[doubt] if doubt else "", left_out(tally(ruling.status))]))
    return Checked(result, values=ruling)
