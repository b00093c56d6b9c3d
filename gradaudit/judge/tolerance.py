"""How far a correct kernel may be from the truth with no questions asked: by the largest entry, and by each one."""

import math
from functools import reduce
from itertools import starmap

import numpy as np

from gradaudit.judge.differences import FLOAT32_EPS
from gradaudit.judge.evidence import Evidence
from gradaudit.judge.ladder import MARGIN, Array, Estimate
from gradaudit.judge.problem import Problem
from gradaudit.judge.status import is_compared
from gradaudit.support.arrays import largest, masked, pieces, piecewise, spans, typed

ROUNDINGS = 10  # rounding errors allowed, in units of eps times the largest entry
SHAKE = 3  # how far inputs are moved to measure conditioning, in eps
SLACK = 1.25  # a sampled range falls short of the true one
_SCREEN_STEPS = 4  # times the root of the oracle's eps: the curvature that its cheapest differences do not see
_FLAT_ULPS = 256  # of the largest entry: a slope that a long step still moves by a few ulps
_OWN_SHARE = 2**-7  # of a small entry, at least: constants such as interpolation weights have absolute errors
_LOOSEST_SHARE = 1 / 3  # of an entry of a Jacobian, however large the others in its row are
PAIRS = 12  # of opposite points that a range is sampled at, after which it seldom grows by more than SLACK


def scale_of(problem: Problem, truth: Estimate, axis: int | None = None) -> Array:
    """The size that the largest entry certainly has, among those that the dtype can hold."""

    def of_piece(value: Array, bar: Array) -> Array:
        certain = abs(value) - MARGIN * bar
        held = masked(certain < problem.huge, certain)
        return held.max(axis, initial=0, keepdims=axis is not None)

    return typed(reduce(np.maximum, starmap(of_piece, pieces(*truth, widen=False))), float)


def rounding(problem: Problem, scale: Array) -> Array:
    return ROUNDINGS * np.maximum(problem.eps * scale, problem.tiny) + problem.rtol * scale


def own_share(problem: Problem) -> float:
    """Of its own size, by which an entry may be off."""
    return max(ROUNDINGS * problem.eps, _OWN_SHARE)


def underflow(problem: Problem) -> float:
    """Below this, a right gradient may come out as zero."""
    return ROUNDINGS * problem.tiny


def sum_drift(eps: float, terms: int) -> float:
    """The most that a long sum is off by, relative to its size, if it is kept in float32 or better as it should be."""
    return min(eps, FLOAT32_EPS) * math.sqrt(terms)


def _granted(problem: Problem, evidence: Evidence) -> Array | float:
    """What `atol` for each entry of the Jacobian can add up to under each vector."""
    return problem.atol and problem.atol * abs(evidence.vectors).sum(1, keepdims=True)


def of(problem: Problem, evidence: Evidence) -> Array:
    """For each entry, the smaller of the two."""
    allowed = by_largest(problem, evidence)
    if problem.bound is None and evidence.source != "values":
        floors = [typed(floor, allowed.dtype) for floor in _floors(problem, evidence)]
        for span in spans(allowed) if not evidence.is_jacobian else [slice(None)]:
            allowed[:, span] = np.fmin(allowed[:, span], _by_own_size(problem, evidence, span, *floors))
    if evidence.is_jacobian and problem.entry_rtol:
        allowed += problem.entry_rtol * np.nan_to_num(abs(evidence.numerical), posinf=0)
    return allowed


def by_largest(problem: Problem, evidence: Evidence) -> Array:
    if problem.bound is not None:
        return np.full(evidence.theoretical.shape, problem.bound, like=evidence.theoretical)
    kind = float if evidence.sample else problem.rough
    allowed = typed(rounding(problem, evidence.scale) + _granted(problem, evidence), kind)
    return piecewise(lambda bar: allowed + MARGIN * bar, evidence.bar, dtype=kind, widen=False)


def _floors(problem: Problem, evidence: Evidence) -> tuple[Array, Array, Array]:
    """For each vector: its length, the error that is too small to see, and the same with float32's residue of 1."""
    lengths = largest(evidence.vectors, 1)
    terms = np.minimum(evidence.scale, lengths)
    if evidence.source in ("differences", "sides"):
        # A function that loses a term to rounding is flat, which no error bar shows.
        share = _SCREEN_STEPS * problem.oracle.eps**0.5 if problem.uses_jacobians else _FLAT_ULPS * problem.oracle.eps
    else:
        share = ROUNDINGS * problem.witness().eps
    granted = problem.rtol * evidence.scale + _granted(problem, evidence)
    shares = share, max(share, ROUNDINGS * min(problem.eps, FLOAT32_EPS))
    unseen, residue = (np.maximum(each * terms, underflow(problem)) + granted for each in shares)
    return lengths, unseen, residue


def _by_own_size(
    problem: Problem, evidence: Evidence, span: slice, lengths: Array, unseen: Array, residue: Array
) -> Array:
    own = masked(is_compared(evidence.status[:, span]), abs(evidence.numerical[:, span]))
    if evidence.source == "sides":  # the size is that of the steeper side
        own = own + np.nan_to_num(MARGIN * evidence.bar[:, span], posinf=0)
    # Terms that cancel in one entry seldom do so in its whole row of a Jacobian, or under another dense vector.
    size = largest(own, 1) if evidence.is_jacobian else typed(largest(own / lengths, 0), own.dtype) * lengths
    # Float32's rounding of a term near 1 does no harm. Half precision is spared it only for an entry near 0.
    floor = masked(~(abs(evidence.theoretical[:, span]) > 2 * size), unseen, residue) if problem.is_half else residue
    least = floor + MARGIN * evidence.bar[:, span]
    allowed = own_share(problem) * size
    if evidence.is_jacobian:
        allowed = np.where(own > 2 * (least + residue), np.minimum(allowed, _LOOSEST_SHARE * own), allowed)
    return allowed + least
