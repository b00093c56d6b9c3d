"""How a verdict came about, as labelled sentences for `replay -v`."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator

from gradaudit.checks.judgement import Checked, Judgement
from gradaudit.checks.wording import by_status
from gradaudit.judge import tolerance
from gradaudit.judge.evidence import Ruling, Spot
from gradaudit.judge.status import Status, tally

Line = tuple[str, str]


def reasons(checked: Checked) -> list[Line]:
    if checked.judgement:
        tried = [("tried", ", ".join(checked.situations))] if checked.situations else []
        return [*_of_derivative(checked.judgement), *tried]
    if checked.values:
        counts = sum((tally(ruling.status) for ruling in checked.values), Counter[Status]())
        return [("entries", by_status(counts)), *_deciders(checked.values)]
    return []


def _of_derivative(judgement: Judgement) -> Iterator[Line]:
    outcome = judgement.outcome
    yield "entries", by_status(outcome.counts)
    yield from _deciders(outcome.rulings())
    for report in outcome.reports:
        name = judgement.subject.inputs.slots[report.block].name
        yield from (("pooled", f"{p.kind} of {name}: {p.error:.2%}, allowed {p.allowed:.2%}") for p in report.pooled)
    if outcome.failure:
        yield "failure", _of_failure(judgement, outcome.failure)
    for name, why in judgement.refused.items():
        yield "refused", f"{name}: {why}"
    if outcome.witness_was_wrong:
        yield "refused", "the more precise autodiff: differences showed it to be wrong where the op is right"


def _deciders(rulings: Iterable[Ruling]) -> Iterator[Line]:
    """For each principle, the entries that it had the last word on."""
    decided: dict[str, Counter[Status]] = {}
    for ruling in rulings:
        for name, counts in ruling.decided().items():
            decided.setdefault(name, Counter()).update(counts)
    lines = []
    for name, counts in decided.items():
        if allowed := counts[Status.RIGHT] + counts[Status.FAINT]:
            lines.append(("allowed", f"{name}: {allowed:,} beyond the tolerance"))
        if excused := Counter({status: count for status, count in counts.items() if status > Status.FAINT}):
            lines.append(("excused", f"{name}: {by_status(excused)}"))
    yield from lines or [("allowed", "no principle decided an entry")]


def _of_failure(judgement: Judgement, spot: Spot) -> str:
    name = spot.ruling.deciders[spot.ruling.decider[spot.at]]
    if not math.isfinite(spot.error):
        return "it is not finite, and no infinite slope, overflow or output that is not finite leads to it"
    if spot.error <= tolerance.by_largest(judgement.problem, spot.evidence)[spot.at]:
        return "it is small beside the largest entry, but large beside its own size, and stays so at other points"
    if judgement.problem.bound is not None:
        limit = "it is outside the tolerance that was given"
    else:
        limit = f"the widest allowance, by {name}, falls short" if name else "no principle adds to the tolerance"
    is_declared = spot.evidence.source in ("rule", "reference")
    return limit if is_declared else f"{limit}; careful differences confirm it, and no principle excuses it"
