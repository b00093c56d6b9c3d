"""Numerical directional derivatives, each with an error bar."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

Array = np.ndarray

MARGIN = 3  # error bars are estimates, so a comparison allows this many of them
_RATIO = 4  # between one step and the next; a power of two keeps x + h exact
_MAX_RUNGS = 80
_CHUNK = 2**13  # outputs extrapolated at once, which bounds memory and stays in the cache


class Estimate(NamedTuple):
    value: Array
    bar: Array  # infinite where there is no derivative


class Direction(NamedTuple):
    """A vector that is zero outside `where`."""

    where: slice
    values: Array

    @classmethod
    def axis(cls, index: int) -> "Direction":
        return cls(slice(index, index + 1), np.ones(1))


def magnitudes(x: Array) -> Array:
    """For each entry of one input, the power of two that a step is measured against."""
    size = np.where(np.isfinite(x), abs(x), 0)
    sample = size[:: max(1, size.size // 1000)]
    sample = np.sort(sample[sample > 0])
    typical = sample[sample.size // 2] if sample.size else 1.0
    return np.ldexp(0.5, np.frexp(np.maximum(size, typical / 2))[1])


@dataclass
class Differences:
    """Differences of `function`, whose values are good to a relative `eps`, around the point `x`."""

    function: Callable[[Array], Array]
    x: Array
    eps: float
    magnitudes: Array

    @cached_property
    def y(self) -> Array:
        return self.function(self.x)

    @property
    def accuracy(self) -> float:
        """The relative error bar that a well-behaved function reaches."""
        return min(50 * self.eps ** (2 / 3), 0.05)

    @property
    def is_half(self) -> bool:
        return self.eps > 1e-4

    def at(self, x: Array) -> "Differences":
        return replace(self, x=x)

    def change(self, direction: Direction, step: float) -> Array:
        moved = self.x.copy()
        moved[direction.where] += step * direction.values
        return self.function(moved) - self.y

    def rise(self, direction: Direction, step: float) -> Array:
        """From one step behind the point to one step ahead of it."""
        return self.change(direction, step) - self.change(direction, -step)

    def columns(self, indices: Array) -> Estimate:
        """The quick estimate of many Jacobian columns, as arrays of shape (outputs, columns)."""
        steps = self._quick_steps()[:, None] * self.magnitudes[indices]
        plus, minus = self._column_changes(indices, steps)
        value, bar, _ = self._windows(plus, minus, steps[..., None], abs(self.y), abs(self.x[indices, None]))
        return Estimate(value[0].T, bar[0].T)

    def screen(self, indices: Array) -> Estimate | None:
        """Many columns from one call each, good to half the oracle's digits. None if it lacks those digits."""
        step = _power_of_two(2 * self.eps**0.5)
        steps = step * self.magnitudes[indices]
        # Rounding inside the function would make it look flat at so fine a step, so try one direction both ways.
        everything = np.zeros(self.x.size)
        everything[indices] = self.magnitudes[indices] * np.cos(indices + 0.5)
        direction = Direction(slice(None), everything)
        fine = self.rise(direction, step) / (2 * step)
        coarse = self.quick(direction)
        if not (
            abs(fine - coarse.value) + coarse.bar <= 8 * step * (abs(coarse.value) + abs(self.y)).max(initial=0)
        ).all():
            return None
        # That direction has also ruled out kinks, so one side is enough.
        value = self._column_changes(indices, steps[None], (1,))[0, 0] / steps[:, None]
        bar = step * abs(value) + self.eps * (abs(self.y) + abs(value * self.x[indices, None])) / (2 * steps[:, None])
        return Estimate(value.T, np.where(np.isnan(bar), np.inf, bar).T)

    def quick(self, direction: Direction, weights: Array | None = None) -> Estimate:
        """An estimate from six calls. Trust it only where it is tight and agrees with something else."""
        unit, reach, _ = self._scales(direction)
        steps = self._quick_steps() * unit
        pick, size = self._reader(weights, slice(None))
        plus, minus = self._sample(direction, steps, pick)
        estimate = Estimate(np.empty(size.shape), np.empty(size.shape))
        for part in _chunks(size.size):
            value, bar, _ = self._windows(plus[:, part], minus[:, part], steps[:, None], size[part], reach)
            estimate.value[part], estimate.bar[part] = value[0], bar[0]
        return estimate

    def careful(
        self,
        direction: Direction,
        *,
        weights: Array | None = None,
        outputs: Array | slice = slice(None),
        hint: Array | float | None = None,
    ) -> Estimate:
        """An estimate from the whole ladder of steps, for some outputs or for their sum under `weights`.

        A function can have one clean slope at coarse steps and another at fine ones: rounding inside it and a
        narrow dead zone look alike. The slope nearer to `hint` is then the one returned.
        """
        unit, reach, finest = self._scales(direction)
        # Half precision needs long steps to rise above its own rounding.
        top = max(unit, _power_of_two(1 / abs(direction.values).max())) * (16 if self.is_half else 1)
        bottom = max(4 * self.eps * reach, finest * self.eps**0.75, 1e-300)
        count = max(math.ceil((math.log(top) - math.log(bottom)) / math.log(_RATIO)), 4)
        steps = np.ldexp(top, -2 * np.arange(count))[-_MAX_RUNGS:]
        pick, size = self._reader(weights, outputs)
        plus, minus = self._sample(direction, steps, pick)
        hints = np.broadcast_to(np.nan if hint is None else hint, size.shape)
        best = Estimate(np.empty(size.shape), np.empty(size.shape))
        for part in _chunks(size.size):
            windows = self._windows(plus[:, part], minus[:, part], steps[:, None], size[part], reach)
            best.value[part], best.bar[part] = _choose(*windows, steps[2:, None], hints[part], size[part], self.eps)
        return best

    def _column_changes(self, indices: Array, steps: Array, sides: tuple[int, ...] = (1, -1)) -> Array:
        """The outputs' changes, by side, rung and column."""
        values = np.empty((len(sides), *steps.shape, self.y.size))
        for (rung, column), step in np.ndenumerate(steps):
            for side, sign in enumerate(sides):
                moved = self.x.copy()
                moved[indices[column]] += sign * step
                values[side, rung, column] = self.function(moved)
        return values - self.y

    def _quick_steps(self) -> Array:
        return np.ldexp(1.0, round(math.log2(self.eps) / 6) - 2 * np.arange(3))

    def _scales(self, direction: Direction) -> tuple[float, float, float]:
        """In steps along `direction`: a natural unit, the largest input, and the finest feature to expect."""
        moving = direction.values != 0
        length = abs(direction.values[moving])
        size, scale = abs(self.x[direction.where][moving]), self.magnitudes[direction.where][moving]
        size = np.where(np.isfinite(size), size, 0)
        finest = np.minimum(np.where(size > 0, size, scale), 1) / length
        return _power_of_two((scale / length).min()), float((size / length).max()), float(finest.min())

    def _reader(self, weights: Array | None, outputs: Array | slice) -> tuple[Callable[[Array], Array], Array]:
        """How to reduce a change in all outputs to the numbers wanted, and those numbers' own sizes."""
        if weights is None:
            return lambda change: change[outputs], abs(self.y[outputs])
        # An output with no weight may be NaN. Picking out the others copies them, so it is avoided where it can be.
        used: Array | slice = slice(None) if weights.all() else np.flatnonzero(weights)
        factors = weights[used]
        size = abs(self.y[used] * factors).max(initial=0, keepdims=True)
        return lambda change: np.sum(change[used] * factors, keepdims=True), size

    def _sample(self, direction: Direction, steps: Array, pick: Callable[[Array], Array]) -> tuple[Array, Array]:
        plus, minus = (np.array([pick(self.change(direction, side * h)) for h in steps.tolist()]) for side in (1, -1))
        return plus, minus

    def _windows(
        self, plus: Array, minus: Array, steps: Array, size: Array, reach: Array | float
    ) -> tuple[Array, Array, Array]:
        """For each three neighbouring steps: the extrapolated slope, its bar, and the gap between the sides."""
        slopes = _extrapolate((plus - minus) / (2 * steps), 2)
        value = _extrapolate(slopes, 4)
        # Right slope minus left slope. It extrapolates to zero unless there is a kink.
        gap = _extrapolate(_extrapolate((plus + minus) / steps, 1), 3)
        rounding = self.eps * (size + abs(value) * (reach + steps[2:])) / steps[2:]
        bar = abs(slopes[1:] - slopes[:-1]) + abs(gap) / 2 + rounding / 2
        bar[np.isnan(bar)] = np.inf
        return value, bar, gap


def _chunks(size: int) -> list[slice]:
    return [slice(start, start + _CHUNK) for start in range(0, size, _CHUNK)]


def _power_of_two(number: float) -> float:
    return math.ldexp(0.5, math.frexp(number)[1])


def _extrapolate(series: Array, order: int) -> Array:
    """Richardson's step: cancel the error term in h**order between neighbouring rungs."""
    return series[1:] + (series[1:] - series[:-1]) / (_RATIO**order - 1)


def _choose(value: Array, bar: Array, gap: Array, steps: Array, hint: Array, size: Array, eps: float) -> Estimate:
    """The best window for each output. Windows run from coarse to fine along the first axis."""
    # Noise seen at a fine step is there at every coarser one, even where luck hides it.
    bar = np.maximum.accumulate((bar * steps)[::-1])[::-1] / steps
    outputs = np.arange(value.shape[1])
    best = bar.argmin(0)
    apart = abs(value - value[best, outputs])
    contradicts = apart > MARGIN * (bar + bar[best, outputs])
    rival = np.where(contradicts, bar, np.inf).argmin(0)
    by_hint = abs(value[rival, outputs] - hint) < abs(value[best, outputs] - hint)
    by_default = np.isnan(hint) & (rival < best) & (bar[rival, outputs] < 0.02 * apart[rival, outputs])
    # Without a hint, the coarse slope wins only if what it glosses over is as small as rounding.
    by_default &= (bar * steps)[rival, outputs] < 0.02 * size
    chosen = np.where(contradicts.any(0) & (by_hint | by_default), rival, best)

    # A gap that holds steady as the step shrinks, and that no finer window resolves, is a kink.
    steady = abs(np.diff(gap, axis=0)) < 0.02 * abs(gap[1:])
    steady &= (abs(gap) * steps > 16 * eps * size)[1:]  # rounding alone can fall into a steady pattern
    finest_bar = np.minimum.accumulate(bar[::-1])[::-1]
    kink = (steady[1:] & steady[:-1] & (finest_bar[2:] > abs(gap[2:]) / 8)).any(0)
    # Sides that stay as far apart at the finest steps are a jump, however straight the line looks from afar.
    before, last = (gap * steps)[-2:]
    jump = (abs(last - before) < 0.02 * abs(last)) & (abs(last) > eps**0.4 * steps[0] * abs(value[0]))
    jump &= abs(last) > eps**0.5 * np.maximum(size, eps**0.25)
    return Estimate(value[chosen, outputs], np.where(kink | jump, np.inf, bar[chosen, outputs]))
