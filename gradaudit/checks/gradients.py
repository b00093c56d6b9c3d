"""What a judgement says of each input alone: its verdict, its accuracy, and any warning."""

from collections.abc import Iterator

from gradaudit.checks.judgement import Judgement
from gradaudit.judge import accuracy
from gradaudit.judge.evidence import Account, Pooled, Spot
from gradaudit.judge.status import Status
from gradaudit.model.causes import Cause
from gradaudit.model.result import Gradient, Notice


def by_name(judgement: Judgement) -> dict[str, Gradient]:
    slots = judgement.subject.inputs.slots
    return {slots[account.block].name: _gradient(judgement, account) for account in judgement.outcome.accounts}


def cause_of(fault: Spot | Pooled) -> Cause:
    if isinstance(fault, Pooled):
        return Cause.SLOPE_AT_KINK if fault.kind == "ties" else Cause.WRONG_GRADIENT
    if fault.ruling.at_kink:
        return Cause.NAN_AT_KINK
    return Cause.SLOPE_AT_KINK if fault.evidence.source == "sides" else Cause.WRONG_GRADIENT


def lost_digits(judgement: Judgement, account: Account) -> str | None:
    if account.fault or not (error := accuracy.lost_digits(judgement.problem, account)):
        return None
    name = judgement.subject.inputs.slots[account.block].name
    return (
        f"the largest entries of the gradient of {name} are off by {error:.0%}. Rounding explains that, "
        "but they have no correct digit: look for a subtraction of nearly equal rounded numbers"
    )


def notices(judgement: Judgement) -> Iterator[Notice]:
    """What would have ended a pass, had it not been allowed."""
    for account in judgement.outcome.accounts:
        name = judgement.subject.inputs.slots[account.block].name
        if Cause.LOST_DIGITS in judgement.problem.allowed and (text := lost_digits(judgement, account)):
            yield Notice(Cause.LOST_DIGITS.value, text)
        if account.counts[Status.NAN_AT_KINK]:
            yield Notice(Cause.NAN_AT_KINK.value, f"the gradient of {name} is NaN or infinite at a kink")
        if account.accepted:
            yield Notice(Cause.SLOPE_AT_KINK.value, f"at a kink, the gradient of {name} fits neither side")


def _gradient(judgement: Judgement, account: Account) -> Gradient:
    rivalry, doubts = judgement.rivalry.get(account.block), judgement.outcome.doubts
    cause = next((doubt.cause for doubt in doubts if doubt.block == account.block), Cause.VERIFIED)
    if account.fault or (rivalry and rivalry.is_lost):
        cause = judgement.caveat.cause if judgement.caveat else Cause.WRONG_GRADIENT
    elif account.only_zeros:
        cause = Cause.ONLY_ZEROS
    return Gradient.of(
        cause,
        rivalry.ours if rivalry and not account.fault else accuracy.relative_error(judgement.problem, account),
        accuracy.resolution(account),
        {status.name.lower().replace("_", "-"): count for status, count in sorted(account.counts.items())},
        rivalry.theirs if rivalry else None,
    )
