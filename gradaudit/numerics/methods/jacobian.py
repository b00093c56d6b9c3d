"""Small cases: every entry of both Jacobians, then dense vectors against the numerical one.

Matrices here have a row for each output, whichever the mode. Evidence has a row for each vector.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gradaudit.numerics.evidence import Account, Evidence
from gradaudit.numerics.ladder import MARGIN, Array, Estimate
from gradaudit.numerics.methods import columns
from gradaudit.numerics.problem import Problem
from gradaudit.numerics.ruling import exclusions, tolerance
from gradaudit.numerics.ruling.rule import glance, rule
from gradaudit.numerics.status import Status, explain, is_judged, leave_out, tally

_CLEARLY_NONZERO = 4 * MARGIN  # error bars; several times what a comparison allows


def gather(problem: Problem) -> Iterator[Account]:
    units = np.eye(problem.outputs if problem.reverse else problem.x.size)
    theoretical = _turned(problem, problem.products(units, dtype=float))
    if not units.size:
        problem.subject(problem.x, np.zeros(0))  # even an empty gradient must have the right shape
    # The user's own bound may be finer than the cheapest differences are.
    may_save = problem.bound is None or problem.eps > problem.oracle.eps
    truths = [
        columns.numerical(problem.oracle, where, theoretical[:, where], problem.eps, may_save)
        for where in problem.blocks
    ]
    scales = [tolerance.scale_of(problem, truth) for truth in truths]
    own = np.hstack([exclusions.screen(problem, block, truth, scales[block]) for block, truth in enumerate(truths)])
    own = explain(own, ~problem.alive[:, None], Status.NOT_FINITE)
    shared = shared_element(problem, own, np.hstack([truth.value for truth in truths]))
    status = leave_out(shared, spread_nan(problem, own, theoretical), Status.CONTAMINATED)

    for block in problem.filled_blocks:
        where = problem.blocks[block]
        vectors = units if problem.reverse else units[where]
        got, want, bar, fit = (_turned(problem, m) for m in (theoretical[:, where], *truths[block], status[:, where]))
        scale = np.broadcast_to(scales[block], (len(vectors), 1))
        evidence = Evidence(block, vectors, got, want, bar, fit, scale, steepest=float(scales[block]), is_jacobian=True)
        yield _account(problem, evidence)


def shared_element(problem: Problem, status: Array, numerical: Array) -> Array:
    """An input element that sits on a kink of any output has only conventions for a gradient, in all its entries."""
    # A huge output hides any step in its rounding, also in an input that has nothing to do with it.
    spoils = problem.alive[:, None] & ((status != Status.NOISY) | (numerical != 0))
    if problem.oracle.is_half:
        # Its noise alone puts some bars past the limit, and that says nothing of the element's other entries.
        spoils = spoils & (status == Status.KINK)
    worst = np.where(spoils, status, np.uint8(Status.RIGHT)).max(0, initial=Status.RIGHT)
    return leave_out(status, ~is_judged(worst), worst)


def spread_nan(problem: Problem, status: Array, theoretical: Array) -> Array:
    """Zero times an infinite slope is NaN, which spreads along a column in reverse mode and a row in forward mode."""
    return ~np.isfinite(theoretical) & ~is_judged(status).all(0 if problem.reverse else 1, keepdims=True)


def unjudged_term(vectors: Array, status: Array, theoretical: Array) -> Array:
    """A dense product is a sum of entries, and cannot be judged if one of them was not."""
    unjudged = ~is_judged(status)
    return ((vectors != 0).astype(float) @ unjudged != 0) | (~np.isfinite(theoretical) & unjudged.any(0))


def cancelling_terms(sums: Array, terms: Array) -> Array:
    """The scale of a dense product is at least that of its terms, which leave their rounding errors if they cancel."""
    return np.maximum(sums, terms)


def _turned(problem: Problem, matrix: Array) -> Array:
    """Between a row for each output and a row for each one-hot vector."""
    return matrix if problem.reverse else matrix.T


def _account(problem: Problem, evidence: Evidence) -> Account:
    entries = rule(problem, evidence)
    dense = _dense(problem, evidence.block, Estimate(entries.numerical, evidence.bar), entries.status)
    sums = glance(problem, dense) if entries.failure else rule(problem, dense, [entries])

    nonzero = abs(entries.numerical) > np.maximum(_CLEARLY_NONZERO * evidence.bar, tolerance.underflow(problem))
    has_slope = bool((nonzero & is_judged(evidence.status)).any()) or problem.hides_slope(evidence.block)
    # An element with all its entries judged shows that they are zero, if there is a finite output or none at all.
    alive = problem.alive
    whole_element = _turned(problem, entries.judged)[alive].all(0).any() and alive.any() == bool(alive.size)
    only_zeros = not ((entries.judged & nonzero).any() or whole_element)
    return Account(evidence.block, (entries, sums), tally(entries.status), has_slope, only_zeros)


def _dense(problem: Problem, block: int, truth: Estimate, status: Array) -> Evidence:
    """One-hot vectors cannot see a backward pass that drops the cotangent's sign or sums badly. These can."""
    vectors, judged = problem.tested_vectors(block), is_judged(status)
    weights = vectors if problem.reverse else vectors[:, problem.blocks[block]]
    if not problem.reverse:
        weights[:, ~judged.any(1)] = 0
    value, bar = (np.where(judged, matrix, 0) for matrix in truth)
    lengths = tolerance.largest(weights, 1)
    sums = Estimate(weights @ value, abs(weights) @ (bar * (value != 0)) + lengths * bar.max(0, initial=0))
    terms = tolerance.scale_of(problem, Estimate(value, bar))
    scale = cancelling_terms(tolerance.scale_of(problem, sums, 1), lengths * terms)
    theoretical = problem.products(vectors)[:, problem.part(block)]
    evidence = exclusions.screened(problem, block, vectors, theoretical, sums, scale, steepest=float(terms))
    spoilt = unjudged_term(weights, status, theoretical)
    return replace(evidence, status=leave_out(evidence.status, spoilt, status.max(0, initial=Status.RIGHT)))
