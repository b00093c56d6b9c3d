"""How accurate one input's gradient is, how fine the check of it was, and what else is worth knowing about it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gradaudit.judge.differences import Direction
from gradaudit.judge.evidence import InputReport, Pooled, Ruling
from gradaudit.judge.fit import Fit, largest_among
from gradaudit.judge.function import Function
from gradaudit.judge.ladder import MARGIN, Array
from gradaudit.judge.problem import Problem
from gradaudit.judge.status import Status
from gradaudit.judge.tolerance import underflow
from gradaudit.support.arrays import largest, masked, norm, pieces, piecewise

NO_DIGIT = 1 / 5  # a relative error that leaves the first digit in doubt, and that ten roundings in bfloat16 do not
_CLEAR_BARS = 4 * MARGIN  # an entry this many bars from zero has a first digit
_ROUNDED_ONCE = 1 / 4  # in eps: the relative error of the true gradient, rounded to the dtype
_MORE_VECTORS = 4  # pairs; with few entries, one product is more accurate than another by luck


class BaselineErrors(NamedTuple):
    """The relative errors of the gradient under test and of a baseline's, for the same vectors."""

    ours: float
    theirs: float
    is_lost: bool


def relative_error(problem: Problem, report: InputReport) -> float | None:
    """In the 2-norm. None if the true gradient is zero, or was not measured."""
    fullest = _fullest(report)
    if isinstance(report.fault, Pooled) and not report.fault.part:
        return report.fault.error
    if rounded := [found.error for found in report.pooled if found.kind == "rounding"]:
        return rounded[0]
    sums = [found.error for found in report.pooled if found.kind == "sums"]
    if sums and (fullest is None or fullest.coverage < 1 or problem.oracle.is_half):
        return sums[0]
    return of_ruling(fullest) if fullest else None


def of_ruling(ruling: Ruling) -> float | None:
    """The relative error of its judged entries."""
    length = math.hypot(*(fit.length for fit in ruling.fits))
    return math.hypot(*(fit.distance for fit in ruling.fits)) / length if length else None


def resolution(report: InputReport) -> float | None:
    """The smallest relative error in the whole gradient that some comparison would not have allowed."""
    limits = [found.allowed for found in report.pooled if found.kind != "rounding"]
    for ruling in report.rulings:
        for judged, want, allowed in pieces(ruling.known, ruling.numerical, ruling.tolerance, widen=False):
            limits.append(float(masked(judged & (want != 0), allowed / abs(want), np.inf).min(initial=np.inf)))
    return least if np.isfinite(least := min(limits, default=np.inf)) else None


def lost_digits(problem: Problem, report: InputReport) -> float | None:
    """The relative error of the gradient's largest entries, if that leaves them no correct digit."""
    if not report.rulings:
        return None
    ruling = report.rulings[0]
    evidence = ruling.evidence
    is_sensitive = ruling.status == Status.SENSITIVE
    compared = (ruling.known | is_sensitive) & np.isfinite(evidence.theoretical)
    top = largest_among(ruling.numerical, compared)
    if not top or (ruling.worst[0] <= NO_DIGIT * top / 2 and not is_sensitive.any()):
        return None
    large = piecewise(lambda want, known: known & (abs(want) >= top / 2), ruling.numerical, compared)
    if not top > max(underflow(problem) / NO_DIGIT, _CLEAR_BARS * largest_among(evidence.bar, large)):
        return None
    error = Fit.of(evidence.theoretical, ruling.numerical, large).error
    return error if error > NO_DIGIT + problem.rtol else None


def beside(
    problem: Problem, report: InputReport, other: Function, precise: Function, within: float
) -> BaselineErrors | None:
    """It is lost if our error is more than `within` times the other's. `precise` is the other at its most precise."""
    if (ruling := _fullest(report)) is None:
        return None
    ruling = ruling.whole()
    vectors, part = ruling.evidence.vectors, problem.part(report.block)
    truth, bar = ruling.numerical, ruling.evidence.bar
    if problem.find_witness():
        rng = problem.streams.named("baseline")
        vectors = np.vstack([vectors, *(problem.dense_vectors(report.block, rng) for _ in range(_MORE_VECTORS))])
        truth = problem.products(vectors, _truer(problem, report.block, vectors[-1], precise))[:, part]
        bar = np.zeros(truth.shape)
    ours, theirs = (problem.products(vectors, each, float)[:, part] - truth for each in (None, other))
    known = ruling.known.all(0) & np.isfinite(ours + theirs)
    if not (length := norm(truth[known])):
        return None
    mine, others, doubt = (norm(error[known]) / length for error in (ours, theirs, MARGIN * bar))
    return BaselineErrors(mine, others, mine - doubt > within * max(others + doubt, _ROUNDED_ONCE * problem.eps))


def _truer(problem: Problem, block: int, vector: Array, other: Function) -> Function:
    """The witness, unless differences side with the other: it shares any small error in our own formula."""
    witness, where = problem.witness(), problem.blocks[block]
    ours, theirs = (np.nan_to_num(each.product(problem.x, vector)[problem.part(block)]) for each in (witness, other))
    if not (gap := largest(ours - theirs)):
        return witness
    apart = (ours - theirs) / gap
    along, weights = (apart, vector) if problem.reverse else (vector[where], apart)
    value, bar = (each[0] for each in problem.oracle.careful(Direction(where, along), weights=weights))
    return other if 2 * (abs(theirs @ apart - value) + MARGIN * bar) < abs(ours @ apart - value) else witness


def _fullest(report: InputReport) -> Ruling | None:
    """The ruling on dense vectors that judged the most entries. After a failure, one that shows it."""
    return max(_telling(report), key=lambda ruling: ruling.known.sum(), default=None)


def _telling(report: InputReport) -> Iterator[Ruling]:
    rulings = [r for r in report.rulings if (r.wrong if report.failure else r.known).any()]
    yield from [ruling for ruling in rulings if not ruling.evidence.is_jacobian] or rulings
