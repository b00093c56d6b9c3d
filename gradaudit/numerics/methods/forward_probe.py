"""Forward mode at any size, in a fixed number of calls: one directional difference gives a whole product."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gradaudit.numerics.differences import Direction
from gradaudit.numerics.evidence import Account, Evidence, Ruling
from gradaudit.numerics.ladder import Array, Estimate
from gradaudit.numerics.methods import lines
from gradaudit.numerics.problem import Problem, one_hot
from gradaudit.numerics.ruling import exclusions
from gradaudit.numerics.ruling.rule import rule
from gradaudit.numerics.status import Status, explain, tally


def gather(problem: Problem) -> Iterator[Account]:
    return (_account(problem, block) for block in problem.filled_blocks)


def _account(problem: Problem, block: int) -> Account:
    rulings: list[Ruling] = []
    for weights in lines.weightings(problem, block, problem.streams.vectors):
        for values in (weights, abs(weights)):
            ruling = rule(problem, _along(problem, block, values), rulings)
            rulings.append(ruling)
            if ruling.failure:
                narrowed = rule(problem, _one_element(problem, ruling.evidence, ruling.failure[1]), rulings)
                return Account(block, (*rulings, narrowed), tally(ruling.status))
        fullest = max(rulings, key=lambda ruling: ruling.judged.sum())
        if fullest.judged.sum() >= lines.ENOUGH * problem.outputs:
            break
    has_slope = lines.has_slope(problem, block, rulings)
    return Account(block, tuple(rulings), tally(fullest.status), has_slope, only_zeros=not fullest.judged.any())


def _along(problem: Problem, block: int, values: Array) -> Evidence:
    where, tangent = problem.blocks[block], np.zeros(problem.x.size)
    tangent[where] = values
    tangent = problem.round_vector(tangent)
    theoretical = problem.subject(problem.x, tangent)
    value, bar = lines.slopes(problem, Direction(where, tangent[where]), theoretical)
    evidence = exclusions.screened(problem, block, tangent[None], theoretical[None], Estimate(value[None], bar[None]))
    return replace(evidence, status=explain(evidence.status, ~problem.alive, Status.NOT_FINITE))


def _one_element(problem: Problem, evidence: Evidence, output: int) -> Evidence:
    """The Jacobian's column for the input element that has most to do with a wrong output."""
    block, where, tangent = evidence.block, problem.blocks[evidence.block], evidence.vectors[0]

    def discrepancy(kept: Array) -> float:
        part = np.zeros_like(tangent)
        part[where][kept] = tangent[where][kept]
        numerical = problem.oracle.quick(*problem.line(block, part, output)).value[0]
        return np.nan_to_num(abs(problem.subject(problem.x, part)[output] - numerical), nan=np.inf)

    element = lines.bisect(np.flatnonzero(tangent[where]), discrepancy)
    return replace(_along(problem, block, one_hot(where.stop - where.start, element)), is_jacobian=True)
