"""No entry fails until differences, taken with every care, have confirmed it."""

import numpy as np

from gradaudit.numerics import tolerance
from gradaudit.numerics.differences import MARGIN, Array, Direction, Estimate
from gradaudit.numerics.problem import Problem
from gradaudit.numerics.table import Outcome, Spot, Table

_ATTEMPTS = 16  # entries of one table that are examined; each costs hundreds of calls
_NON_FINITE_ATTEMPTS = 4
_NOISY = 1e-8  # a relative error bar that float64 arithmetic stays far below
_COUPLED = 16  # outputs that move together


class WrongWitness(Exception):
    """The witness, not the subject, disagrees with the differences."""


def settle(problem: Problem, outcome: Outcome, table: Table) -> bool:
    """Add a table to the outcome, and confirm or clear its entries that miss. True if one is confirmed."""
    outcome.tables.append(table)
    if not table.wrong.any():
        return False
    broken = np.argwhere(table.judged & ~np.isfinite(table.theoretical))
    for row, column in problem.rng.permutation(broken)[:_NON_FINITE_ATTEMPTS]:
        if _examine(problem, outcome, Spot(table, int(row), int(column))):
            return True
    table.judged &= np.isfinite(table.theoretical)

    widened: set[int] = set()
    attempts = 0
    while (wrong := table.wrong).any():
        row, column = divmod(int(np.where(wrong, table.error, 0).argmax()), wrong.shape[1])
        if row not in widened:
            widened.add(row)
            tolerance.widen(problem, table, row)
        elif _examine(problem, outcome, Spot(table, row, column)):
            return True
        elif (attempts := attempts + 1) == _ATTEMPTS or ("staircase", table.block) in outcome.doubts:
            if table.wrong.any():
                outcome.doubts.append(("too sensitive", table.block))
            table.judged &= ~table.wrong
    return False


def _examine(problem: Problem, outcome: Outcome, spot: Spot) -> bool:
    """Confirm one entry as the outcome's failure, or else leave it passing or unjudged."""
    table, at = spot.table, spot.at
    direction, weights = problem.line(table.block, table.seeds[spot.row], spot.column)
    theoretical, scale = table.theoretical[at], table.scale[spot.row]
    truth = problem.oracle.careful(direction, weights=weights, hint=theoretical)
    value, bar = truth.value[0], truth.bar[0]
    table.judged[at] = False
    if not tolerance.can_judge(problem, table.block, truth, np.maximum(scale, tolerance.scale_of(problem, truth))):
        return False

    allowed = table.tolerance[at] if problem.bound is not None else max(table.tolerance[at], MARGIN * bar)
    error = abs(theoretical - value)
    if error <= allowed and table.witnessed and abs(table.numerical[at] - value) > 2 * allowed:
        raise WrongWitness
    if not error <= allowed:
        if not np.isfinite(theoretical) and _is_contaminated(problem, direction, weights):
            return False
        if value == 0 and np.isfinite(theoretical) and _is_staircase(problem, direction, weights):
            outcome.doubts.append(("staircase", table.block))
            return False
        if bar > _NOISY * max(abs(value), scale[0]) and _is_frozen(problem, direction, weights, theoretical, error):
            return False
        gap = error if np.isfinite(error) else abs(value)
        if _is_corner(problem, direction, weights, value, gap) or _is_unstable(
            problem, direction, weights, theoretical, gap
        ):
            return False
        outcome.failure = spot
    table.judged[at], table.numerical[at], table.tolerance[at] = True, value, allowed
    return outcome.failure is not None


def _is_contaminated(problem: Problem, direction: Direction, weights: Array) -> bool:
    """Autodiff turns a zero seed times an infinite slope elsewhere into NaN. Is there such a slope?"""
    if problem.origin.order > 1 and not problem.origin.is_finite:
        return True
    if problem.reverse:
        weights = problem.signed(problem.outputs)
    else:
        direction = Direction(slice(None), problem.signed(problem.x.size))
    slope = problem.oracle.careful(direction, weights=weights)
    smooth = MARGIN * slope.bar <= np.maximum(abs(slope.value) / 4, problem.oracle.eps**0.4)
    return not (smooth & (abs(slope.value) < problem.huge / 2)).all()


def _is_staircase(problem: Problem, direction: Direction, weights: Array) -> bool:
    """Flat wherever one looks, and yet on several levels: a quantiser, whose gradient is a convention."""
    if problem.oracle.is_half:
        return False
    used = weights != 0
    unit = max(problem.oracle.magnitudes[direction.where].max(), 1)
    steps = [side * unit * 0.61 * 2.0**power for side in (1, -1) for power in range(-5, 5)]
    levels, beside = (
        np.array([problem.oracle.change(direction, step * stretch)[used] @ weights[used] for step in steps])
        for stretch in (1, 1 + 2**-12)
    )
    return len(set(levels[np.isfinite(levels)])) >= 3 and np.sum(levels != beside) <= 1


def _is_frozen(problem: Problem, direction: Direction, weights: Array, theoretical: float, error: float) -> bool:
    """A float32 sum over many inputs does not notice a small step in one, so its share of the slope goes missing.

    Long steps move it, and all the outputs that depend on it. Curvature cannot mimic that at two lengths in a row.
    """
    used = weights != 0
    if not np.isfinite(error) or used.sum() < _COUPLED:
        return False
    unit, agreed = problem.oracle.magnitudes[direction.where].max(), False
    still = problem.oracle.change(direction, unit * max(problem.oracle.eps, tolerance.FLOAT32_EPS) ** 0.55)[used] == 0
    for step in unit * 2.0 ** np.arange(6, -5, -1):
        rise = problem.oracle.rise(direction, step)[used]
        # Without this, any function that saturates would agree with a zero gradient.
        thawed = np.count_nonzero(rise[still]) >= max(_COUPLED, np.count_nonzero(rise) / 2)
        agrees = thawed and abs(rise @ weights[used] / (2 * step) - theoretical) < error / 3
        if agrees and agreed:
            return True
        agreed = bool(agrees)
    return False


def _is_corner(problem: Problem, direction: Direction, weights: Array, slope: float, error: float) -> bool:
    """A kink that the line through the point does not show, such as the median of equal numbers.

    A parallel line shows it. Unlike curvature or noise, it then looks the same at any distance.
    """
    used, moving = weights != 0, direction.values != 0
    for _ in range(2):
        shift = problem.shake(2**-8)
        step = 2 * max(abs(shift[direction.where][moving]).max(), 2**-8 * abs(problem.x[direction.where][moving]).max())
        deviations = []
        for scale in (1, 1 / 16):
            parallel = problem.oracle.at(problem.x + scale * shift)
            rise = parallel.rise(direction, scale * step)
            deviations.append(rise[used] @ weights[used] / (2 * scale * step) - slope)
        far, near = deviations
        if abs(near) > error / 200 and abs(far - near) < abs(near) / 8:
            return True
    return False


def _is_unstable(problem: Problem, direction: Direction, weights: Array, theoretical: float, error: float) -> bool:
    """Whether the true derivative itself moves by `error` within rounding distance, as it does beside a kink."""
    rounding = tolerance.SHAKE * problem.eps if problem.bound is None else 0
    # Differences cannot see between points that are closer than this.
    size = max(rounding, problem.oracle.eps**0.42)
    spread = _spread(problem, direction, weights, theoretical, size, error)
    if not np.isfinite(spread):
        return True
    if not np.isfinite(theoretical):
        return bool(spread > max(error, problem.oracle.eps**0.4)) and _stays(problem, direction, weights, size, spread)
    if error > tolerance.SLACK * spread:
        return False
    return error <= tolerance.SLACK * spread * rounding / size or _stays(problem, direction, weights, size, spread)


def _stays(problem: Problem, direction: Direction, weights: Array, size: float, spread: float) -> bool:
    """A smooth function's spread shrinks with the distance, and a kink's does not."""
    return _spread(problem, direction, weights, np.nan, size / 32, spread / 32) > spread / 4


def _spread(problem: Problem, direction: Direction, weights: Array, hint: float, size: float, error: float) -> float:
    """The range of the numerical derivative over points around this one."""
    estimates: list[Estimate] = []
    for _ in range(4 if problem.x.size < 10**5 else 2):
        shift = problem.shake(size)
        for side in (1, -1):
            nearby = problem.oracle.at(problem.x + side * shift)
            estimate = nearby.quick(direction, weights)
            if not estimate.bar[0] <= nearby.accuracy * max(abs(estimate.value[0]), error):
                estimate = nearby.careful(direction, weights=weights, hint=hint)
            estimates.append(estimate)
    value, bar = np.array(estimates)[..., 0].T
    return float(np.max(value + bar) - np.min(value - bar))
