"""A gradient in half precision that is a little too large or too small throughout. Rounding has no such direction."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradaudit.judge.awkward import awkward
from gradaudit.judge.differences import Direction
from gradaudit.judge.evidence import InputReport, Pooled, Ruling
from gradaudit.judge.fit import Fit, largest_among
from gradaudit.judge.ladder import MARGIN, Array
from gradaudit.judge.problem import FAR, Problem
from gradaudit.judge.status import Status
from gradaudit.judge.streams import Random
from gradaudit.judge.tolerance import underflow
from gradaudit.support.arrays import dot, largest, piecewise

_CONSTANTS = 1.5  # in eps: three constants that the dtype rounds, all the same way
_SIGMAS = 5
_FEWEST_POINTS, _POINTS = 4, 16  # to see that there is no bias, and to be sure of one
_SCALES = (1, 0.5, 0.25)  # of the inputs; an output that saturates rounds one way, and only at one of these
_LARGE = 1 / 8  # of the largest entry
_TRUSTED = 1 / 4  # in eps: the bias of a witness, or the bar of a slope, that is too small to matter


class _Sample(NamedTuple):
    """The product under test and the true one, each summed with the most precise product for weights."""

    got: float
    want: float
    scatter: float  # the relative error that no factor explains


def with_bias(problem: Problem, report: InputReport) -> InputReport:
    """The report, with a test for bias where that can show more than single entries do."""
    if report.fault or not problem.is_half or problem.bound is not None or problem.atol:
        return report
    formula = _CONSTANTS * problem.eps + problem.rtol
    allowed = formula + value_bias(problem)
    # Float32's single entries are too blunt to show a bias that the witness shares, and its long sums are not.
    is_blunt = problem.oracle.is_narrow and not problem.oracle.is_half and not report.counts[Status.STAIRCASE]
    found = _measured(problem, report.block, False, allowed) if is_blunt else None
    found = found or _from_entries(problem, report, formula, allowed)
    return replace(report, pooled=(*report.pooled, found)) if found else report


def _from_entries(problem: Problem, report: InputReport, formula: float, allowed: float) -> Pooled | None:
    """The entries at hand clear most gradients. Only a bias in them is worth other points."""
    dense = [ruling for ruling in report.rulings if not ruling.evidence.is_jacobian]
    fits = [fit for ruling in dense for fit in _clear_entries(problem, ruling)]
    if not fits:
        return None
    fit = max(fits, key=lambda each: abs(each.bias))
    if abs(bias := fit.bias) > formula:
        shared = _witness_bias(problem, dense)
        # No constant is rounded in the witness, so the value's bias says nothing of one that shows there too.
        allowed = formula if shared > formula else allowed
        if abs(bias) > allowed:
            return _measured(problem, report.block, shared <= _TRUSTED * problem.eps, allowed)
    limit, square = allowed + _SIGMAS * fit.error / _POINTS**0.5, fit.sum * fit.size
    return Pooled("bias", abs(bias), limit, 1 + bias, (1 + bias) * square, square)


def value_bias(problem: Problem) -> float:
    """A rounded constant that is raised to a power biases a sound gradient by many eps, and the value with it."""
    return abs(Fit.of(problem.subject.value(problem.x), problem.oracle.y, problem.alive).bias)


def _clear_entries(problem: Problem, ruling: Ruling) -> Iterator[Fit]:
    """For each vector whose true entries are known well enough to show a bias."""
    for fit, bar, judged in zip(ruling.fits, ruling.evidence.bar, ruling.known, strict=True):
        if problem.eps * fit.size > max(MARGIN * largest_among(bar, judged), underflow(problem)):
            yield fit


def _witness_bias(problem: Problem, dense: list[Ruling]) -> float:
    """A wrong formula biases the witness too. NaN if there is none."""
    if (witness := problem.find_witness()) is None:
        return np.nan
    biases = [0.0]
    for ruling in dense:
        evidence, judged = ruling.evidence, ruling.known[0]
        if evidence.source == "differences" and ruling.numerical[0, judged].any():
            got = witness.product(problem.x, evidence.vectors[0])[problem.part(evidence.block)]
            biases.append(abs(Fit.of(got[evidence.entry(slice(None))], ruling.numerical[0], judged).bias))
    return float(np.max(biases))


def _measured(problem: Problem, block: int, by_witness: bool, allowed: float) -> Pooled | None:
    """The bias over other points and vectors. None if too few of them could be measured."""
    rng = problem.streams.named("bias")
    samples: list[_Sample] = []
    for turn in range(_POINTS * len(_SCALES)):
        point = _elsewhere(problem, block, _SCALES[turn % len(_SCALES)], rng)
        vector = problem.dense_vectors(block, rng)[0].copy()  # which lets go of the other
        if sample := _sample(problem, block, point, vector, by_witness):
            samples.append(sample)
        if not samples and turn + 1 == len(_SCALES):
            break
        if len(samples) < _FEWEST_POINTS:
            continue
        got, want, scatter = np.array(samples).T
        biases = got / want - 1
        bias, uncertainty = float(biases.mean()), float(biases.std(ddof=1)) / len(samples) ** 0.5
        # Entries that rounding takes across a kink have nothing to do with their true values, and weaken the fit.
        limit = allowed + float(np.mean(scatter**2))
        if len(samples) == _POINTS or abs(bias) + uncertainty < limit:
            typical = abs(biases - bias).argmin()
            return Pooled("bias", abs(bias), limit + _SIGMAS * uncertainty, 1 + bias, got[typical], want[typical])
    return None


def _elsewhere(problem: Problem, block: int, scale: float, rng: Random) -> Array:
    point, where = problem.towards_zero(scale), problem.blocks[block]
    point += np.nan_to_num(problem.wobble(point, FAR, rng), posinf=0, neginf=0)
    # No factor parts zeros. They would stay tied at every point, and a convention for ties would pass for a bias.
    zeros = where.start + np.flatnonzero(point[where] == 0)
    point[zeros] = problem.oracle.magnitudes[zeros] * rng.uniform(FAR, 0.5, zeros.size)
    # The other inputs' labels and masks would jump as soon as they moved.
    held = awkward(problem).found.copy()
    held[where] = False
    return np.where(held, problem.x, point)


def _sample(problem: Problem, block: int, point: Array, vector: Array, by_witness: bool) -> _Sample | None:
    fit = _fit_at(problem, block, problem.round_point(point), vector)
    if not fit.size * problem.eps > underflow(problem):
        return None
    # A witness can leave the dtype's few numbers, among which ties and kinks are common.
    point = point if problem.find_witness() else problem.round_point(point)
    factor = 1.0 if by_witness else _true_factor(problem, block, point, vector)
    scatter = max(fit.error**2 - fit.bias**2, 0) ** 0.5
    return _Sample((1 + fit.bias) * fit.sum, factor * fit.sum, scatter) if factor else None


def _fit_at(problem: Problem, block: int, point: Array, vector: Array) -> Fit:
    """Of the product under test to the most precise one."""
    best = problem.witness().product(point, vector)[problem.part(block)]
    got = problem.subject.product(point, vector)[problem.part(block)] if problem.find_witness() else best
    return Fit.of(got, best, np.isfinite(got) & np.isfinite(best))


def _true_factor(problem: Problem, block: int, point: Array, vector: Array) -> float | None:
    """The true product over the most precise one, by differences of its large entries' sum. None if too blunt."""
    where, oracle = problem.blocks[block], problem.oracle.at(point)
    product = problem.witness().product(point, vector)[problem.part(block)]
    product = np.where(np.isfinite(product), product, 0)
    # Each input moves by its own size or not at all, because a tiny part of a step is mostly rounded away.
    least = _LARGE * largest(product)
    signs = piecewise(lambda piece: np.sign(piece) * (abs(piece) >= least), product, dtype=problem.rough)
    if not signs.any():
        return None
    along, weights = (signs * oracle.magnitudes[where], vector) if problem.reverse else (vector[where], signs)
    predicted = dot(product, along if problem.reverse else weights)
    del product, signs
    for estimate in (oracle.quick, oracle.careful):
        value, bar = (each[0] for each in estimate(Direction(where, along), weights=weights))
        if MARGIN * bar < _TRUSTED * problem.eps * abs(value):
            return float(value / predicted)
    return None
