"""There is no derivative, and the gradient is a convention."""

import numpy as np

from gradaudit.judge.awkward import awkward, bend
from gradaudit.judge.ladder import Array
from gradaudit.judge.miss import Miss, Offers, Unjudged
from gradaudit.judge.status import Status
from gradaudit.judge.streams import Random, signed
from gradaudit.support.arrays import largest

# Steps from 2% of an input to 40 times it, at an odd ratio, so that they do not land on the stairs' edges.
_STAIR_STEPS = [side * 0.61 * 2.0**power for side in (1, -1) for power in range(-5, 7)]
_STAIR_STRETCH = 1 + 2**-12  # a step this much longer ends on the same stair
_HALF_STRETCH, _HALF_EDGES = 1 + 2**-5, 1 / 8  # half precision needs a longer one, which this share may fail
_STAIR_NOISE, _STAIR_HEIGHT = 2, 8  # in eps of the output; and in that noise, the least height of a stair
_FINEST_STAIR = 1e-12  # of the output; float64 noise grows with a long step
_STAIR_HALVINGS = 40  # after which no ramp is left

_LINES = 4  # parallel ones
_ASIDE, _ASIDE_DIGITS = 2**-8, 0.25  # the most that a parallel line is off, and as a power of eps: far above rounding
_CLOSER = 1 / 16  # at this share of that distance, curvature has shrunk and a corner has not
_CORNER_SHARE = 1 / 200  # of the error; in a wide tie, one line shows only a small part of the corner
_SAME = 1 / 8  # the most that a corner's look changes between the two distances


def no_derivative(miss: Miss, rng: Random) -> Offers:
    """Kinks that the entry's own line does not show. One that it does show leaves the entry out before it can miss."""
    if not miss.by_differences:
        # Two right implementations may differ at a kink.
        if miss.evidence.source in ("witness", "reference"):
            yield Unjudged(miss.is_awkward & miss.problem.reverse, Status.KINK)
        return
    if miss.is_flat:
        # One output of a choice may never be chosen, whatever this input does.
        everything = signed(rng, miss.problem.outputs) * miss.problem.alive
        yield Unjudged(_has_stairs(miss, miss.line[1]) or _has_stairs(miss, everything), Status.STAIRCASE)
        yield Unjudged(_matters_in_a_tie(miss, rng), Status.KINK)
    yield Unjudged(any(_kinks_meet(miss, rng) for _ in range(_LINES)), Status.KINK)


def _kinks_meet(miss: Miss, rng: Random) -> bool:
    """The entry's slope is another on a parallel line, as in the median of a tie, or with many units at zero.

    Unlike curvature or noise, that looks the same at any distance.
    """
    problem, direction = miss.problem, miss.line[0]
    aside = min(_ASIDE, problem.oracle.eps**_ASIDE_DIGITS)
    moving, shift = direction.values != 0, problem.shake(aside, rng)
    reach = max(abs(shift[direction.where][moving]).max(), aside * abs(problem.x[direction.where][moving]).max())
    if moving.sum() == 1:
        shift[direction.where][moving] = 0
    held = ~np.isfinite(problem.x) | (awkward(problem).found & ~miss.is_awkward[0])
    deviations = []
    for share in (1, _CLOSER):
        step = 2 * share * reach
        rise = problem.oracle.at(np.where(held, problem.x, problem.x + share * shift)).rise(direction, step)
        deviations.append(miss.weighted(rise) / (2 * step) - miss.numerical[0])
    far, near = deviations
    return bool(abs(near) > _CORNER_SHARE * miss.error[0] and abs(far - near) < _SAME * abs(near))


def _matters_in_a_tie(miss: Miss, rng: Random) -> bool:
    """The input has no effect alone, and with its equals it has, as in a mode."""
    problem, (direction, weights) = miss.problem, miss.line
    moving = direction.where.start + np.flatnonzero(direction.values)
    tied = problem.x == problem.x[moving[0]]
    if moving.size != 1 or not (others := np.flatnonzero(tied & awkward(problem).found)).size:
        return False
    # An equal input that has a kink all by itself is no partner of this one.
    alone = np.arange(tied.size) == rng.choice(others)
    return bool(bend(problem, tied, rng, weights != 0) and not bend(problem, alone, rng, weights != 0))


def _has_stairs(miss: Miss, weights: Array) -> bool:
    """Flat wherever one looks, and yet on several levels: a quantiser or a choice."""
    oracle, direction, used = miss.problem.oracle, miss.line[0], weights != 0
    unit = max(oracle.unit(direction.where), 1)
    # A straight-through estimator adds a number and takes it away again, which leaves its rounding.
    noise = max(_STAIR_NOISE * oracle.eps, _FINEST_STAIR) * largest(oracle.y) * largest(weights)

    def level(step: float) -> float:
        return float(oracle.change(direction, unit * step)[used] @ weights[used])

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
