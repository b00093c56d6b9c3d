"""Comparison with a gradient that the op's author declared: a rule, or a reference's own autodiff."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gradaudit.judge import tolerance
from gradaudit.judge.evidence import Evidence, InputReport, Source
from gradaudit.judge.function import Product
from gradaudit.judge.ladder import Array, Estimate
from gradaudit.judge.pooled.bias import with_bias
from gradaudit.judge.problem import Problem, one_hot
from gradaudit.judge.rule import glance, rule
from gradaudit.judge.screening import screened
from gradaudit.judge.status import Status, explain, leave_out, tally

_SAMPLED_OUTPUTS = 32  # in a large forward-mode case, where each costs a call of the rule


def gather_by_rule(problem: Problem, backward: Product) -> Iterator[InputReport]:
    """The rule is a reverse-mode product, whichever mode is judged."""
    if problem.reverse:
        return _gather(problem, backward, "rule")
    rows = np.arange(problem.outputs)
    if not problem.uses_jacobians:
        rows = problem.streams.named("outputs").permutation(rows)[:_SAMPLED_OUTPUTS]
    gradients = [backward(problem.x, one_hot(problem.outputs, row)) for row in rows.tolist()]
    matrix = np.array(gradients).reshape(-1, problem.x.size)

    def forward(_: Array, tangent: Array) -> Array:
        product = np.full(problem.outputs, np.nan)
        product[rows] = matrix @ tangent
        return product

    return _gather(problem, forward, "rule", ~np.isin(np.arange(problem.outputs), rows))


def gather_by_reference(problem: Problem, reference: Product) -> Iterator[InputReport]:
    return _gather(problem, reference, "reference")


def _gather(
    problem: Problem, product: Product, source: Source, unsampled: Array | bool = False
) -> Iterator[InputReport]:
    truth = problem.subject.with_product(product, 0)
    problem = replace(problem, find_witness=lambda *_: truth)

    def compared(block: int, vectors: Array, is_jacobian: bool) -> Evidence:
        got, want = (problem.products(vectors, each)[:, problem.part(block)] for each in (None, truth))
        exact = Estimate(want, np.zeros(1))
        scale = tolerance.scale_of(problem, exact)
        evidence = screened(problem, block, vectors, got, exact, scale, source=source)
        status = explain(evidence.status, np.asarray(unsampled), Status.NOT_SAMPLED)
        if source == "reference":  # the differences have ruled on these, and found no fault
            status = leave_out(status, ~np.isfinite(got), Status.CONTAMINATED)
        return replace(evidence, status=status, is_jacobian=is_jacobian)

    for block in problem.filled_blocks:
        rulings = []
        if problem.uses_jacobians:
            units = np.eye(problem.outputs) if problem.reverse else np.eye(problem.x.size)[problem.blocks[block]]
            rulings.append(rule(problem, compared(block, units, True)))
        dense = compared(block, problem.tested_vectors(block), False)
        rulings.append((glance if rulings and rulings[0].failure else rule)(problem, dense))
        counted = rulings[0].status if problem.uses_jacobians else rulings[0].status.min(0)
        has_slope = bool((dense.scale > tolerance.underflow(problem)).any())
        report = InputReport(block, tuple(rulings), tally(counted), has_slope)
        yield with_bias(problem, replace(report, only_zeros=not report.judged))
