"""The gradient against long steps in all of an input at once, for an oracle that cannot resolve single entries.

A step changes every output, and their rounding errors average out in a weighted sum. A step twice as long measures
what is left of them, and of curvature and kinks.
"""

import copy
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gradaudit.model.arrays import dot, piecewise, total
from gradaudit.numerics.evidence import Account, Pooled
from gradaudit.numerics.ladder import Array
from gradaudit.numerics.pooled.bias import value_bias
from gradaudit.numerics.problem import Problem
from gradaudit.numerics.ruling.tolerance import SHAKE, norm, underflow
from gradaudit.numerics.status import Status
from gradaudit.numerics.streams import Random, signed

FAINT = (Status.NOT_SAMPLED, Status.BELOW_RESOLUTION, Status.NOISY)  # entries that only sums can speak for
RESOLVED = 1 / 4  # of the gradient: sums that allow more than this vouch for nothing
_MOSTLY = 3 / 4  # of the entries
_DIRECTIONS = _COTANGENTS = 6  # each pair gives a sum, and their mean square is good to about a quarter
_NOISES = 3  # times the measured noise
_ROUNDINGS = 4  # in eps of the gradient's norm: a backward pass of many steps stays within this
_LONGEST, _CUBE_ROOT, _SHORTEST_ULPS = 64, 1 / 3, 2  # steps run from this many times the root of eps to a few ulps
_PATIENCE = 2  # halvings that bring no gain
_CURVATURE = 4  # the gap between the two sides shrinks this much with half the step, unless there is a kink


class _Chord(NamedTuple):
    """A step to either side of the point."""

    run: Array  # of the inputs, as they were rounded
    rise: Array  # of the outputs
    noise: float  # the norm of the rise's error

    @property
    def blur(self) -> float:
        return float(np.nan_to_num(np.divide(self.noise, norm(self.rise)), nan=np.inf, posinf=np.inf))


def is_faint(counts: Counter[Status]) -> bool:
    return sum(counts[status] for status in FAINT) > _MOSTLY * counts.total()


def with_sums(problem: Problem, account: Account) -> Account:
    """The account, with sums if its entries leave doubt, or if they show a fault and are too few to show its size."""
    if failure := account.failure:
        if failure.ruling.coverage < 0.5 and (found := _Sums(problem, account.block).compared(signs=True)):
            return replace(account, pooled=(found,))
        return account
    # A narrow oracle's projections vouch only for large entries, and its half-precision Jacobians for little more.
    is_blunt = problem.oracle.is_half or (problem.oracle.is_narrow and problem.is_half and not problem.uses_jacobians)
    is_doubtful = is_faint(account.counts) or account.unexplained or is_blunt
    if not is_doubtful or account.counts[Status.STAIRCASE]:
        return account
    sums = _Sums(problem, account.block)
    if (found := sums.confirmed(signs=True)) is None:
        return account
    # Errors of one sign in very many small entries add up only along a direction of one sign.
    if not found.is_wrong and (aligned := sums.confirmed(signs=False)) and aligned.is_wrong:
        return replace(account, pooled=(aligned,))
    if found.is_wrong or found.allowed > RESOLVED + problem.rtol:
        return replace(account, pooled=(found,))
    counts = Counter[Status]()
    for status, count in account.counts.items():
        counts[Status.IN_SUMS if status in FAINT else status] += count
    return replace(account, pooled=(found,), counts=counts, only_zeros=False, unexplained=False)


def kernel_noise(predicted: Array, nearby: Array) -> float:
    """A backward pass that loses digits predicts other sums at a point within rounding distance."""
    return _NOISES * _rms(nearby - predicted)


@dataclass
class _Sums:
    problem: Problem
    block: int
    step: float | None = None

    def __post_init__(self) -> None:
        problem, self.where = self.problem, self.problem.blocks[self.block]
        self.rng: Random = problem.streams.named("sums")
        self.step = self._best_step()

    def confirmed(self, signs: bool) -> Pooled | None:
        """A miss counts only if other directions repeat it, beyond the backward pass's own noise."""
        found = self.compared(signs)
        if found and found.is_wrong and self.step and not self.problem.oracle.is_narrow:
            # The teeth of a fine sawtooth, such as a remainder's, average out over a long step.
            closer = copy.copy(self)
            closer.step = (self.step * self.problem.oracle.eps) ** 0.5
            if (again := closer.compared(signs)) and not again.is_wrong and again.allowed < found.allowed:
                return again
        return self.compared(signs, sceptical=True) if found and found.is_wrong else found

    def compared(self, signs: bool, sceptical: bool = False) -> Pooled | None:
        """None if the steps show nothing but noise."""
        problem = self.problem
        if self.step is None:
            return None
        runs: Array = np.empty((_DIRECTIONS, self.where.stop - self.where.start), problem.rough)
        rises: Array = np.empty((_DIRECTIONS, problem.outputs), problem.rough)
        noises = np.empty(_DIRECTIONS)
        for turn in range(_DIRECTIONS):
            runs[turn], rises[turn], noises[turn] = self._chord(self._direction(signs), self.step)
        start = copy.deepcopy(self.rng)
        measured = np.array([dot(rises, row) for row in self._weights(self.rng)])
        del rises
        predicted, size = self._predicted(problem.x, start, runs, signs)

        if not (predicted.any() or problem.oracle.is_narrow):
            return None  # long steps would take a quantiser's stairs for a slope, and fine ones have had their say

        length = _rms(np.array([norm(run) if signs else total(lambda piece: abs(piece).sum(), run) for run in runs]))
        allowed = _NOISES * _rms(noises)
        if signs and not allowed < _rms(measured):  # the step was chosen by luck, as across the periods of a wave
            return None
        allowed += (_ROUNDINGS * problem.eps + problem.rtol) * size + (problem.bound or underflow(problem)) * length
        allowed += problem.atol * length * problem.outputs
        if sceptical:
            point = problem.round_point(problem.x + problem.shake(SHAKE * problem.eps, self.rng))
            allowed += kernel_noise(predicted, self._predicted(point, start, runs, signs)[0])
            allowed += value_bias(problem) * size
        error, whole = _rms(predicted - measured), _rms(measured) if signs else max(_rms(measured), size)
        if not (np.isfinite(error + allowed) and whole):
            return None
        worst = abs(predicted - measured).argmax()
        slope = float(np.vdot(predicted, measured) / np.vdot(measured, measured)) if signs else np.nan
        return Pooled("sums", error / whole, allowed / whole, slope, predicted.flat[worst], measured.flat[worst])

    def _weights(self, rng: Random) -> Iterator[Array]:
        """For the outputs. They are drawn again for each use, since all of them would take much memory."""
        problem = self.problem
        for _ in range(_COTANGENTS):
            yield problem.dense_vector(0, rng) if problem.reverse else signed(rng, problem.outputs) * problem.alive

    def _predicted(self, point: Array, start: Random, runs: Array, signs: bool) -> tuple[Array, float]:
        """The sums by the derivative under test, with a row for each weighting; and the size of their terms."""
        problem, weights = self.problem, self._weights(copy.deepcopy(start))
        if problem.reverse:
            lefts, right = (problem.subject(point, row)[self.where] for row in weights), runs
        else:
            tangents = np.zeros((len(runs), problem.x.size), runs.dtype)
            tangents[:, self.where] = runs
            pushed = [problem.subject(point, problem.round_vector(tangent)) for tangent in tangents]
            lefts, right = (row for row in weights), np.where(problem.alive, pushed, 0)
        # Along a direction of one sign, the terms' rounding errors may add up too.
        power = 2 if signs else 1
        both = [total(lambda a, b: np.array([a @ b, abs(a) ** power @ abs(b) ** power]), right, row) for row in lefts]
        sums, terms = np.swapaxes(both, 0, 1)
        return sums, _rms(terms ** (1 / power))

    def _direction(self, signs: bool) -> Array:
        def of_piece(x: Array, typical: Array) -> Array:
            # No input crosses zero, where most kinks and domains' edges are.
            lengths = np.where(abs(x) > 0, np.minimum(abs(x), typical), typical) * np.isfinite(x)
            values = self.rng.uniform(0.5, 1, x.size) * lengths
            return values * self.rng.choice([-1, 1], x.size) if signs else values

        problem = self.problem
        return piecewise(of_piece, problem.x[self.where], problem.oracle.magnitudes[self.where], dtype=problem.rough)

    def _best_step(self) -> float | None:
        """Between rounding, which a long step outruns, and curvature and kinks."""
        eps, direction = self.problem.oracle.eps, self._direction(signs=True)
        blurs: dict[float, float] = {}
        step = min(1 / (2 * 2), 2.0 ** round(np.log2(_LONGEST * eps**_CUBE_ROOT)))
        while step >= _SHORTEST_ULPS * eps:
            blurs[step] = self._chord(direction, step).blur
            best = min(blurs, key=blurs.__getitem__)
            if blurs[best] < 1 and (best >= step * 2**_PATIENCE or blurs[best] < self.problem.eps):
                break
            step /= 2
        return best if blurs[best] < 1 else None

    def _chord(self, direction: Array, step: float) -> _Chord:
        problem, oracle = self.problem, self.problem.oracle

        def point(factor: float) -> Array:
            moved = problem.x.copy()
            moved[self.where] += factor * direction
            return problem.round_point(moved) if oracle.eps >= problem.eps else moved

        def change(factor: float) -> Array:
            values = oracle.function(point(factor)), oracle.y, problem.alive
            return piecewise(lambda new, old, alive: np.where(alive, new - old, 0), *values, dtype=problem.rough)

        def squares(ahead: Array, behind: Array, far_ahead: Array, far_behind: Array, y: Array) -> Array:
            gap = ahead + behind - (far_ahead + far_behind) / _CURVATURE
            # Outputs that did not move at all were rounded none the less.
            floor = oracle.eps * np.where(np.isfinite(y), y, 0) / 2
            return np.square([ahead - behind - (far_ahead - far_behind) / 2, gap, floor]).sum(1)

        changes = [change(factor * step) for factor in (1, -1, 2, -2)]
        noise, rise = float(np.sqrt(total(squares, *changes, oracle.y).max())), changes[0] - changes[1]
        del changes
        ends = (point(side * step)[self.where] for side in (1, -1))
        return _Chord(piecewise(lambda a, b: np.nan_to_num(a - b), *ends, dtype=problem.rough), rise, noise)


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))
