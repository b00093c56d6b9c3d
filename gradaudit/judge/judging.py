"""The ways into the judge: a problem goes in, and an outcome comes out."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gradaudit.judge import inside
from gradaudit.judge.decide import Doubt, Outcome, decide
from gradaudit.judge.evidence import InputReport
from gradaudit.judge.function import Product
from gradaudit.judge.grid import fixed_grid
from gradaudit.judge.methods import declared, forward_probe, jacobian, reverse_probe
from gradaudit.judge.pooled.bias import with_bias
from gradaudit.judge.pooled.choices import with_kinks
from gradaudit.judge.pooled.sums import with_sums
from gradaudit.judge.problem import Problem
from gradaudit.judge.rule import WrongWitness
from gradaudit.model.causes import Cause


def by_differences(problem: Problem) -> tuple[Problem, Outcome]:
    """The outcome, and the problem as it was judged: in the precision that the function really has."""
    try:
        if not (can_wait := reverse_probe.starts_with_sums(problem) and problem.has_spare_digits):
            inside.insist_on_wide(problem)
        outcome = _by_size(replace(problem, presumes_wide=can_wait))
        # One input alone may be narrowed.
        eps = inside.narrow_inside(problem.oracle, problem.blocks[outcome.failed.block]) if outcome.failed else None
    except inside.Narrower as found:
        eps = found.eps
    if not eps:
        return problem, outcome
    narrowed = inside.restated(problem, eps)
    outcome = _by_size(narrowed)
    if outcome.failed and fixed_grid(problem, outcome.failed.block, eps):
        plain = _by_size(problem)
        return problem, replace(plain, doubts=(Doubt(Cause.STAIRCASE, outcome.failed.block), *plain.doubts))
    return narrowed, outcome


def by_rule(problem: Problem, rule: Product) -> Outcome:
    return decide(problem, declared.gather_by_rule(problem, rule))


def by_reference(problem: Problem, reference: Product) -> Outcome:
    return decide(problem, declared.gather_by_reference(problem, reference))


def _by_size(problem: Problem) -> Outcome:
    method = jacobian if problem.uses_jacobians else reverse_probe if problem.reverse else forward_probe
    try:
        return decide(problem, _pooled(problem, method.gather(problem)))
    except WrongWitness:
        alone = replace(problem, find_witness=lambda *_: None)
        return replace(decide(alone, _pooled(alone, method.gather(alone))), witness_was_wrong=True)


def _pooled(problem: Problem, reports: Iterable[InputReport]) -> Iterator[InputReport]:
    return (with_sums(problem, with_bias(problem, with_kinks(problem, report))) for report in reports)
