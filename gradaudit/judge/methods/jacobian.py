"""Small cases: every entry of both Jacobians, then dense vectors against the numerical one.

Matrices here have a row for each output, whichever the mode. Evidence has a row for each vector.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gradaudit.judge import tolerance
from gradaudit.judge.evidence import Evidence, InputReport, hidden_share
from gradaudit.judge.ladder import MARGIN, Array, Estimate
from gradaudit.judge.methods import columns
from gradaudit.judge.problem import Problem
from gradaudit.judge.rule import glance, rule
from gradaudit.judge.screening import screen, screened
from gradaudit.judge.status import Status, explain, is_compared, is_judged, leave_out, tally
from gradaudit.support.arrays import largest

_CLEARLY_NONZERO = 4 * MARGIN  # error bars; several times what a comparison allows


def gather(problem: Problem) -> Iterator[InputReport]:
    units = np.eye(problem.outputs if problem.reverse else problem.x.size)
    theoretical = _turned(problem, problem.products(units, dtype=float))
    if not units.size:
        problem.subject.product(problem.x, np.zeros(0))  # even an empty gradient must have the right shape
    # The user's own bound may be finer than the cheapest differences are.
    may_save = problem.bound is None or problem.eps > problem.oracle.eps
    truths = [
        columns.numerical(problem.oracle, where, theoretical[:, where], problem.eps, may_save)
        for where in problem.blocks
    ]
    scales = [tolerance.scale_of(problem, truth) for truth in truths]
    own = np.hstack([screen(problem, block, truth, scales[block]) for block, truth in enumerate(truths)])
    status = explain(own, ~problem.alive[:, None], Status.NOT_FINITE)

    for block in problem.filled_blocks:
        where = problem.blocks[block]
        vectors = units if problem.reverse else units[where]
        got, want, bar, fit = (_turned(problem, m) for m in (theoretical[:, where], *truths[block], status[:, where]))
        scale = np.broadcast_to(scales[block], (len(vectors), 1))
        evidence = Evidence(block, vectors, got, want, bar, fit, scale, steepest=float(scales[block]), is_jacobian=True)
        yield _report(problem, evidence)


def _turned(problem: Problem, matrix: Array) -> Array:
    """Between a row for each output and a row for each one-hot vector."""
    return matrix if problem.reverse else matrix.T


def _report(problem: Problem, evidence: Evidence) -> InputReport:
    entries = rule(replace(problem, rtol=0) if problem.entry_rtol else problem, evidence)
    status, got, want, bar = (_turned(problem, m) for m in (entries.status, *entries.compared[:2], evidence.bar))
    # An output that is a huge constant, such as a masked logit, has wide bars and nothing to hide.
    is_constant = (status == Status.NOISY) & ((want == 0) & (got == 0)).all(1, keepdims=True)
    usable = np.where(is_constant, np.uint8(Status.RIGHT), status)
    truth = Estimate(*(_turned(problem, np.where(is_constant, 0, matrix)) for matrix in (want, bar)))
    dense = _dense(problem, evidence.block, truth, _turned(problem, usable))
    sums = glance(problem, dense) if entries.failure else rule(problem, dense)

    nonzero = abs(entries.numerical) > np.maximum(_CLEARLY_NONZERO * evidence.bar, tolerance.underflow(problem))
    has_slope = bool((nonzero & is_compared(evidence.status)).any()) or problem.hides_slope(evidence.block)
    # An element with all its entries judged shows that they are zero, if it has any.
    whole_element = is_judged(status[problem.alive]).all(0).any() and problem.alive.any()
    only_zeros = not ((is_judged(entries.status) & nonzero).any() or whole_element)
    hidden, is_unseen = hidden_share(usable, want, bar, evidence.steepest)
    found = InputReport(evidence.block, (entries, sums), tally(status), has_slope, only_zeros)
    return replace(found, hidden=hidden, faint=is_unseen.max(0, initial=False), kinks=(status == Status.KINK).any(0))


def _dense(problem: Problem, block: int, truth: Estimate, status: Array) -> Evidence:
    """One-hot vectors cannot see a backward pass that drops the cotangent's sign or sums badly. These can."""
    vectors, known = problem.tested_vectors(block), is_compared(status)
    weights = vectors if problem.reverse else vectors[:, problem.blocks[block]]
    if not problem.reverse:
        weights[:, ~known[:, problem.alive].all(1) & known.all(1).any()] = 0
    value, bar = (np.where(known, matrix, 0) for matrix in truth)
    lengths = largest(weights, 1)
    sums = Estimate(weights @ value, abs(weights) @ (bar * (value != 0)) + lengths * bar.max(0, initial=0))
    # The terms of a sum leave their rounding errors, even if they cancel.
    terms = tolerance.scale_of(problem, Estimate(value, bar))
    scale = np.maximum(tolerance.scale_of(problem, sums, 1), lengths * terms)
    theoretical = problem.products(vectors)[:, problem.part(block)]
    evidence = screened(problem, block, vectors, theoretical, sums, scale, steepest=float(terms))
    # A sum cannot be judged if one of its terms was not.
    spoilt = ((weights != 0).astype(float) @ ~known != 0) | (~np.isfinite(theoretical) & ~known.all(0))
    return replace(evidence, status=leave_out(evidence.status, spoilt, Status.NOT_SAMPLED))
