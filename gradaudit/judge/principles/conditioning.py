"""The problem is ill-conditioned: rounding the inputs changes the true gradient by as much as the error."""

import numpy as np

from gradaudit.judge.ladder import Array
from gradaudit.judge.miss import Miss, Offers, Range, Unjudged
from gradaudit.judge.status import Status
from gradaudit.judge.streams import Random
from gradaudit.judge.tolerance import PAIRS, SHAKE, SLACK
from gradaudit.support.arrays import moved

_OFFERS = (2, 4, PAIRS)  # the pairs after which a range is tried; the first two clear most misses
_HOPELESS = 8  # times a range: more pairs will not widen it that much
_REPEATS, _STEADY = 3, 1 / 256  # at the same point; and the share of the error that they may differ by, beyond rounding
_VECTOR_SHAKE = 1.5  # in eps: a rounding of the vector, and of the product that it goes into
# Inputs move by thousands of the oracle's ulps, so that a moved point does not land on a tie again. A narrow oracle
# cannot spare that many, and moves by its eps to this power.
_CLEAR_ULPS, _CLEAR_DIGITS = 2**14, 0.6
_ACROSS_POINTS, _MOSTLY_RIGHT = 16, 1 / 4  # a kink within rounding distance has over a quarter of them on either side
_ACROSS_GLANCE = 4  # points; beside a kink, a kernel is right at most of them


def ill_conditioned(miss: Miss, rng: Random) -> Offers:
    """The range of the true entry within a few roundings of the point. A bug at the point itself is left out of it."""
    problem, seen, still = miss.problem, Range(), Range()
    if problem.bound is not None:
        return
    clear = min(_CLEAR_ULPS * problem.oracle.eps, problem.oracle.eps**_CLEAR_DIGITS)
    size = max(SHAKE * problem.eps, clear if miss.evidence.source != "values" else 0)
    # A gradient that scatters by itself says nothing of the problem.
    for _ in range(_REPEATS):
        still.add(miss.precise(problem.x.copy(), miss.vector))
    is_steady = still.width <= np.maximum(_STEADY * miss.error, miss.ceiling)
    for pair in range(1, PAIRS + 1):
        shift, wobble = problem.shake(size, rng), problem.wobble(miss.vector, _VECTOR_SHAKE * problem.eps, rng)
        for side in (1, -1):
            seen.add(miss.precise(miss.point(shift, side), moved(miss.vector, wobble, side)))
        if pair in _OFFERS:
            yield (
                SLACK
                * is_steady
                * (seen.width_with(miss.numerical) if miss.evidence.source == "values" else seen.width)
            )
            if problem.is_large and pair > _OFFERS[0] and (_HOPELESS * seen.width < miss.error)[miss.is_open].all():
                break
    if miss.has_truth and miss.evidence.source not in ("rule", "values"):
        yield Unjudged(_is_rounded_across(miss, rng), Status.SENSITIVE)


def _is_rounded_across(miss: Miss, rng: Random) -> Array:
    """A small input that is added to a larger number, as a pixel coordinate is, can be rounded across a kink.

    The gradient is then the true one from the other side, and at points beside this one the kernel is right.
    """
    problem = miss.problem
    reach = SHAKE * problem.eps * np.maximum(abs(problem.x), 1)
    across, stayed, right = np.zeros((3, miss.columns.size), np.uint8)
    for turn in range(1, _ACROSS_POINTS + 1):
        truth, error = miss.measured(miss.point(reach * rng.uniform(-1, 1, reach.size)), miss.vector)
        # How far it went from the true entry here towards the computed one.
        progress = (truth - miss.numerical) / (miss.theoretical - miss.numerical)
        across += progress > 0.5
        stayed += abs(progress) < 0.5
        right += abs(error) < miss.error / 2
        if turn == _ACROSS_GLANCE and problem.is_large and not right[miss.is_open].any():
            break
    return (across > 0) & (stayed >= 2) & (right >= _MOSTLY_RIGHT * _ACROSS_POINTS)
