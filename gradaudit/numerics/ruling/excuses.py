"""Excuses: reasons why an entry that no allowance explains, and that careful differences contradict, is no fault.

An excused entry is not judged. Each excuse costs up to hundreds of calls, so it is asked about one entry at a time.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from gradaudit.model.arrays import dot
from gradaudit.numerics.differences import FLOAT32_EPS, Direction
from gradaudit.numerics.ladder import MARGIN, Array, Estimate
from gradaudit.numerics.problem import Problem, moved
from gradaudit.numerics.ruling.tolerance import SHAKE, SLACK, largest
from gradaudit.numerics.status import Status
from gradaudit.numerics.streams import Random, signed

_SMOOTH_BARS = 1 / 4  # of a slope; with wider bars there is a kink or a pole on the line

# Steps from 2% of an input to 40 times it, at an odd ratio, so that they do not land on the stairs' edges.
_STAIR_STEPS = [side * 0.61 * 2.0**power for side in (1, -1) for power in range(-5, 7)]
_STAIR_STRETCH = 1 + 2**-12  # a step this much longer ends on the same stair
_HALF_STRETCH, _HALF_EDGES = (
    1 + 2**-5,
    1 / 8,
)  # half precision needs a longer one, which this share may fail
_STAIR_NOISE, _STAIR_HEIGHT = 2, 8  # in eps of the output; and in that noise, the least height of a stair
_FINEST_STAIR = 1e-12  # of the output; float64 noise grows with a long step
_STAIR_HALVINGS = 40  # after which no ramp is left

_NOISY = 1e-8  # a relative error bar that float64 arithmetic stays far below
_COUPLED = 16  # outputs that move together
_SMALL_STEP_DIGITS = 0.55  # float32's eps to this power is about the step that its slopes come from
_LONG_STEPS = 2.0 ** np.arange(6, -5, -1)  # times the input
_THAWED = 1 / 3  # a long step must leave less than this of the error
_FLAT_ULPS = 4

_ASIDE = 2**-8  # the distance of a parallel line, relative to the inputs: far above rounding, and still local
_CLOSER = 1 / 16  # at this share of that distance, curvature has shrunk and a corner has not
_CORNER_SHARE = 1 / 200  # of the error; in a wide tie, one line shows only a small part of the corner
_SAME = 1 / 8  # the most that a corner's look changes between the two distances

_SEPARATION_DIGITS = 0.42  # differences cannot see between points closer than the oracle's eps to this power
_SHRINK, _STAYS = 1 / 32, 1 / 4  # at the first share of the distance, a kink keeps over the second of its spread
_PAIRS, _PAIRS_IF_LARGE = 4, 2  # each point costs a ladder

_ACROSS_POINTS, _MOSTLY_RIGHT = 16, 1 / 4  # a kink within rounding distance has over a quarter of them on either side
_ACROSS_GLANCE = 4  # points; beside a kink, a kernel is right at most of them


@dataclass(frozen=True)
class Suspect:
    """An entry, as the derivative of the outputs' sum under `weights` along `direction`."""

    problem: Problem
    direction: Direction
    weights: Array
    theoretical: float
    slope: float  # from the whole ladder, as is its bar
    bar: float
    scale: float

    @property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.theoretical))

    @property
    def error(self) -> float:
        """What has to be explained. For a gradient that is NaN or infinite, that is the whole slope."""
        return abs(self.theoretical - self.slope) if self.is_finite else abs(self.slope)

    def computed(self, point: Array) -> float:
        """What the kernel gives for this entry at another point."""
        problem, (where, values) = self.problem, self.direction
        if problem.reverse:
            return dot(problem.subject(point, self.weights)[where], values)
        tangent = np.zeros(point.size)
        tangent[where] = values
        return self.weighted(problem.subject(point, tangent))

    def weighted(self, change: Array) -> float:
        used = self.weights != 0  # an output with no weight may be NaN
        return dot(change[used], self.weights[used])


def contamination(suspect: Suspect, rng: Random) -> bool:
    """Autodiff turns a zero times an infinite slope elsewhere into NaN, and there is such a slope."""
    problem, direction, weights = suspect.problem, suspect.direction, suspect.weights
    if suspect.is_finite:
        return False
    if problem.origin.order > 1 and not problem.origin.is_finite:
        return True
    if problem.reverse:
        weights = signed(rng, problem.outputs)
    else:
        direction = Direction(slice(None), signed(rng, problem.x.size))
    slope = problem.oracle.careful(direction, weights=weights)
    smooth = MARGIN * slope.bar <= np.maximum(_SMOOTH_BARS * abs(slope.value), problem.oracle.negligible)
    return not (smooth & (abs(slope.value) < problem.huge / 2)).all()


def staircase(suspect: Suspect, rng: Random) -> bool:
    """Flat wherever one looks, and yet on several levels: a quantiser or a choice, whose gradient is a convention."""
    if abs(suspect.slope) > MARGIN * suspect.bar or not suspect.is_finite:
        return False
    # One output of a choice may never be chosen, whatever this input does.
    everything = signed(rng, suspect.weights.size) * suspect.problem.alive
    return _has_stairs(suspect) or _has_stairs(replace(suspect, weights=everything))


def tied_majority(suspect: Suspect, rng: Random) -> bool:
    """Equal inputs that matter only together, as in a mode. Their slopes do not add up, so there is no derivative."""
    problem, direction = suspect.problem, suspect.direction
    moving = direction.where.start + np.flatnonzero(direction.values)
    if moving.size != 1 or abs(suspect.slope) > MARGIN * suspect.bar or not suspect.is_finite:
        return False
    where = next(block for block in problem.blocks if block.start <= moving[0] < block.stop)
    tied = (problem.x[where] == problem.x[moving[0]]).astype(float)
    if tied.sum() < 2:
        return False
    share = tied * rng.uniform(0, 1, tied.size)
    whole, first, second = (
        problem.oracle.careful(Direction(where, values), weights=suspect.weights)
        for values in (tied, share, tied - share)
    )
    gap = abs(whole.value - first.value - second.value) - MARGIN * whole.bar
    return bool(np.isfinite(whole.bar) and not gap + first.bar + second.bar <= _CORNER_SHARE * suspect.error)


def frozen_sum(suspect: Suspect, rng: Random) -> bool:
    """A float32 sum over many inputs does not notice a small step in one, so its share of the slope goes missing.

    Long steps move it, and all the outputs that depend on it. Curvature cannot mimic that at two lengths in a row.
    """
    oracle, direction, used = suspect.problem.oracle, suspect.direction, suspect.weights != 0
    is_noisy = suspect.bar > _NOISY * max(abs(suspect.slope), suspect.scale)
    if not is_noisy or not suspect.is_finite or used.sum() < _COUPLED:
        return False
    unit, agreed = oracle.unit(direction.where), False
    still = used & (oracle.change(direction, unit * max(oracle.eps, FLOAT32_EPS) ** _SMALL_STEP_DIGITS) == 0)
    for step in unit * _LONG_STEPS:
        rise = oracle.rise(direction, step)
        # Without this, any function that saturates would agree with a zero gradient.
        thawed = np.count_nonzero(rise[still]) >= max(_COUPLED, np.count_nonzero(rise[used]) / 2)
        agrees = thawed and abs(suspect.weighted(rise) / (2 * step) - suspect.theoretical) < _THAWED * suspect.error
        if agrees and agreed:
            return True
        agreed = bool(agrees)
    return False


def flat_oracle(suspect: Suspect, rng: Random) -> bool:
    """An oracle that subtracts nearly equal numbers, as in 1 - cos(x), is flat until the step is long."""
    oracle, direction = suspect.problem.oracle, suspect.direction
    if not (suspect.is_finite and abs(suspect.slope) < _THAWED * suspect.error):
        return False
    # At this step, the error amounts to a few ulps of a term as large as the input, or of 1.
    step = _FLAT_ULPS * oracle.eps * max(oracle.unit(direction.where), 1) * largest(suspect.weights)
    step /= suspect.error
    if step > 1 and oracle.is_narrow:
        return True
    # Float64 has to show the rise, or it would excuse any fault in a function whose values are tiny.
    step = min(step, 1)
    return not abs(suspect.weighted(oracle.rise(direction, step))) <= _THAWED * suspect.error * step


def hidden_corner(suspect: Suspect, rng: Random) -> bool:
    """A kink that the line through the point does not show, such as the median of equal numbers.

    A parallel line shows it. Unlike curvature or noise, it then looks the same at any distance.
    """
    problem, direction = suspect.problem, suspect.direction
    moving = direction.values != 0
    for _ in range(2):
        shift = problem.shake(_ASIDE, rng)
        reach = max(abs(shift[direction.where][moving]).max(), _ASIDE * abs(problem.x[direction.where][moving]).max())
        deviations = []
        for share in (1, _CLOSER):
            step = 2 * share * reach
            rise = problem.oracle.at(moved(problem.x, shift, share)).rise(direction, step)
            deviations.append(suspect.weighted(rise) / (2 * step) - suspect.slope)
        far, near = deviations
        if abs(near) > _CORNER_SHARE * suspect.error and abs(far - near) < _SAME * abs(near):
            return True
    return False


def instability(suspect: Suspect, rng: Random) -> bool:
    """The true derivative itself moves by the error within rounding distance, as it does beside a kink."""
    problem, error = suspect.problem, suspect.error
    rounding = SHAKE * problem.eps if problem.bound is None else 0
    size = max(rounding, problem.oracle.eps**_SEPARATION_DIGITS)
    spread = _spread(suspect, rng, suspect.theoretical, size, error)

    def stays() -> bool:
        """A smooth function's spread shrinks with the distance, and a kink's does not."""
        return _spread(suspect, rng, np.nan, _SHRINK * size, _SHRINK * spread) > _STAYS * spread

    if not np.isfinite(spread):
        return True
    if not suspect.is_finite:
        return spread > max(error, problem.oracle.negligible) and stays()
    return error <= SLACK * spread and (error <= SLACK * spread * rounding / size or stays())


def rounded_across(suspect: Suspect, rng: Random) -> bool:
    """A small input that is added to a larger number, as a pixel coordinate is, can be rounded across a kink.

    The gradient is then the true one from the other side, and at points beside this one the kernel is right.
    """
    problem = suspect.problem
    if not suspect.is_finite or problem.bound is not None:
        return False
    reach = SHAKE * problem.eps * np.maximum(abs(np.nan_to_num(problem.x, posinf=0, neginf=0)), 1)
    truths, errors = [], []
    for _ in range(_ACROSS_POINTS):
        point = problem.round_point(problem.x + reach * rng.uniform(-1, 1, reach.size))
        truths.append(problem.oracle.at(point).quick(suspect.direction, suspect.weights).value[0])
        errors.append(suspect.computed(point) - truths[-1])
        if problem.is_large and len(errors) == _ACROSS_GLANCE and not (abs(np.array(errors)) < suspect.error / 2).any():
            return False
    # How far each went from the true slope here towards the computed one.
    progress = (np.array(truths) - suspect.slope) / (suspect.theoretical - suspect.slope)
    has_two_sides = (progress > 0.5).any() and np.sum(abs(progress) < 0.5) >= 2
    return bool(has_two_sides and np.mean(abs(np.array(errors)) < suspect.error / 2) >= _MOSTLY_RIGHT)


# In the order in which they are asked, each with the status that it gives.
EXCUSES: dict[Callable[[Suspect, Random], bool], Status] = {
    contamination: Status.CONTAMINATED,
    staircase: Status.STAIRCASE,
    frozen_sum: Status.FROZEN,
    flat_oracle: Status.NOISY,
    hidden_corner: Status.KINK,
    tied_majority: Status.KINK,
    instability: Status.SENSITIVE,
    rounded_across: Status.SENSITIVE,
}


def _has_stairs(suspect: Suspect) -> bool:
    oracle, direction = suspect.problem.oracle, suspect.direction
    unit = max(oracle.unit(direction.where), 1)
    # A straight-through estimator adds a number and takes it away again, which leaves its rounding.
    noise = max(_STAIR_NOISE * oracle.eps, _FINEST_STAIR) * largest(oracle.y) * largest(suspect.weights)

    def level(step: float) -> float:
        return suspect.weighted(oracle.change(direction, unit * step))

    stretch, edges = (_HALF_STRETCH, len(_STAIR_STEPS) * _HALF_EDGES) if oracle.is_half else (_STAIR_STRETCH, 1)
    levels, beside = (np.array([level(step * factor) for step in _STAIR_STEPS]) for factor in (1, stretch))
    risen = [step for step, height in zip(_STAIR_STEPS, levels, strict=True) if abs(height) > _STAIR_HEIGHT * noise]
    if np.sum(~(abs(levels - beside) <= noise)) > edges or not risen:
        return False
    # A ramp between two flats, as in a clamp, has a true gradient. Halving tells it from a jump.
    steps = [0, min(risen, key=abs)]
    heights = [0, level(steps[1])]
    for _ in range(_STAIR_HALVINGS):
        middle = level(sum(steps) / 2)
        side = int(abs(middle - heights[0]) > abs(middle - heights[1]))
        steps[side], heights[side] = sum(steps) / 2, middle
    return bool(abs(heights[1] - heights[0]) > _STAIR_HEIGHT * noise / 2)


def _spread(suspect: Suspect, rng: Random, hint: float, size: float, error: float) -> float:
    """The range of the numerical derivative over points around this one, as far as it bears on `error`."""
    problem, direction, weights = suspect.problem, suspect.direction, suspect.weights
    estimates: list[Estimate] = []
    for _ in range(_PAIRS_IF_LARGE if problem.is_large else _PAIRS):
        shift = problem.shake(size, rng)
        for side in (1, -1):
            nearby = problem.oracle.at(moved(problem.x, shift, side))
            estimate = nearby.quick(direction, weights)
            if not estimate.bar[0] <= nearby.accuracy * max(abs(estimate.value[0]), error):
                estimate = nearby.careful(direction, weights=weights, hint=hint)
            estimates.append(estimate)
    value, bar = np.array(estimates)[..., 0].T
    return float(np.max(value + bar) - np.min(value - bar))
