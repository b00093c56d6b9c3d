"""Numerical directional derivatives, each with an error bar."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, starmap
from typing import NamedTuple

import numpy as np

from gradaudit.judge import ladder
from gradaudit.judge.ladder import RATIO, WINDOW, Array, Estimate
from gradaudit.support.arrays import LONG, largest, masked, moved, pieces, piecewise, spans, total, typed

FLOAT32_EPS = 2**-23
HALF_EPS = 1e-4  # between the eps of float32 and that of float16
_TYPICAL_SAMPLE = 1000  # entries, which is plenty for a median
_CENTRAL_DIGITS = 2 / 3  # a central difference keeps this share of its oracle's digits
_ACCURACY_SLACK = 50  # for a well-behaved function's curvature, and the roundings in it
_WORST_ACCURACY = 0.05  # beyond this, a quick estimate says too little even in half precision
_QUICK_ROOT = 6  # at a step of this root of eps, the extrapolated error is near the rounding error
_BEND = 2**-10  # of a slope: far more than a curve turns by within a central step, and far less than a kink does
_HALF_REACH = 16  # times the input; half precision needs long steps to rise above its own rounding
_FINEST_ULPS = 4  # of the input, since a shorter step is mostly rounded away
_ROUNDING_ULPS = 16  # of the largest output: what rounding alone leaves in a bar
_FINEST_DIGITS = 0.75  # of the oracle's; a step that spends more of them leaves none for the slope
_FLOAT32_RANGE = 2.0**120  # with room for a few halvings and doublings
_FINEST_STEP = 1e-300  # clear of the subnormals
_MIN_RUNGS, _MAX_RUNGS = WINDOW + 1, 80  # two windows to compare; 48 decades
_BYTES_EACH, _LEAST_BYTES = 16, 2**27  # for the changes that are held at once: for each number of a case, and in all


class Direction(NamedTuple):
    """A vector that is zero outside `where`."""

    where: slice
    values: Array

    @classmethod
    def axis(cls, index: int) -> "Direction":
        return cls(slice(index, index + 1), np.ones(1))


def magnitudes(x: Array) -> Array:
    """For each entry of one input, the power of two that a step is measured against."""
    sample = _finite_size(np.asarray(x[:: max(1, x.size // _TYPICAL_SAMPLE)]))
    sample = np.sort(sample[sample > 0])
    typical = sample[sample.size // 2] if sample.size else 1.0
    is_compact = x.size >= LONG and max(largest(x), 1 / typical) < _FLOAT32_RANGE
    kind = np.float32 if is_compact else float
    return piecewise(lambda piece: _powers_below(np.maximum(_finite_size(piece), typical / 2)), x, dtype=kind)


@dataclass
class Differences:
    """Differences of a function whose `values` are good to a relative `eps`, around the point `x`.

    To save copies, `values` may write into its points, and each of its results lasts only until the next call.
    """

    values: Callable[[Iterable[Array]], Iterable[Array]]
    x: Array
    eps: float
    magnitudes: Array
    tiny: float = 0  # an output below this is lost

    def __post_init__(self) -> None:
        self._units: dict[tuple[int, int], float] = {}

    def function(self, point: Array) -> Array:
        return next(iter(self.values([point.copy()]))).copy()

    @cached_property
    def y(self) -> Array:
        return self.function(self.x)

    @cached_property
    def alive(self) -> Array:
        """The outputs that are finite."""
        return np.isfinite(self.y)

    @cached_property
    def size(self) -> float:
        """Of the largest of those."""
        return float(max(np.max(self.y, where=self.alive, initial=0), -np.min(self.y, where=self.alive, initial=0)))

    def sizes(self, y: Array) -> Array:
        """Of some outputs, as far as their rounding goes."""
        return np.maximum(abs(y), self.tiny / self.eps) if self.is_half else abs(y)

    def unit(self, where: slice) -> float:
        """The largest magnitude in a part of the point."""
        if (key := (where.start, where.stop)) not in self._units:
            self._units[key] = float(self.magnitudes[where].max(initial=0))
        return self._units[key]

    @property
    def accuracy(self) -> float:
        """The relative error bar that a well-behaved function reaches."""
        return min(_ACCURACY_SLACK * self.eps**_CENTRAL_DIGITS, _WORST_ACCURACY)

    @property
    def central_step(self) -> float:
        """The relative step at which one central difference is most accurate."""
        return _power_of_two(2 * self.eps ** (1 / 3))

    @property
    def negligible(self) -> float:
        """A slope that cannot be told from zero, where inputs and outputs are of order one."""
        return self.eps**ladder.NEGLIGIBLE

    @property
    def is_narrow(self) -> bool:
        """Float32 or less, which has no digits to spare."""
        return self.eps >= FLOAT32_EPS

    @property
    def is_half(self) -> bool:
        return self.eps > HALF_EPS

    def at(self, x: Array) -> "Differences":
        """Around another point. Steps grow with the inputs that are far larger there."""
        return replace(self, x=x, magnitudes=piecewise(_grown, self.magnitudes, x, dtype=self.magnitudes.dtype))

    def along(self, direction: Direction, steps: Iterable[float]) -> Iterator[Array]:
        return self._values(self._point(direction, step) for step in steps)

    def _values(self, points: Iterable[Array]) -> Iterator[Array]:
        _ = self.y  # whose call could overwrite one of them, if it came later
        return iter(self.values(points))

    def _point(self, direction: Direction, step: float) -> Array:
        if direction.values.size == self.x.size:
            return moved(self.x, direction.values, step)
        point = self.x.copy()
        part, values = point[direction.where], direction.values
        for span in spans(values, part):
            part[span] += np.multiply(values[span], step, dtype=float)
        return point

    def change(self, direction: Direction, step: float) -> Array:
        return next(self.along(direction, [step])) - self.y

    def rise(self, direction: Direction, step: float) -> Array:
        """From one step behind the point to one step ahead of it."""
        ahead, behind = self.change(direction, step), next(self.along(direction, [-step]))
        return piecewise(lambda change, values, y: change - (values - y), ahead, behind, self.y)

    def columns(self, indices: Array) -> Estimate:
        """The quick estimate of many Jacobian columns, as arrays of shape (outputs, columns)."""
        steps = self._quick_steps * self.magnitudes[indices]
        plus, minus = self._column_changes(indices, steps)
        reach = abs(self.x[indices, None])
        value, bar, _ = ladder.extrapolate(plus, minus, steps[..., None], self.sizes(self.y), reach, self.eps)
        return Estimate(value[0].T, bar[0].T)

    def plain_columns(self, indices: Array, step: float) -> Estimate:
        """Columns from one call each, for a function that is known to be smooth and clean at that step."""
        steps = step * self.magnitudes[indices]
        value = self._column_changes(indices, steps[None], (1,))[0, 0].T / steps
        return Estimate(value, self.plain_bar(value, indices, steps, step))

    def plain_bar(self, value: Array, indices: Array, steps: Array, truncation: float) -> Array:
        """For columns from a single difference, whose formula is off by the relative `truncation`."""
        rounding = self.eps * (abs(self.y[:, None]) + abs(value * self.x[indices])) / (2 * steps)
        return np.fmin(truncation * abs(value) + rounding, np.inf)

    def confirm(self, index: int, weights: Array, claimed: float) -> Estimate | None:
        """One entry from two calls, if both sides have the same slope, and that is the claim to float32's digits."""
        step, axis = self.central_step * float(self.magnitudes[index]), Direction.axis(index)
        ahead, behind = (self._weighted(values, weights) / step for values in self.along(axis, (step, -step)))
        value = (ahead - behind) / 2
        gap = abs(value - claimed)
        if not (gap < FLOAT32_EPS * abs(value) and abs(ahead + behind) < _BEND * abs(value)):
            return None
        return Estimate(np.array([value]), np.array([gap + self.accuracy * abs(value)]))

    def central(self, direction: Direction) -> Estimate:
        """From two calls. The bar is rounding alone, or infinite where an output bends."""
        unit, reach = self._scales(direction)
        step = self.central_step * unit
        value, bar = (self.change(direction, move) for move in (step, -step))
        for span in spans(value):
            ahead, behind = value[span], bar[span]
            value[span], bar[span] = (ahead - behind) / (2 * step), abs(ahead + behind)
        straight = _BEND * step * largest(value)
        for span in spans(value):
            size = abs(self.y[span])
            rounding = self.eps / (2 * step) * (size + abs(value[span]) * reach)
            # In a loss of many inputs the slopes cancel, and the curvatures add up.
            bar[span] = masked(bar[span] <= straight + self.central_step**2 * size, rounding, np.inf)
        return Estimate(value, bar)

    def quick(self, direction: Direction, weights: Array | None = None) -> Estimate:
        """An estimate from six calls. Trust it only where it is tight and agrees with something else."""
        unit, reach = self._scales(direction)
        steps = self._quick_steps * unit
        if weights is None and self.y.size >= LONG:
            return self._summed_up(direction, steps, reach)

        def estimate(plus: Array, minus: Array, size: Array, part: slice) -> tuple[Array, Array]:
            value, bar, _ = ladder.extrapolate(plus, minus, steps, size, reach, self.eps)
            return value[0], bar[0]

        return self._measured(direction, steps, weights, None, estimate)

    def careful(
        self,
        direction: Direction,
        *,
        weights: Array | None = None,
        outputs: Array | None = None,
        hint: Array | float | None = None,
        after: Estimate | None = None,
    ) -> Estimate:
        """An estimate from the whole ladder of steps, for all outputs, for some, or for their sum under `weights`.

        A function can have one clean slope at coarse steps and another at fine ones: rounding inside it and a
        narrow dead zone look alike. The slope nearer to `hint` is then the one returned.

        `after` is the quick estimate. If its bars are only rounding, shorter steps would round more, and a long
        case does without them.
        """
        (unit, reach), finest = self._scales(direction), self._finest(direction)
        longest = float(max(direction.values.max(), -direction.values.min()))
        top = max(unit, _power_of_two(1 / longest)) * (_HALF_REACH if self.is_half else 1)
        bottom = max(_FINEST_ULPS * self.eps * reach, finest * self.eps**_FINEST_DIGITS, _FINEST_STEP)
        hints = typed(np.nan if hint is None else hint)
        if after and self.x.size >= LONG and not self.is_narrow:
            shortest = float(self._quick_steps[-1, 0]) * unit
            is_rounding = after.bar <= _ROUNDING_ULPS * self.eps * self.size / shortest
            if (is_rounding & ~(abs(hints - after.value) > ladder.MARGIN * after.bar)).all():
                bottom = max(bottom, shortest / RATIO)
        count = max(math.ceil((math.log(top) - math.log(bottom)) / math.log(RATIO)), _MIN_RUNGS)
        steps = _descending(top, count)[-_MAX_RUNGS:]

        def estimate(plus: Array, minus: Array, size: Array, part: slice) -> tuple[Array, Array]:
            windows = ladder.extrapolate(plus, minus, steps, size, reach, self.eps)
            return ladder.choose(windows, steps[2:], hints[part] if hints.ndim else hints, size, self.eps)

        return self._measured(direction, steps, weights, outputs, estimate)

    def sides(self, index: int) -> Estimate:
        """For each output, the middle of its slopes on the two sides of one input, and how far they reach from it."""
        axis, unit = Direction.axis(index), _power_of_two(min(self.magnitudes[index], abs(self.x[index]) or np.inf))
        # The last step is far shorter, since stairs look like a slope from afar.
        steps = unit * np.vstack([_descending(self.central_step, WINDOW), _power_of_two(self.eps**_FINEST_DIGITS)])
        ends = []
        for side in (1, -1):
            chords = np.array([y - self.y for y in self.along(axis, side * steps[:, 0])]) / (side * steps)
            slope = chords[WINDOW - 1]
            rounding = ladder.MARGIN * self.eps * (self.sizes(self.y) + abs(slope * self.x[index])) / steps
            bar = abs(np.diff(chords[:WINDOW], axis=0)).sum(0) + rounding[WINDOW - 1]
            bar += np.maximum(abs(chords[-1] - slope) - rounding[-1], 0)
            ends += [slope - bar, slope + bar]
        return Estimate(np.mean(ends, 0), np.fmin(np.ptp(ends, axis=0) / 2, np.inf))

    def _summed_up(self, direction: Direction, steps: Array, reach: float) -> Estimate:
        """The quick estimate in half the memory: each change is added in as it comes."""
        shares = np.vstack(ladder.combine(np.eye(WINDOW, 2 * WINDOW), np.eye(WINDOW, 2 * WINDOW, WINDOW), steps)).T
        sums = value, bar, gap = [np.zeros(self.y.size, like=self.y) for _ in range(3)]
        for move, factors in zip(np.append(steps, -steps), shares, strict=True):
            values = next(self.along(direction, [move]))
            for span in spans(values):
                change = values[span] - self.y[span]
                for each, factor in zip(sums, factors, strict=True):
                    each[span] += factor * change
            del values
        for span in spans(value):
            size = self.sizes(self.y[span])
            bar[span] = ladder.bar_of(value[span], bar[span], gap[span], steps[-1], size, reach, self.eps)
        return Estimate(value, bar)

    def _measured(
        self,
        direction: Direction,
        steps: Array,
        weights: Array | None,
        outputs: Array | None,
        estimate: Callable[[Array, Array, Array, slice], tuple[Array, Array]],
    ) -> Estimate:
        """`estimate` gets the changes ahead and behind at each step, their outputs' sizes, and which those are."""
        moves = [side * step for side in (1, -1) for step in steps[:, 0].tolist()]
        if weights is not None:
            sums = np.array([[self._weighted(values, weights)] for values in self.along(direction, moves)])
            size = max(np.fmax(self.sizes(y) * abs(w), 0).max(initial=0) for y, w in pieces(self.y, weights))
            return Estimate(*estimate(sums[: len(steps)], sums[len(steps) :], np.array([size]), slice(None)))
        count = self.y.size if outputs is None else outputs.size
        found = Estimate(np.empty(count, like=self.y), np.empty(count, like=self.y))
        # Where all the changes would not fit, the calls are made again for each batch of outputs.
        kind = np.dtype(np.float32 if self.is_narrow and count >= LONG else float)
        batch = max(_LEAST_BYTES, _BYTES_EACH * max(self.x.size, self.y.size)) // (len(moves) * kind.itemsize) + 1
        for start in range(0, count, batch):
            chosen = slice(start, start + batch) if outputs is None else outputs[start : start + batch]
            y = self.y[chosen]
            changes = np.empty((len(moves), y.size), kind, like=y)
            for change, values in zip(changes, self.along(direction, moves), strict=True):
                np.subtract(values[chosen], y, out=change)
                del values
            for span in spans(changes):
                plus, minus = typed(changes[:, span], float).reshape(2, len(steps), -1)
                part = slice(start + span.start, start + span.start + plus.shape[1])
                found.value[part], found.bar[part] = estimate(plus, minus, self.sizes(y[span]), part)
            del changes, change
        return found

    def _weighted(self, values: Array, weights: Array) -> float:
        """The change in a weighted sum of the outputs."""
        if math.isfinite(change := total(lambda new, old, w: (new - old) @ w, values, self.y, weights)):
            return change
        # An output that has no weight may be NaN.
        return total(lambda new, old, w: np.where(w != 0, new - old, 0) @ w, values, self.y, weights)

    def _column_changes(self, indices: Array, steps: Array, sides: tuple[int, ...] = (1, -1)) -> Array:
        """The outputs' changes, by side, rung and column."""
        targets = self.x[indices] + np.multiply.outer(sides, steps)

        def point(index: int, target: float) -> Array:
            found = self.x.copy()
            found[index] = target
            return found

        points = map(point, cycle(indices.tolist()), targets.ravel().tolist())
        return np.array([y - self.y for y in self._values(points)]).reshape(*targets.shape, self.y.size)

    @cached_property
    def _quick_steps(self) -> Array:
        return _descending(2.0 ** round(math.log2(self.eps) / _QUICK_ROOT), WINDOW)

    def _scales(self, direction: Direction) -> tuple[float, float]:
        """In steps along `direction`: a natural unit, and the largest input."""
        unit, reach = np.inf, 0.0
        for length, x, scale in self._moved(direction):
            unit, reach = min(unit, (scale / length).min()), max(reach, float(largest(masked(length > 0, x / length))))
        return _power_of_two(unit), reach

    def _finest(self, direction: Direction) -> float:
        """And the finest feature to expect."""

        def finest(length: Array, x: Array, scale: Array) -> float:
            size = _finite_size(x)
            return float((np.minimum(np.where(size > 0, size, scale), 1) / length).min())

        return min(starmap(finest, self._moved(direction)), default=np.inf)

    def _moved(self, direction: Direction) -> Iterator[tuple[Array, Array, Array]]:
        """In pieces: how far a step takes each input, the inputs, and their magnitudes."""
        parts = pieces(direction.values, self.x[direction.where], self.magnitudes[direction.where])
        return ((abs(values), x, scale) for values, x, scale in parts if values.size)


def _grown(unit: Array, x: Array) -> Array:
    return _powers_below(np.maximum(_finite_size(x) / 2, unit))


def _powers_below(sizes: Array) -> Array:
    """Of two."""
    return sizes / (2 * np.frexp(sizes)[0])


def _finite_size(x: Array) -> Array:
    return masked(np.isfinite(x), abs(x))


def _descending(top: float, count: int) -> Array:
    """A column of steps."""
    return np.ldexp(top, -int(math.log2(RATIO)) * np.arange(count))[:, None]


def _power_of_two(number: float) -> float:
    return math.ldexp(0.5, math.frexp(number)[1])
