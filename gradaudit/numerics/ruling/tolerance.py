"""How far a correct kernel may be from the truth with no questions asked: by the largest entry, and by each one."""

import math
from collections.abc import Callable
from functools import reduce
from itertools import starmap

import numpy as np

from gradaudit.model.arrays import LONG, pieces, piecewise, total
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
    if values.size >= LONG and axis != 0:
        return reduce(np.maximum, (_largest(piece, axis) for (piece,) in pieces(values)))
    return _largest(np.asarray(values, float), axis)


def _largest(values: Array, axis: int | None) -> Array:
    sizes = abs(values)
    found = sizes.max(axis, initial=0, keepdims=axis is not None)
    if math.isfinite(found if axis is None else found.sum()):
        return found
    return np.max(sizes, axis, where=np.isfinite(sizes), initial=0, keepdims=axis is not None)


def norm(values: Array) -> float:
    """The 2-norm, also where the squares overflow or underflow."""
    size = float(largest(values)) or 1
    return size * math.sqrt(total(lambda piece: np.square(piece / size).sum(), values))


def scale_of(problem: Problem, truth: Estimate, axis: int | None = None) -> Array:
    """The size that the largest entry certainly has, among those that the dtype can hold."""

    def of_piece(value: Array, bar: Array) -> Array:
        certain = abs(value) - MARGIN * bar
        held = np.where(certain < problem.huge, certain, 0)
        return held.max(axis, initial=0, keepdims=axis is not None)

    return reduce(np.maximum, starmap(of_piece, pieces(*truth)))


def rounding(problem: Problem, scale: Array) -> Array:
    return ROUNDINGS * np.maximum(problem.eps * scale, problem.tiny) + problem.rtol * scale


def underflow(problem: Problem) -> float:
    """Below this, a right gradient may come out as zero."""
    return ROUNDINGS * problem.tiny


def sum_drift(eps: float, terms: int) -> float:
    """The most that a long sum is off by, relative to its size, if it is kept in float32 or better as it should be."""
    return min(eps, FLOAT32_EPS) * math.sqrt(terms)


def _granted(problem: Problem, evidence: Evidence) -> Array | float:
    """What `atol` for each entry of the Jacobian can add up to under each vector."""
    return problem.atol and problem.atol * abs(evidence.vectors).sum(1, keepdims=True)


def first(problem: Problem, evidence: Evidence) -> Array:
    if problem.bound is not None:
        return np.full(evidence.theoretical.shape, problem.bound)
    allowed = rounding(problem, evidence.scale) + _granted(problem, evidence)
    return piecewise(
        lambda bar: allowed + MARGIN * bar, evidence.bar, dtype=float if evidence.sample else problem.rough
    )


def own(problem: Problem, evidence: Evidence) -> Callable[[slice | Array], Array]:
    """The same by each entry's own size, for any columns.

    A row of a Jacobian counts as one, since dense vectors test its columns.
    """
    lengths = largest(evidence.vectors, 1)
    if evidence.source == "differences":
        # A function that loses a term to rounding is flat, which no error bar shows.
        share = _SCREEN_STEPS * problem.oracle.eps**0.5 if problem.uses_jacobians else _FLAT_ULPS * problem.oracle.eps
        unseen = share * np.minimum(evidence.scale, lengths)
    else:
        unseen = ROUNDINGS * problem.witness().eps * evidence.scale
    residue = ROUNDINGS * min(problem.eps, FLOAT32_EPS) * np.minimum(evidence.scale, lengths)
    floor, with_residue = (
        np.maximum(least, underflow(problem)) + problem.rtol * evidence.scale + _granted(problem, evidence)
        for least in (unseen, np.maximum(unseen, residue))
    )

    def sizes(columns: slice | Array) -> Array:
        return np.where(is_judged(evidence.status[:, columns]), abs(evidence.numerical[:, columns]), 0)

    by_row = largest(sizes(slice(None)), 1) if evidence.is_jacobian else None

    def of(columns: slice | Array) -> Array:
        # Terms that cancel under one dense vector seldom do so under another.
        size = largest(sizes(columns) / lengths, 0) * lengths if by_row is None else by_row
        # Float32's rounding of a term near 1 does no harm. Half precision is spared it only for an entry near 0.
        is_harmless = abs(evidence.theoretical[:, columns]) > 2 * size if problem.is_half else True
        least = np.where(is_harmless, with_residue, floor)
        return max(ROUNDINGS * problem.eps, _OWN_SHARE) * size + least + MARGIN * evidence.bar[:, columns]

    return of
