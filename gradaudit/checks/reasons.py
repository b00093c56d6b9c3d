"""How a verdict came about, as labelled sentences for `replay -v`."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from gradaudit.checks.judgement import Checked, Judgement
from gradaudit.checks.wording import by_status
from gradaudit.numerics.evidence import Spot
from gradaudit.numerics.ruling import tolerance
from gradaudit.numerics.status import Status, is_judged, tally

Line = tuple[str, str]


def reasons(checked: Checked) -> list[Line]:
    if checked.judgement:
        tried = [("tried", ", ".join(checked.situations))] if checked.situations else []
        return [*_of_derivative(checked.judgement), *tried]
    if values := checked.values:
        decided = [(name, values.status[where]) for name, where in values.decided.items()]
        return [("entries", by_status(tally(values.status))), *_deciders(decided)]
    return []


def _of_derivative(judgement: Judgement) -> Iterator[Line]:
    outcome = judgement.outcome
    yield "entries", by_status(outcome.counts)
    decided = [
        (name, ruling.status[ruling.decider == position])
        for ruling in outcome.rulings()
        for position, name in enumerate(ruling.deciders)
        if name
    ]
    yield from _deciders(decided)
    for account in outcome.accounts:
        name = judgement.subject.inputs.slots[account.block].name
        yield from (("pooled", f"{p.kind} of {name}: {p.error:.2%}, allowed {p.allowed:.2%}") for p in account.pooled)
    if outcome.failure:
        yield "failure", _of_failure(judgement, outcome.failure)
    for name, why in judgement.refused.items():
        yield "refused", f"{name}: {why}"
    if outcome.witness_was_wrong:
        yield "refused", "the more precise autodiff: differences showed it to be wrong where the op is right"


def _deciders(decided: list[tuple[str, np.ndarray]]) -> Iterator[Line]:
    """From each allowance or excuse, with the statuses of the entries that it had the last word on."""
    allowed: Counter[str] = Counter()
    excused: dict[str, Counter[Status]] = {}
    for name, status in decided:
        allowed[name] += int(np.count_nonzero(status == Status.RIGHT))
        excused.setdefault(name, Counter()).update(tally(status[~is_judged(status)]))
    lines = [("allowed", f"{name}: {n:,} beyond the first tolerance") for name, n in allowed.items() if n]
    lines += [("excused", f"{name}: {by_status(counts)}") for name, counts in excused.items() if counts]
    yield from lines or [("allowed", "no allowance or excuse decided an entry")]


def _of_failure(judgement: Judgement, spot: Spot) -> str:
    name = spot.ruling.deciders[spot.ruling.decider[spot.at]]
    if spot.error <= tolerance.first(judgement.problem, spot.evidence)[spot.at]:
        return "it is small beside the largest entry, but large beside its own size, and stays so at other points"
    if judgement.problem.bound is not None:
        limit = "it is outside the tolerance that was given"
    else:
        limit = f"the widest allowance, {name}, falls short" if name else "no allowance adds to the first tolerance"
    is_declared = spot.evidence.source in ("rule", "reference")
    return limit if is_declared else f"{limit}; careful differences confirm it, and no excuse applies"
