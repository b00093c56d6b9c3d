"""What a judgement says of each input alone: its verdict, its accuracy, and any warning."""

from collections.abc import Iterator

from gradaudit.checks.judgement import Judgement
from gradaudit.judge import accuracy
from gradaudit.judge.evidence import InputReport, Pooled, Spot
from gradaudit.judge.status import Status
from gradaudit.model.causes import Cause
from gradaudit.model.result import Gradient, Notice


def by_name(judgement: Judgement) -> dict[str, Gradient]:
    slots = judgement.subject.inputs.slots
    return {slots[report.block].name: _gradient(judgement, report) for report in judgement.outcome.reports}


def cause_of(fault: Spot | Pooled) -> Cause:
    if isinstance(fault, Pooled):
        return Cause.SLOPE_AT_KINK if fault.kind == "ties" else Cause.WRONG_GRADIENT
    if fault.ruling.at_kink:
        return Cause.NAN_AT_KINK
    return Cause.SLOPE_AT_KINK if fault.evidence.source == "sides" else Cause.WRONG_GRADIENT


def lost_digits(judgement: Judgement, report: InputReport) -> str | None:
    if report.fault or not (error := accuracy.lost_digits(judgement.problem, report)):
        return None
    name = judgement.subject.inputs.slots[report.block].name
    return (
        f"the largest entries of the gradient of {name} are off by {error:.0%}. Rounding explains that, "
        "but they have no correct digit: look for a subtraction of nearly equal rounded numbers"
    )


def notices(judgement: Judgement) -> Iterator[Notice]:
    """What would have ended a pass, had it not been allowed; and how far quantisers take a gradient."""
    if judgement.passed and (distances := list(_distances(judgement))):
        formats = " and ".join(judgement.quantisers).replace("integer", "integers") or "float8"
        distance, name = max(distances)
        said = f"the gradient was judged against the function without its rounding to {formats}"
        yield Notice("quantised", f"{said}, and that of {name} is {distance:.1%} from it")
    for report in judgement.outcome.reports:
        name = judgement.subject.inputs.slots[report.block].name
        if Cause.LOST_DIGITS in judgement.problem.allowed and (text := lost_digits(judgement, report)):
            yield Notice(Cause.LOST_DIGITS.value, text)
        if report.counts[Status.NAN_AT_KINK]:
            yield Notice(Cause.NAN_AT_KINK.value, f"the gradient of {name} is NaN or infinite at a kink")
        if report.accepted:
            yield Notice(Cause.SLOPE_AT_KINK.value, f"at a kink, the gradient of {name} fits neither side")


def _distances(judgement: Judgement) -> Iterator[tuple[float, str]]:
    for report in judgement.outcome.reports:
        name = judgement.subject.inputs.slots[report.block].name
        yield from ((found.error, name) for found in report.pooled if found.kind == "rounding")


def _gradient(judgement: Judgement, report: InputReport) -> Gradient:
    errors, doubts = judgement.baseline.get(report.block), judgement.outcome.doubts
    cause = next((doubt.cause for doubt in doubts if doubt.block == report.block), Cause.VERIFIED)
    if report.fault or (errors and errors.is_lost):
        cause = judgement.caveat.cause if judgement.caveat else Cause.WRONG_GRADIENT
    elif report.only_zeros:
        cause = Cause.ONLY_ZEROS
    return Gradient.of(
        cause,
        errors.ours if errors and not report.fault else accuracy.relative_error(judgement.problem, report),
        accuracy.resolution(report),
        {status.name.lower().replace("_", "-"): count for status, count in sorted(report.counts.items())},
        errors.theirs if errors else None,
    )
