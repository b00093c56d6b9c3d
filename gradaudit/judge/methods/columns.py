"""One input's numerical Jacobian, at the lowest price for each column."""

import math

import numpy as np

from gradaudit.judge import sparse
from gradaudit.judge.differences import Differences, Direction
from gradaudit.judge.ladder import MARGIN, Array, Estimate
from gradaudit.judge.tolerance import ROUNDINGS
from gradaudit.support.arrays import largest

_WORTH_SCREENING = 3  # columns; the screen's own test costs as much as these
_SCREEN_STEPS = 8  # a smooth function's slope changes by fewer relative steps than this over one step
_TIGHT = 4  # in the judged dtype's eps: bars this small add little to the first tolerance
_NARROW_GAIN = 16  # a narrow oracle's ladder is short, and finds longer steps that lose fewer of its few digits
_PATIENCE = 3  # once the ladder has sided with the quick estimate this often, the gradient is simply wrong


def numerical(
    oracle: Differences, where: slice, theoretical: Array | None = None, eps: float = 0, may_save: bool = False
) -> Estimate:
    """The Jacobian, to judge a dtype with the given `eps`.

    Each column gets the cheapest estimate that is tight and does not contradict the theoretical one.
    """
    indices, alive = np.arange(where.start, where.stop), oracle.alive
    screened = None
    if may_save and theoretical is not None and indices.size > _WORTH_SCREENING:
        screened = _screened(oracle, where, theoretical, eps)
    truth = screened or oracle.columns(indices)
    enough = max(_TIGHT * eps, oracle.accuracy / (_NARROW_GAIN if oracle.is_narrow else 1))

    def doubts() -> tuple[Array, Array, float]:
        scale = float(largest(np.maximum(abs(truth.value) - MARGIN * truth.bar, 0)))
        loose = MARGIN * truth.bar > enough * scale
        contradicts = np.zeros_like(loose)
        if theoretical is not None:
            # Exactly flat, and a gradient of exactly zero: nothing is left to learn.
            loose &= ~((truth.value == 0) & (theoretical == 0) & (truth.bar <= oracle.negligible))
            contradicts = ~(abs(theoretical - truth.value) <= ROUNDINGS * eps * scale + MARGIN * truth.bar)
        return loose[alive].any(0), contradicts[alive].any(0), scale

    loose, contradicts, scale = doubts()
    if screened and (again := loose | contradicts).any():
        truth.value[:, again], truth.bar[:, again] = oracle.columns(indices[again])
        loose, contradicts, scale = doubts()
    patience = _PATIENCE
    for column in np.flatnonzero(loose | contradicts):
        if loose[column] or patience:
            hint = None if theoretical is None else theoretical[:, column]
            value, bar = oracle.careful(Direction.axis(indices[column]), hint=hint)
            patience -= not loose[column] and np.allclose(value, truth.value[:, column], 0, oracle.accuracy * scale)
            truth.value[:, column], truth.bar[:, column] = value, bar
    return truth


def _screened(oracle: Differences, where: slice, theoretical: Array, eps: float) -> Estimate | None:
    """The columns from two calls each at most. None unless one direction through them all leaves no doubt."""
    is_central = eps <= _TIGHT * oracle.eps**0.5  # one side has only half of the oracle's digits
    if is_central and oracle.is_narrow:
        return None
    step = oracle.central_step if is_central else 2.0 ** math.floor(math.log2(2 * oracle.eps**0.5))
    indices = np.arange(where.start, where.stop)
    # Irregular, so that errors do not cancel, and never short, since the shortest step sets the bars of all.
    wave = np.cos(indices + 0.5)
    direction = Direction(where, oracle.magnitudes[where] * (wave + np.sign(wave)) / 2)
    # Rounding inside the function would make it look flat at so fine a step, and a kink would make the bar wide.
    fine, coarse = oracle.rise(direction, step) / (2 * step), oracle.quick(direction)
    allowed = _SCREEN_STEPS * step ** (1 + is_central) * (abs(coarse.value) + abs(oracle.y)).max(initial=0)
    if not (abs(fine - coarse.value) + coarse.bar <= allowed).all():
        return None
    if not is_central:
        return oracle.plain_columns(indices, step)
    # Two calls lose digits that six keep. Those are tested here, for all columns at once.
    allowed = ROUNDINGS * eps * abs(theoretical) @ abs(direction.values) + MARGIN * coarse.bar
    if not (abs(theoretical @ direction.values - coarse.value) <= allowed).all():
        return None
    # One column keeps them too, so that the resolution in the result is the one that this test has.
    found = sparse.central_columns(oracle, where, theoretical, step)
    steepest = [abs(theoretical).max(0, initial=0).argmax()]
    found.value[:, steepest], found.bar[:, steepest] = oracle.columns(indices[steepest])
    return found
