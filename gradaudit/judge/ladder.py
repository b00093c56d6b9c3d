"""From differences at a ladder of steps to one slope with an error bar.

Along the first axis, steps run from coarse to fine. A window is three neighbouring steps.
"""

from typing import NamedTuple

import numpy as np

Array = np.ndarray

MARGIN = 3  # error bars are estimates, so a comparison allows this many of them
RATIO = 4  # between one step and the next; a power of two keeps x + h exact
WINDOW = 3  # steps: enough to cancel two error terms
_CENTRAL_ERRORS = (2, 4)  # the powers of the step in the error of a central difference
_GAP_ERRORS = (1, 3)  # and in the gap between the right and the left slope

_CLEAN = 0.02  # a slope's bar is this small beside its distance from another slope, and beside the output
_STEADY = 0.02  # the most that a kink's gap, or a jump's height, changes from one step to the next
_ABOVE_ROUNDING = 16  # ulps of the output; below that, rounding alone can fall into a steady pattern
_RESOLVED = 8  # a finer window with a bar this many times below the gap has found a smooth slope after all
NEGLIGIBLE = 0.4  # the oracle's eps to this power is too little to tell from a slope of zero
_SMALLEST_OUTPUT = 0.25  # a jump's height is held against an output of at least eps to this power


class Estimate(NamedTuple):
    value: Array
    bar: Array  # infinite where there is no derivative


class Windows(NamedTuple):
    value: Array
    bar: Array
    gap: Array  # right slope minus left slope, which extrapolates to zero unless there is a kink


def extrapolate(plus: Array, minus: Array, steps: Array, size: Array, reach: Array | float, eps: float) -> Windows:
    """From the changes in outputs of `size`, a step ahead of the point and a step behind it, at inputs of `reach`."""
    value, correction, gap = combine(plus, minus, steps)
    return Windows(value, bar_of(value, correction, gap, steps[2:], size, reach, eps), gap)


def combine(plus: Array, minus: Array, steps: Array) -> tuple[Array, Array, Array]:
    """For each window: the slope, its last correction and the gap. All three are linear in the changes."""
    slopes = _cancel((plus - minus) / (2 * steps), _CENTRAL_ERRORS[0])
    gap = _cancel(_cancel((plus + minus) / steps, _GAP_ERRORS[0]), _GAP_ERRORS[1])
    return _cancel(slopes, _CENTRAL_ERRORS[1]), slopes[1:] - slopes[:-1], gap


def bar_of(
    value: Array, correction: Array, gap: Array, step: Array, size: Array, reach: Array | float, eps: float
) -> Array:
    rounding = eps * (size + abs(value) * (reach + step)) / step
    return np.fmin(abs(correction) + abs(gap) / 2 + rounding / 2, np.inf)


def choose(windows: Windows, steps: Array, hint: Array, size: Array, eps: float) -> Estimate:
    """The best window for each output. `steps` has the finest step of each window."""
    value, bar, gap = windows
    # Noise seen at a fine step is there at every coarser one, even where luck hides it.
    bar = np.maximum.accumulate((bar * steps)[::-1])[::-1] / steps
    outputs = np.arange(value.shape[1])
    best = bar.argmin(0)
    apart = abs(value - value[best, outputs])
    contradicts = apart > MARGIN * (bar + bar[best, outputs])
    other = np.where(contradicts, bar, np.inf).argmin(0)
    by_hint = abs(value[other, outputs] - hint) < abs(value[best, outputs] - hint)
    by_default = np.isnan(hint) & (other < best) & (bar[other, outputs] < _CLEAN * apart[other, outputs])
    # Without a hint, the coarse slope wins only if what it glosses over is as small as rounding.
    by_default &= (bar * steps)[other, outputs] < _CLEAN * size
    chosen = np.where(contradicts.any(0) & (by_hint | by_default), other, best)
    undefined = _is_kink(gap, bar, steps, size, eps) | _is_jump(gap, value[0], steps, size, eps)
    return Estimate(value[chosen, outputs], np.where(undefined, np.inf, bar[chosen, outputs]))


def _cancel(series: Array, power: int) -> Array:
    """Richardson's step: cancel the error term in h**power between neighbouring steps."""
    return series[1:] + (series[1:] - series[:-1]) / (RATIO**power - 1)


def _is_kink(gap: Array, bar: Array, steps: Array, size: Array, eps: float) -> Array:
    """A gap that holds steady as the step shrinks, and that no finer window resolves."""
    steady = abs(np.diff(gap, axis=0)) < _STEADY * abs(gap[1:])
    steady &= (abs(gap) * steps > _ABOVE_ROUNDING * eps * size)[1:]
    finest_bar = np.minimum.accumulate(bar[::-1])[::-1]
    return np.asarray((steady[1:] & steady[:-1] & (finest_bar[2:] > abs(gap[2:]) / _RESOLVED)).any(0))


def _is_jump(gap: Array, coarse_slope: Array, steps: Array, size: Array, eps: float) -> Array:
    """Sides that stay as far apart at the finest steps, however straight the line looks from afar."""
    before, last = (gap * steps)[-2:]
    jump = (abs(last - before) < _STEADY * abs(last)) & (abs(last) > eps**NEGLIGIBLE * steps[0] * abs(coarse_slope))
    return jump & (abs(last) > eps**0.5 * np.maximum(size, eps**_SMALLEST_OUTPUT))
