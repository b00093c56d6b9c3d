"""Forward mode at any size, in a fixed number of calls: one directional difference gives a whole product."""

from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import numpy as np

from gradaudit.judge import lines
from gradaudit.judge.differences import Direction
from gradaudit.judge.evidence import Evidence, InputReport, Ruling, hidden_share
from gradaudit.judge.ladder import Array, Estimate
from gradaudit.judge.problem import Problem, one_hot
from gradaudit.judge.rule import rule
from gradaudit.judge.screening import screened
from gradaudit.judge.status import Status, explain, is_among, merged, tally


def gather(problem: Problem) -> Iterator[InputReport]:
    return (_report(problem, block) for block in problem.filled_blocks)


def _report(problem: Problem, block: int) -> InputReport:
    rulings: list[Ruling] = []
    moving, kinks = np.isfinite(problem.x[problem.blocks[block]]), None
    for _ in range(2):
        weights = lines.weights(problem, moving, problem.streams.vectors)
        for values in (weights, abs(weights)):
            ruling = rule(problem, _along(problem, block, values))
            rulings.append(ruling)
            if ruling.failure:
                narrowed = rule(problem, _one_element(problem, ruling.evidence, ruling.failure[1]))
                return InputReport(block, (*rulings, narrowed), tally(ruling.status))
        # Outputs that crossed a kink get another line, which goes round it.
        if kinks is not None or not any(is_among(r.status, (Status.KINK, Status.CONTAMINATED)).any() for r in rulings):
            break
        kinks = moving & ~lines.steady(problem, block)
        if not (kinks.any() and (moving := moving & ~kinks).any()):
            break
    fullest = max(rulings, key=lambda ruling: ruling.known.sum())
    # An output that the second line does not move is not judged by it.
    later = (np.where(r.numerical != 0, r.status, rulings[0].status) for r in rulings[1:])
    status = reduce(merged, later, rulings[0].status)
    hidden, _ = hidden_share(fullest.status, fullest.numerical, fullest.evidence.bar, fullest.evidence.scale[0, 0])
    found = InputReport(block, tuple(rulings), tally(status), lines.has_slope(problem, block, rulings), hidden=hidden)
    return replace(found, only_zeros=not found.judged, kinks=kinks)


def _along(problem: Problem, block: int, values: Array) -> Evidence:
    where, tangent = problem.blocks[block], np.zeros_like(problem.x)
    tangent[where] = values
    tangent = problem.round_vector(tangent)
    theoretical = problem.subject.product(problem.x, tangent)
    value, bar = lines.slopes(problem, Direction(where, tangent[where]), theoretical)
    evidence = screened(problem, block, tangent[None], theoretical[None], Estimate(value[None], bar[None]))
    return replace(evidence, status=explain(evidence.status, ~problem.alive, Status.NOT_FINITE))


def _one_element(problem: Problem, evidence: Evidence, output: int) -> Evidence:
    """The Jacobian's column for the input element that has most to do with a wrong output."""
    block, where, tangent = evidence.block, problem.blocks[evidence.block], evidence.vectors[0]

    def discrepancy(kept: Array) -> float:
        part = np.zeros_like(tangent)
        part[where][kept] = tangent[where][kept]
        numerical = problem.oracle.quick(*problem.line(block, part, output)).value[0]
        return np.nan_to_num(abs(problem.subject.product(problem.x, part)[output] - numerical), nan=np.inf)

    element = lines.bisect(np.flatnonzero(tangent[where]), discrepancy)
    return replace(_along(problem, block, one_hot(where.stop - where.start, element)), is_jacobian=True)
