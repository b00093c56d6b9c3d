"""How far a correct kernel may be from the truth with no questions asked: by the largest entry, and by each one."""

import math

import numpy as np

from gradaudit.numerics.differences import FLOAT32_EPS
from gradaudit.numerics.evidence import Evidence
from gradaudit.numerics.ladder import MARGIN, Array, Estimate
from gradaudit.numerics.problem import Problem
from gradaudit.numerics.status import is_judged

ROUNDINGS = 10  # rounding errors allowed, in units of eps times the largest entry
SHAKE = 3  # how far inputs are moved to measure conditioning, in eps
SLACK = 1.25  # a sampled range falls short of the true one
_SCREEN_STEPS = 4  # times the root of the oracle's eps: the curvature that its cheapest differences do not see
_FLAT_ULPS = 256  # of the largest entry: a slope that a long step still moves by a few ulps
_OWN_SHARE = 2**-7  # of a small entry, at least: constants such as interpolation weights have absolute errors
PAIRS = 12  # of opposite points that a range is sampled at, after which it seldom grows by more than SLACK


def largest(values: Array, axis: int | None = None) -> Array:
    """The largest finite magnitude, or 0."""
    return np.max(abs(values), axis, where=np.isfinite(values), initial=0, keepdims=axis is not None)


def scale_of(problem: Problem, truth: Estimate, axis: int | None = None) -> Array:
    """The size that the largest entry certainly has, among those that the dtype can hold."""
    certain = np.maximum(abs(truth.value) - MARGIN * truth.bar, 0)
    return largest(np.where(certain < problem.huge, certain, 0), axis)


def rounding(problem: Problem, scale: Array) -> Array:
    return ROUNDINGS * np.maximum(problem.eps * scale, problem.tiny) + problem.rtol * scale


def underflow(problem: Problem) -> float:
    """Below this, a right gradient may come out as zero."""
    return ROUNDINGS * problem.tiny


def sum_drift(eps: float, terms: int) -> float:
    """The most that a long sum is off by, relative to its size, if it is kept in float32 or better as it should be."""
    return min(eps, FLOAT32_EPS) * math.sqrt(terms)


def first(problem: Problem, evidence: Evidence) -> Array:
    if problem.bound is not None:
        return np.full(evidence.theoretical.shape, problem.bound)
    return rounding(problem, evidence.scale) + MARGIN * evidence.bar


def own(problem: Problem, evidence: Evidence) -> Array:
    """The same by each entry's own size. A row of a Jacobian counts as one, since dense vectors test its columns."""
    size, lengths = np.where(is_judged(evidence.status), abs(evidence.numerical), 0), largest(evidence.vectors, 1)
    # Terms that cancel under one dense vector seldom do so under another.
    size = largest(size, 1) if evidence.is_jacobian else largest(size / lengths, 0) * lengths
    if evidence.source == "differences":
        # A function that loses a term to rounding is flat, which no error bar shows.
        share = _SCREEN_STEPS * problem.oracle.eps**0.5 if problem.uses_jacobians else _FLAT_ULPS * problem.oracle.eps
        unseen = share * np.minimum(evidence.scale, lengths)
    else:
        unseen = ROUNDINGS * problem.witness().eps * evidence.scale
    # Float32's rounding of a term near 1 does no harm. Half precision is spared it only where the entry should be 0.
    is_harmless = abs(evidence.theoretical) > 2 * size if problem.is_half else True
    residue = ROUNDINGS * min(problem.eps, FLOAT32_EPS) * np.minimum(evidence.scale, lengths)
    unseen = np.maximum(unseen, is_harmless * residue)
    floor = np.maximum(unseen, underflow(problem)) + problem.rtol * evidence.scale
    return max(ROUNDINGS * problem.eps, _OWN_SHARE) * size + floor + MARGIN * evidence.bar
