"""Comparison with a gradient that the op's author declared: a rule, or a reference's own autodiff."""

from dataclasses import replace

import numpy as np

from gradaudit.numerics import tolerance
from gradaudit.numerics.differences import Estimate
from gradaudit.numerics.problem import Problem, Product, Witness, one_hot
from gradaudit.numerics.table import Outcome, Spot, Table

_SAMPLED_OUTPUTS = 32
_KINKS_EXAMINED = 32


def against_rule(problem: Problem, rule: Product) -> Outcome:
    """`rule` is a reverse-mode product. It holds at kinks too: fixing the value there is what it is for."""
    if problem.reverse:
        return _compare(problem, rule, spare_kinks=False)
    # A forward product needs the rule's rows, one call each.
    rows = np.arange(problem.outputs)
    if not problem.is_small:
        rows = problem.rng.permutation(rows)[:_SAMPLED_OUTPUTS]
    matrix = np.array([rule(problem.x, one_hot(problem.outputs, row)) for row in rows.tolist()]).reshape(
        -1, problem.x.size
    )

    def forward(_: np.ndarray, tangent: np.ndarray) -> np.ndarray:
        product = np.full(problem.outputs, np.nan)
        product[rows] = matrix @ tangent
        return product

    return _compare(problem, forward, spare_kinks=False)


def against_reference(problem: Problem, reference: Product) -> Outcome:
    """Two right implementations may differ at a kink, so entries that jump nearby are left out."""
    return _compare(problem, reference, spare_kinks=True)


def _compare(problem: Problem, truth: Product, spare_kinks: bool) -> Outcome:
    problem = replace(problem, find_witness=lambda: Witness(truth, 0))
    outcome = Outcome("jacobian" if problem.is_small else "probe", 0)
    for block, where in enumerate(problem.blocks):
        if where.start == where.stop:
            continue
        seed_sets = [problem.dense_seeds(block)]
        if problem.is_small:
            seed_sets.insert(0, np.eye(problem.outputs) if problem.reverse else np.eye(problem.x.size)[where])
        for seeds in seed_sets:
            got, want = (problem.products(seeds, p)[:, problem.part(block)] for p in (None, truth))
            exact = Estimate(want, np.zeros(want.shape))
            table = tolerance.tabulate(problem, block, seeds, got, exact, tolerance.scale_of(problem, exact))
            table.is_jacobian = problem.is_small and seeds is seed_sets[0]
            outcome.tables.append(table)
            if seeds is seed_sets[0]:
                counted = table.judged if table.is_jacobian else table.judged[0]
                outcome.entries, outcome.judged = outcome.entries + counted.size, outcome.judged + int(counted.sum())
            if spare_kinks:
                table.judged &= np.isfinite(got)  # the differences have ruled on those
            outcome.failure = outcome.failure or _first_failure(problem, table, spare_kinks)
        if outcome.failure:
            return outcome
        has_slope = bool((table.scale > tolerance.ROUNDINGS * problem.tiny).any())
        outcome.doubt_if_empty(block, has_slope, problem.oracle.y)
    if not outcome.judged:
        outcome.doubts.append(("nothing judged", 0))
    return outcome


def _first_failure(problem: Problem, table: Table, spare_kinks: bool) -> Spot | None:
    attempts = 0
    for row in np.argsort(-table.error.max(1, initial=0)).tolist():
        if table.wrong[row].any():
            tolerance.widen(problem, table, row, move_inputs=spare_kinks)
        while (wrong := table.wrong[row]).any():
            column = int(np.where(wrong, table.error[row], 0).argmax())
            direction, weights = problem.line(table.block, table.seeds[row], column)
            if not spare_kinks or np.isfinite(problem.oracle.careful(direction, weights=weights).bar).all():
                return Spot(table, row, column)
            attempts += 1
            table.judged[:, column] = False
            table.judged[row] &= ~wrong | (attempts < _KINKS_EXAMINED)
    return None
