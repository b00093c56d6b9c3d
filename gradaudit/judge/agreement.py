"""Whether two sets of forward values agree, as far as rounding lets one tell."""

from functools import partial
from typing import NamedTuple

import numpy as np

from gradaudit.judge.differences import Differences, magnitudes
from gradaudit.judge.evidence import Evidence, Ruling
from gradaudit.judge.function import Function, Value
from gradaudit.judge.ladder import Array
from gradaudit.judge.problem import Origin, Problem
from gradaudit.judge.rule import rule
from gradaudit.judge.status import Status, filled, leave_out
from gradaudit.judge.streams import Streams
from gradaudit.judge.tolerance import ROUNDINGS
from gradaudit.model.dtypes import Limits
from gradaudit.support.arrays import largest, masked, pieces, piecewise

# In ROUNDINGS eps. A sloppy forward pass, such as log(1 + x), still computes the same function. Other random numbers do
# not, however close the values are.
_SLOPPY, _RANDOM = 3, 1 / 3
_SMALLEST_SIZE = 1e-300  # keeps the distance from an output of zeros finite


class Truth(NamedTuple):
    """A function, and its value `y` at `x`, to judge a dtype with the given `eps`."""

    function: Value
    x: Array
    y: Array
    eps: float


class Kernel(NamedTuple):
    """The function under test, and its value at the truth's point."""

    function: Value
    y: Array
    round_point: Value
    limits: Limits


def errors(got: Array, want: Array) -> Array:
    """Absolute differences. Matching infinities and NaNs count as equal."""
    if not np.isnan(error := abs(got - want)).any():
        return error
    return np.where((got == want) | (np.isnan(got) & np.isnan(want)), 0, np.where(np.isnan(error), np.inf, error))


def rule_values(kernel: Kernel, truth: Truth, where: slice, is_float: bool, bound: float | None) -> Ruling:
    """One output, which is `where` among the values."""
    got, want = kernel.y[where], truth.y[where]
    # A right kernel may round a value so near the dtype's largest to infinity.
    overflows = np.isfinite(want) & (abs(want) > kernel.limits.huge / 2)
    status = leave_out(filled(want, Status.RIGHT), overflows, Status.OVERFLOW)
    status = leave_out(status, ~np.isfinite(want) & (errors(got, want) == 0), Status.NOT_FINITE)
    scale = float(largest(want[~overflows]))
    return _ruling(_problem(kernel, truth, where, bound), got, want, status, scale if is_float else min(scale, 1))


def disagreement(got: Array, truth: Truth, is_random: bool) -> float:
    """0 if two versions of a function agree as far as rounding allows, or else their relative distance."""
    if got.shape != truth.y.shape:
        return np.inf

    def finite_errors(ours: Array, theirs: Array) -> Array:
        """A value that overflows only in the narrower type is no sign of another function."""
        return masked(np.isfinite(ours), errors(ours, theirs))

    size = float(largest(truth.y))
    scale = _RANDOM * size if is_random else _SLOPPY * max(size, 1)
    if all((finite_errors(*piece) <= ROUNDINGS * truth.eps * scale).all() for piece in pieces(got, truth.y)):
        return 0.0
    status = leave_out(filled(got, Status.RIGHT), ~np.isfinite(got), Status.OVERFLOW)
    # It cannot be called at other points, so its own errors cannot be measured there.
    kernel = Kernel(lambda _: np.full(got.size, np.nan), got, np.asarray, Limits(truth.eps, 0, np.inf))
    if not _ruling(_problem(kernel, truth, slice(None), None), got, truth.y, status, scale).failure:
        return 0.0
    return float(piecewise(finite_errors, got, truth.y).max() / max(size, _SMALLEST_SIZE))


def _problem(kernel: Kernel, truth: Truth, where: slice, bound: float | None) -> Problem:
    """Values are judged as products that ignore their vector."""

    def as_function(value: Value, eps: float) -> Function:
        return Function.of(value, lambda point, _: value(point)[where], eps)

    oracle = Differences(partial(map, truth.function), truth.x, truth.eps, magnitudes(truth.x))
    oracle.y = truth.y
    return Problem(
        truth.x,
        [slice(0, truth.x.size)],
        False,
        as_function(kernel.function, truth.eps),
        kernel.limits.tiny,
        kernel.limits.huge,
        round_point=kernel.round_point,
        round_vector=np.asarray,
        oracle=oracle,
        find_witness=lambda *_: as_function(truth.function, 0),
        streams=Streams("values"),
        origin=Origin(0, truth.x.size, oracle.size),
        bound=bound,
    )


def _ruling(problem: Problem, got: Array, want: Array, status: Array, scale: float) -> Ruling:
    compared = got[None], want[None], np.broadcast_to(0.0, (1, want.size)), status[None]
    return rule(problem, Evidence(0, np.ones((1, 1)), *compared, np.array([[scale]]), "values"))
