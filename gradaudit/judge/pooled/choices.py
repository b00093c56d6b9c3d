"""A kink permits a choice, but not every choice.

A slope there lies between those on its two sides. And tied inputs that move together are smooth again, so their
slopes add up to that of the whole.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gradaudit.judge import lines
from gradaudit.judge.awkward import gradients_beside
from gradaudit.judge.differences import Direction
from gradaudit.judge.evidence import Evidence, InputReport, Pooled, Sample, Spot
from gradaudit.judge.ladder import MARGIN, Array, Estimate
from gradaudit.judge.problem import Problem, one_hot
from gradaudit.judge.rule import rule
from gradaudit.judge.screening import screened
from gradaudit.judge.status import Status, filled, leave_out
from gradaudit.judge.streams import Random
from gradaudit.judge.tolerance import ROUNDINGS, underflow
from gradaudit.support.arrays import largest, norm

_LOOKS, _LOOKS_IF_LARGE = 16, 4  # at the inputs of a probe, for eight calls each
_LEVELS = 8  # that are tried alone, if moving all at once crosses a kink in every output
_ROUGH = 1 / 8  # of the steepest output; one with a wider bar is left out of the sum
_SHARE = 2**-7  # of a tie's sum, which may be missed. In a wide tie, a wrong convention adds or loses only one share


def with_kinks(problem: Problem, report: InputReport) -> InputReport:
    """The report, with what can be said of the entries that have no derivative."""
    if report.fault or report.kinks is None or problem.bound is not None:
        return report
    where, rng = problem.blocks[report.block], problem.streams.named("kinks")
    kinks = np.flatnonzero(report.kinks & np.isfinite(problem.x[where]))
    if not kinks.size:
        return report
    rulings = (rule(problem, evidence) for evidence in _between_sides(problem, report.block, kinks, rng))
    failed = next((ruling for ruling in rulings if ruling.failure), None)
    spot = Spot(failed, *failed.failure) if failed and failed.failure else None
    tie = None if spot else _wrong_tie(problem, report.block, kinks, rng)
    if "slope-at-kink" in problem.allowed:
        return replace(report, accepted=spot or tie)
    if failed:
        return replace(report, rulings=(*report.rulings, failed))
    return replace(report, pooled=(tie,)) if tie else report


def _between_sides(problem: Problem, block: int, kinks: Array, rng: Random) -> Iterator[Evidence]:
    """Each output may take any slope between its own two, so the bar of a sum is the sum of theirs."""
    where = problem.blocks[block]
    chosen = kinks if problem.uses_jacobians else _suspects(problem, block, kinks, rng)
    sides = (problem.oracle.sides(where.start + entry) for entry in chosen.tolist())
    if problem.reverse:
        vectors = problem.alive.astype(float), problem.dense_vector(block, rng)
        sums = [
            [(middle[w != 0] @ w[w != 0], reach[w != 0] @ abs(w[w != 0])) for w in vectors] for middle, reach in sides
        ]
        for vector, (middle, reach) in zip(vectors, np.transpose(sums, (1, 2, 0)), strict=True):
            product = problem.subject.product(problem.x, vector)[where]
            yield _evidence(problem, block, vector, product[chosen], middle, reach, sample=Sample(chosen, product))
    else:
        for entry, (middle, reach) in zip(chosen.tolist(), sides, strict=True):
            tangent = one_hot(problem.x.size, where.start + entry)
            product = problem.subject.product(problem.x, tangent)
            yield _evidence(problem, block, tangent, product, middle, reach, is_jacobian=True)


def _evidence(
    problem: Problem, block: int, vector: Array, got: Array, middle: Array, reach: Array, **traits: object
) -> Evidence:
    truth, scale = Estimate(middle[None], reach[None] / MARGIN), largest(abs(middle) + reach)
    evidence = screened(problem, block, vector[None], got[None].astype(float), truth, scale, source="sides", **traits)
    is_unknown = ~np.isfinite(middle + reach + got) | (evidence.status == Status.OVERFLOW)
    return replace(evidence, status=leave_out(filled(evidence.status, Status.RIGHT), is_unknown, Status.KINK))


def _suspects(problem: Problem, block: int, kinks: Array, rng: Random) -> Array:
    """Those that lie furthest outside the gradients beside the point, and then any."""
    where, kinks = problem.blocks[block], rng.permutation(kinks)
    if problem.reverse:
        moving = np.zeros(problem.x.size, bool)
        moving[where.start + kinks] = True
        vector, *beside = gradients_beside(problem, moving, rng)
        here, ahead, behind = (each[where][kinks] for each in (problem.subject.product(problem.x, vector), *beside))
        outside = np.fmax(abs(here - (ahead + behind) / 2) - abs(ahead - behind) / 2, 0)
        kinks = kinks[np.argsort(-outside, kind="stable")]
    return np.sort(kinks[: _LOOKS_IF_LARGE if problem.is_large else _LOOKS])


def _wrong_tie(problem: Problem, block: int, kinks: Array, rng: Random) -> Pooled | None:
    """Inputs of one size move together, whichever tensor they are in."""
    where = problem.blocks[block]
    sizes, counts = np.unique(abs(problem.x), return_counts=True)
    levels = np.intersect1d(sizes[counts > 1], abs(problem.x[where][kinks]))
    if not levels.size:
        return None

    def missing(kept: Array) -> float:
        found = _tied_sum(problem, block, levels[kept], rng)
        return abs(found.theoretical - found.numerical) if found and found.is_wrong else 0

    whole = _tied_sum(problem, block, levels, rng)
    if not (whole.is_wrong if whole else levels.size > 1):
        return None
    tried = [lines.bisect(np.arange(levels.size), missing)] if whole else range(min(levels.size, _LEVELS))
    found = (_tied_sum(problem, block, levels[level : level + 1], rng) for level in tried)
    return next((each for each in found if each and each.is_wrong), None)


def _tied_sum(problem: Problem, block: int, levels: Array, rng: Random) -> Pooled | None:
    """Over the outputs that are smooth when the inputs at these levels move. None if no such output shows anything."""
    x, witness, where = problem.x, problem.witness(), problem.blocks[block]
    is_tied = np.isin(abs(x), levels)
    steps = np.zeros(x.size)
    # Powers of two, by which equal numbers stay equal in any dtype.
    lengths = problem.oracle.unit(where) / 2.0 ** rng.integers(0, 2, levels.size)
    steps[is_tied] = lengths[levels.searchsorted(abs(x[is_tied]))] * np.where(x[is_tied] < 0, -1, 1)
    value, bar = lines.slopes(problem, Direction(slice(None), steps))
    is_smooth = problem.alive & (MARGIN * bar < _ROUGH * max(largest(value), lengths.min()))
    weights = rng.choice([0.5, 1], is_smooth.size) * is_smooth
    terms = (
        witness.product(x, weights)[is_tied] * steps[is_tied]
        if problem.reverse
        else witness.product(x, steps)[is_smooth] * weights[is_smooth]
    )
    predicted, measured = float(terms.sum()), float(value[is_smooth] @ weights[is_smooth])
    if not (np.isfinite(predicted) and (size := max(float(largest(terms)), float(largest(value[is_smooth]))))):
        return None
    allowed = _SHARE * size + ROUNDINGS * problem.eps * norm(terms) + MARGIN * bar[is_smooth].sum()
    allowed += (problem.rtol + witness.eps) * max(float(abs(terms).sum()), abs(measured))  # equal terms err alike
    moved = max(float(largest(problem.oracle.y[is_smooth & (value != 0)])), min(problem.size, 1))
    allowed += (underflow(problem) + problem.atol + problem.oracle.negligible * moved) * terms.size**0.5
    # The numbers shown are for a step of 1, and a weight of 1.
    members, step = np.flatnonzero(is_tied[where]), lengths[0] * (weights[value != 0].max(initial=0) or 1)
    part = f"the entries that are tied at {x[where][members[0]]:.4g}"
    error = abs(predicted - measured)
    return Pooled(
        "ties", error / size, allowed / size, np.nan, predicted / step, measured / step, part, int(members[0])
    )
