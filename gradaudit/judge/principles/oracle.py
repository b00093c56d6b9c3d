"""The oracle cannot tell: its own rounding hides the slope, in a way that no error bar shows."""

import numpy as np

from gradaudit.judge.differences import FLOAT32_EPS
from gradaudit.judge.miss import Miss, Offers, Range, Unjudged
from gradaudit.judge.status import Status
from gradaudit.judge.streams import Random
from gradaudit.judge.tolerance import SLACK
from gradaudit.support.arrays import largest

_NOISY = 1e-8  # a relative error bar that float64 arithmetic stays far below
_COUPLED = 16  # outputs that move together
_SMALL_STEP_DIGITS = 0.55  # float32's eps to this power is about the step that its slopes come from
_LONG_STEPS = 2.0 ** np.arange(6, -5, -1)  # times the input
_THAWED = 1 / 3  # a long step must leave less than this of the error
_FLAT_ULPS, _SHORT_ULPS = 4, 2  # of an output, which rounding stays within; and of an input

_SEPARATION_DIGITS = 0.42  # differences cannot see between points closer than the oracle's eps to this power
_SHRINK, _STAYS = 1 / 32, 1 / 4  # at the first share of the distance, a kink keeps over the second of its spread
_PAIRS, _PAIRS_IF_LARGE = 4, 2  # each point costs a ladder


def blind_oracle(miss: Miss, rng: Random) -> Offers:
    """Steps of another length, or from another point, take the kernel's side."""
    if miss.by_differences:
        yield Unjudged(_is_frozen(miss) or _is_flat_by_rounding(miss) or _is_too_fast(miss), Status.NOISY)
        yield Unjudged(miss.evidence.source != "sides" and _is_blurred(miss, rng), Status.NOISY)


def _is_frozen(miss: Miss) -> bool:
    """A float32 sum over many inputs does not notice a small step in one, so its share of the slope goes missing.

    Long steps move it, and all the outputs that depend on it. Curvature cannot mimic that at two lengths in a row.
    """
    oracle, (direction, weights) = miss.problem.oracle, miss.line
    used = weights != 0
    if miss.bar[0] <= _NOISY * max(abs(miss.numerical[0]), miss.scale) or used.sum() < _COUPLED:
        return False
    unit, agreed = oracle.unit(direction.where), False
    still = used & (oracle.change(direction, unit * max(oracle.eps, FLOAT32_EPS) ** _SMALL_STEP_DIGITS) == 0)
    for step in unit * _LONG_STEPS:
        rise = oracle.rise(direction, step)
        # Without this, any function that saturates would agree with a zero gradient.
        thawed = np.count_nonzero(rise[still]) >= max(_COUPLED, np.count_nonzero(rise[used]) / 2)
        agrees = thawed and abs(miss.weighted(rise) / (2 * step) - miss.theoretical[0]) < _THAWED * miss.error[0]
        if agrees and agreed:
            return True
        agreed = bool(agrees)
    return False


def _is_flat_by_rounding(miss: Miss) -> bool:
    """An oracle that subtracts nearly equal numbers, as in 1 - cos(x), is flat until the step is long."""
    oracle, (direction, weights), error = miss.problem.oracle, miss.line, miss.error[0]
    if not abs(miss.numerical[0]) < _THAWED * error:
        return False
    # At this step, the error amounts to a few ulps of a term as large as the input, or of 1.
    step = _FLAT_ULPS * oracle.eps * max(oracle.unit(direction.where), 1) * largest(weights) / error
    if step > 1 and oracle.is_narrow:
        return True
    # Float64 has to show the rise, or it would excuse any fault in a function whose values are tiny.
    step = min(step, 1)
    unseen = miss.weighted(oracle.rise(direction, step)) - 2 * step * miss.numerical[0]
    return bool(abs(unseen) > _THAWED * error * step)


def _is_too_fast(miss: Miss) -> bool:
    """A function that turns within a narrow oracle's shortest steps, as a texture does, looks flat at long ones."""
    oracle, (direction, weights), error = miss.problem.oracle, miss.line, miss.error[0]
    if not (oracle.is_narrow and abs(miss.numerical[0]) < _THAWED * error):
        return False
    unit = oracle.unit(direction.where)
    step = _SHORT_ULPS * oracle.eps * unit / largest(direction.values)
    for side in (step, -step):
        change = oracle.change(direction, side)
        # Terms as large as the input, or as 1, may cancel in an output, and leave their rounding.
        terms = largest(np.maximum(oracle.sizes(oracle.y), max(unit, 1)) * weights * (change != 0))
        rise = miss.weighted(change) * np.sign(side * miss.theoretical[0])
        if rise > max(_THAWED * error * step, _FLAT_ULPS * oracle.eps * terms):
            return True
    return False


def _is_blurred(miss: Miss, rng: Random) -> bool:
    """A kink is too near for differences to keep to one side. A curve's spread would shrink with the distance."""
    size = miss.problem.oracle.eps**_SEPARATION_DIGITS
    spread = _spread(miss, rng, miss.theoretical[0], size, miss.error[0])
    if miss.error[0] > SLACK * spread:
        return False
    return _spread(miss, rng, np.nan, _SHRINK * size, _SHRINK * spread) > _STAYS * spread


def _spread(miss: Miss, rng: Random, hint: float, size: float, error: float) -> float:
    """The range of the numerical derivative over points around this one, as far as it bears on `error`."""
    problem, (direction, weights), seen = miss.problem, miss.line, Range()
    for _ in range(_PAIRS_IF_LARGE if problem.is_large else _PAIRS):
        shift = problem.shake(size, rng)
        for side in (1, -1):
            nearby = problem.oracle.at(miss.point(shift, side))
            value, bar = nearby.quick(direction, weights)
            if not bar[0] <= nearby.accuracy * max(abs(value[0]), error):
                value, bar = nearby.careful(direction, weights=weights, hint=hint)
            for end in (value - bar, value + bar) if np.isfinite(bar[0]) else ():
                seen.add(end)
    return float(seen.width.max())
