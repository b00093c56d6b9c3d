"""The ways into the numerics: a problem goes in, and an outcome comes out."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from gradaudit.numerics import inside, switches
from gradaudit.numerics.evidence import Account
from gradaudit.numerics.methods import declared, forward_probe, jacobian, reverse_probe
from gradaudit.numerics.pooled.bias import with_bias
from gradaudit.numerics.pooled.sums import with_sums
from gradaudit.numerics.problem import Problem, Product
from gradaudit.numerics.ruling.decide import Doubt, Doubted, Outcome, decide
from gradaudit.numerics.ruling.rule import WrongWitness


def by_differences(problem: Problem) -> tuple[Problem, Outcome]:
    """The outcome, and the problem as it was judged: in the precision that the function really has."""
    if not (eps := inside.narrow_inside(problem.oracle)):
        outcome = _by_size(problem)
        # One input alone may be narrowed.
        eps = inside.narrow_inside(problem.oracle, problem.blocks[outcome.failed.block]) if outcome.failed else None
        if not eps:
            return problem, outcome
    narrowed = inside.restated(problem, eps)
    outcome = _by_size(narrowed)
    if outcome.failed and inside.fixed_grid(problem, outcome.failed.block):
        plain = _by_size(problem)
        return problem, replace(plain, doubts=(*plain.doubts, Doubted(Doubt.STAIRCASE, outcome.failed.block)))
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
        alone = replace(problem, find_witness=lambda: None)
        return replace(decide(alone, _pooled(alone, method.gather(alone))), witness_was_wrong=True)


def _pooled(problem: Problem, accounts: Iterable[Account]) -> Iterator[Account]:
    for account in accounts:
        held = switches.held_switches(problem, account.block)
        yield with_bias(held, with_sums(held, account))
