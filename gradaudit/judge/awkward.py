"""The inputs that sit on a kink, a jump or the edge of the domain. With those held still, the rest is smooth."""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from gradaudit.judge.ladder import RATIO, Array
from gradaudit.judge.problem import Problem, once
from gradaudit.judge.streams import Random, signed
from gradaudit.support.arrays import masked, moved, piecewise, spans

_STEP_DIGITS, _LONGEST_STEP = 0.45, 2**-6  # the shortest of three steps, as a power of eps; and the most that it is
_ABOVE_ROUNDING, _NOISE_DIGITS = 16, 0.75  # ulps of an output; and what cancellation may leave, as a power of eps
_STEADY, _STEADY_IF_NARROW = 0.01, 0.1  # the most that a kink's or a jump's measure changes from step to step
_CUSP = 0.35  # a kink's measure shrinks to a quarter with the step, that of a root to a half, and a jump's not at all
_TESTS, _TESTS_IF_LARGE = 64, 32  # of groups of inputs, at up to nine calls each
_GUESSES = 3  # each shows about two more members of every tie
_ROUND = 4  # most jumps are at multiples of one over this
_FEW = 32  # equal inputs, which are worth telling apart


class Bend(IntEnum):
    SMOOTH = 0
    KINK = 1
    BREAK = 2  # a jump, an infinite slope or an edge


class Awkward(NamedTuple):
    """Masks over the point."""

    found: Array
    unsorted: Array  # some of these are awkward too, and the tests ran out before they told which


class _Group(NamedTuple):
    inputs: Array
    bend: Bend
    is_guessed: bool  # the gradient jumps at each of them


@once
def awkward(problem: Problem) -> Awkward:
    """By tests of groups, which are halved while they are not smooth."""
    rng, free = problem.streams.named("awkward"), np.isfinite(problem.x)
    found = Awkward(~free, np.zeros_like(free))
    if not bend(problem, free, rng):
        return found
    guessed = _guessed(problem, free, rng) if problem.reverse else ~free & free
    waiting = _rough(problem, rng, [(np.flatnonzero(guessed), True), (np.flatnonzero(free & ~guessed), False)])
    waiting = waiting or [_Group(np.flatnonzero(free), Bend.BREAK, False)]
    tests = _TESTS_IF_LARGE if problem.is_large else _TESTS
    while waiting:
        waiting.sort(key=lambda group: (np.ptp(problem.x[group.inputs]) > 0, group.inputs.size))
        inputs, kind, is_guessed = waiting.pop()
        is_level = np.ptp(problem.x[inputs]) == 0
        # A jump in one input makes the gradient of others jump too, and a kink does not.
        is_settled = is_guessed and (is_level or kind == Bend.KINK)
        if is_settled or inputs.size == 1 or (is_level and (inputs.size > _FEW or tests <= 0)):
            found.found[inputs] = True
        elif tests <= 0:
            found.unsorted[inputs] = True
        else:
            halves = _rough(problem, rng, [(half, is_guessed) for half in _halves(problem, inputs)])
            found.found[inputs] = not halves  # they matter only together
            waiting, tests = waiting + halves, tests - 2
    return found


def bend(problem: Problem, moving: Array, rng: Random, outputs: Array | bool = True) -> Bend:
    """Three steps that add up to nothing change a smooth function by the square of their length.

    Two opposite steps would not show a function that is straight along every line, such as the median of a tie.
    """
    oracle = problem.oracle
    step = min(2.0 ** round(math.log2(oracle.eps) * _STEP_DIGITS), _LONGEST_STEP)
    first, second = (_shift(problem, moving, step * RATIO**2, rng) / 2 for _ in range(2))

    def excess(length: float, at: Array | slice) -> tuple[Array, Array]:
        """The sum of the three changes, and the steepest slope among them."""
        ways = ((1, 0), (0, 1), (-1, -1))
        points = (
            piecewise(lambda x, a, b, i, j: x + length * (i * a + j * b), oracle.x, first, second, *w) for w in ways
        )
        y = oracle.y[at]
        summed, slope = np.zeros_like(y), np.zeros(y.size, np.float32, like=y)
        for values in oracle.values(points):
            values = values[at]
            for span in spans(y):
                summed[span] += (change := values[span] - y[span])
                slope[span] = np.fmax(slope[span], abs(change) / length)
            del values
        return summed, slope

    def size(y: Array) -> Array:
        return oracle.sizes(y) + min(oracle.size, 1)

    fine, slope = excess(step, slice(None))
    noise = max(_ABOVE_ROUNDING * oracle.eps, oracle.eps**_NOISE_DIGITS)
    is_flat = piecewise(lambda y, summed, steepest: abs(summed) <= noise * (size(y) + steepest), oracle.y, fine, slope)
    at = np.flatnonzero(problem.alive & outputs & ~is_flat)
    if not at.size or not np.isfinite(fine[at]).all():
        return Bend.BREAK if at.size else Bend.SMOOTH
    fine, middle, coarse = fine[at], excess(step * RATIO, at)[0], excess(step * RATIO**2, at)[0]
    shrinks, steady = fine / middle, _STEADY_IF_NARROW if oracle.is_narrow else _STEADY
    is_break = (shrinks > _CUSP) & (abs(shrinks - middle / coarse) < _STEADY_IF_NARROW * shrinks)
    if (is_break & (abs(fine) > oracle.eps**0.5 * size(oracle.y[at]))).any():
        return Bend.BREAK
    # Without their curvature.
    near, far = (RATIO**2 * fine - middle) * RATIO, RATIO**2 * middle - coarse
    is_kink = (abs(far - near) < steady * abs(far)) & (abs(far) > RATIO**2 * abs(fine))
    return Bend.KINK if is_kink.any() else Bend.SMOOTH


def gradients_beside(problem: Problem, moving: Array, rng: Random) -> tuple[Array, Array, Array]:
    """A positive cotangent, and its most precise products just to either side of the point."""
    witness, vector = problem.witness(), abs(problem.dense_vector(0, rng))
    step = min(max(witness.eps, problem.oracle.eps) ** 0.5, _LONGEST_STEP)
    shift = _shift(problem, moving, step, rng)
    return (
        vector,
        witness.product(moved(problem.x, shift, step), vector),
        witness.product(moved(problem.x, shift, -step), vector),
    )


def _shift(problem: Problem, moving: Array, longest: float, rng: Random) -> Array:
    """A direction along which no input crosses zero within the longest step."""

    def of_piece(x: Array, magnitudes: Array, chosen: Array) -> Array:
        lengths = np.where(x == 0, magnitudes, np.minimum(magnitudes, abs(x) / (2 * longest)))
        return masked(chosen, lengths * signed(rng, x.size, problem.rough))

    return piecewise(of_piece, problem.x, problem.oracle.magnitudes, moving, dtype=problem.rough)


def _guessed(problem: Problem, free: Array, rng: Random) -> Array:
    """The inputs at which the gradient jumps. It shows them all at once, but only differences can say if it should."""
    guessed, least = np.zeros(free.size, bool), min(problem.oracle.eps**0.25, 0.5)
    for _ in range(_GUESSES):
        _, ahead, behind = gradients_beside(problem, free & ~guessed, rng)
        size = np.fmax(abs(ahead), abs(behind))
        typical = np.median(size[size > 0]) if (size > 0).any() else 0
        new = free & ~guessed & ~(abs(ahead - behind) <= least * np.fmax(size, typical))
        guessed |= new
        if not new.any() or not bend(problem, free & ~guessed, rng):
            break
    return guessed


def _rough(problem: Problem, rng: Random, groups: list[tuple[Array, bool]]) -> list[_Group]:
    found = []
    for inputs, is_guessed in groups:
        moving = np.zeros(problem.x.size, bool)
        moving[inputs] = True
        if inputs.size and (kind := bend(problem, moving, rng)):
            found.append(_Group(inputs, kind, is_guessed))
    return found


def _halves(problem: Problem, inputs: Array) -> tuple[Array, Array]:
    """By what most often tells awkward inputs from others. Equal ones stay together for as long as they can."""
    x = problem.x[inputs]
    block = np.searchsorted([where.stop for where in problem.blocks], inputs, "right")
    middle = np.median(x)
    cuts = (x == 0, x * _ROUND % 1 == 0, block <= (block[0] + block[-1]) // 2, x < middle, x <= middle)
    cut = next((cut for cut in cuts if cut.any() and not cut.all()), np.arange(x.size) < x.size // 2)
    return inputs[cut], inputs[~cut]
