"""Whether two sets of forward values agree, as far as rounding lets one tell."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gradaudit.model.arrays import pieces, piecewise
from gradaudit.numerics.ladder import Array
from gradaudit.numerics.ruling.allowances import FAR, Range, without_slope
from gradaudit.numerics.ruling.draft import name_of
from gradaudit.numerics.ruling.tolerance import PAIRS, ROUNDINGS, SHAKE, SLACK, largest, sum_drift
from gradaudit.numerics.status import Status, filled, leave_out
from gradaudit.numerics.streams import Random, Streams

_MOVED_SHARE, _MOVED_TO = 1 / 32, 0.75  # few inputs, which a short sum seldom has, and by enough for a long one to show
# In ROUNDINGS eps. A sloppy forward pass, such as log(1 + x), still computes the same function. Other random numbers do
# not, however close the values are.
_SLOPPY, _RANDOM = 3, 1 / 3
_FURTHEST = 4  # times an input; much further out, a fault's curvature would pass for noise
_SMALLEST_SIZE = 1e-300  # keeps the distance from an output of zeros finite


@dataclass(frozen=True)
class Truth:
    """A function, and its value `y` at `x`, to judge a dtype with the given `eps`."""

    function: Callable[[Array], Array]
    x: Array
    y: Array
    eps: float
    kernel_error: Callable[[Array], Array] | None = None  # at any point, where there is a kernel to judge


class ValueRuling(NamedTuple):
    want: Array
    error: Array
    tolerance: Array
    status: Array
    decided: dict[str, Array]  # the values that each allowance or excuse had the last word on
    is_nonzero: bool  # some output is clearly not all zeros


def value_conditioning(truth: Truth, error: Array, tolerance: Array, rng: Random) -> Iterator[Array]:
    """The true value itself moves this much when the inputs are rounded a few times."""
    for _ in range(PAIRS):
        shift = SHAKE * truth.eps * np.where(np.isfinite(truth.x), truth.x, 0) * rng.uniform(-1, 1, truth.x.size)
        yield SLACK * np.ptp([truth.function(truth.x + shift), truth.function(truth.x - shift), truth.y], axis=0)


def value_drift(truth: Truth, error: Array, tolerance: Array, rng: Random) -> Iterator[Array]:
    """A long sum drifts. Only a value that many inputs go into will feel a few of them move, twice in a row."""
    drift = sum_drift(truth.eps, truth.x.size) * largest(truth.y)
    if ((error > tolerance) & (error <= drift)).any():
        points = (truth.x * np.where(rng.random(truth.x.size) < _MOVED_SHARE, _MOVED_TO, 1) for _ in range(2))
        first, second = (truth.function(point) != truth.y for point in points)
        yield np.where(first & second, drift, 0)


def value_cancellation(truth: Truth, error: Array, tolerance: Array, rng: Random) -> Iterator[Array]:
    """A small difference of terms near 1, such as exp(x) - 1, keeps their errors, which change from point to point."""
    cap = ROUNDINGS * truth.eps
    if truth.kernel_error and ((error > tolerance) & (error <= cap)).any():
        seen, size = Range(), np.where(np.isfinite(truth.x), abs(truth.x), 0)
        # A small input has to move by an ulp of those terms before they round another way.
        reach = np.clip(2 * truth.eps, FAR * size, _FURTHEST * size)
        centre = truth.x + np.sign(truth.x) * (reach - FAR * size)  # a corner at zero would pass for noise
        for _ in range(PAIRS):
            seen.add(without_slope(truth.kernel_error, (centre, reach * rng.uniform(-1, 1, size.size))))
        yield np.minimum(seen.noise, cap)


ALLOWANCES = [value_conditioning, value_drift, value_cancellation]


def value_overflow(want: Array, huge: float) -> Array:
    """A value so near the dtype's largest that a right kernel may round it to infinity."""
    return np.isfinite(want) & (abs(want) > huge / 2)


def value_sensitivity(tolerance: Array, size: Array, floor: Array) -> Array:
    """A value beside a jump can land on either side of it, and so tells nothing."""
    return ~(tolerance <= np.maximum(size / 2, ROUNDINGS * floor))


def errors(got: Array, want: Array) -> Array:
    """Absolute differences. Matching infinities and NaNs count as equal."""
    error = abs(got - want)
    return np.where((got == want) | (np.isnan(got) & np.isnan(want)), 0, np.where(np.isnan(error), np.inf, error))


def rule_values(
    got: Array, truth: Truth, outputs: list[tuple[slice, bool]], tiny: float, huge: float, bound: float | None
) -> ValueRuling:
    """`outputs` has each output's part of the values, and whether it is a float, which may be rounded."""
    overflows = value_overflow(truth.y, huge)
    status = leave_out(filled(got.size, Status.RIGHT), overflows, Status.OVERFLOW)
    size, floor = np.zeros(got.size), np.zeros(got.size)
    for where, is_float in outputs:
        size[where] = largest(truth.y[where][~overflows[where]])
        floor[where] = np.maximum(truth.eps * size[where], tiny) * is_float
    error = np.where(overflows, 0, errors(got, truth.y))
    if bound is None:
        tolerance, decided = _tolerances(truth, error, floor)
        useless = ~overflows & (error <= tolerance) & value_sensitivity(tolerance, size, floor)
        status[useless] = Status.SENSITIVE
        decided = {name: where & ~useless for name, where in decided.items()} | {name_of(value_sensitivity): useless}
    else:
        tolerance, decided = np.full(got.size, bound), {}
    status[error > tolerance] = Status.WRONG
    return ValueRuling(truth.y, error, tolerance, status, decided, bool((size > ROUNDINGS * floor).any()))


def disagreement(got: Array, truth: Truth, is_random: bool) -> float:
    """0 if two versions of a function agree as far as rounding allows, or else their relative distance."""
    if got.shape != truth.y.shape:
        return np.inf

    def finite_errors(ours: Array, theirs: Array) -> Array:
        """A value that overflows only in the narrower type is no sign of another function."""
        return np.where(np.isfinite(ours), errors(ours, theirs), 0)

    size = float(largest(truth.y))
    floor = truth.eps * (_RANDOM * size if is_random else _SLOPPY * max(size, 1))
    if all((finite_errors(*piece) <= ROUNDINGS * floor).all() for piece in pieces(got, truth.y)):
        return 0.0
    error = piecewise(finite_errors, got, truth.y)
    if (error <= _tolerances(truth, error, floor)[0]).all():
        return 0.0
    return float(error.max() / max(size, _SMALLEST_SIZE))


def _tolerances(truth: Truth, error: Array, floor: Array | float) -> tuple[Array, dict[str, Array]]:
    """How far rounding can move each value, and the values that each allowance brought within that."""
    tolerance = np.broadcast_to(ROUNDINGS * np.asarray(floor), error.shape).astype(float)
    streams, decided = Streams("values"), {}
    for allowance in ALLOWANCES:
        if not (before := error > tolerance).any():
            break
        for amount in allowance(truth, error, tolerance, streams.named(name_of(allowance))):
            tolerance = np.fmax(tolerance, np.where(error > tolerance, amount, 0))
            if not (error > tolerance).any():
                break
        decided[name_of(allowance)] = before & (error <= tolerance)
    return tolerance, decided
