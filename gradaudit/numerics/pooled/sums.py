"""The gradient against long steps in all of an input at once, for an oracle that cannot resolve single entries.

A step changes every output, and their rounding errors average out in a weighted sum. Half the step measures what is
left of them, and of curvature and kinks.
"""

from collections import Counter
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gradaudit.numerics.evidence import Account, Pooled
from gradaudit.numerics.ladder import Array
from gradaudit.numerics.pooled.bias import value_bias
from gradaudit.numerics.problem import Problem
from gradaudit.numerics.ruling.tolerance import SHAKE, underflow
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
        return float(np.nan_to_num(self.noise / np.linalg.norm(self.rise), nan=np.inf, posinf=np.inf))


def is_faint(counts: Counter[Status]) -> bool:
    return sum(counts[status] for status in FAINT) > _MOSTLY * counts.total()


def with_sums(problem: Problem, account: Account) -> Account:
    """The account, with sums if its entries leave doubt, or if they show a fault and are too few to show its size."""
    if failure := account.failure:
        if failure.ruling.judged.mean() < 0.5 and (found := _Sums(problem, account.block).compared(signs=True)):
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


def kernel_noise(problem: Problem, predicted: Array, nearby: Array) -> float:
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
        x, typical = abs(problem.x[self.where]), problem.oracle.magnitudes[self.where]
        # No input crosses zero, where most kinks and domains' edges are.
        self.lengths = np.where(x > 0, np.minimum(x, typical), typical) * np.isfinite(x)
        self.step = self._best_step()

    def confirmed(self, signs: bool) -> Pooled | None:
        """A miss counts only if other directions repeat it, beyond the backward pass's own noise."""
        found = self.compared(signs)
        return self.compared(signs, sceptical=True) if found and found.is_wrong else found

    def compared(self, signs: bool, sceptical: bool = False) -> Pooled | None:
        """None if the steps show nothing but noise."""
        problem = self.problem
        if self.step is None:
            return None
        chords = [self._chord(self._direction(signs), self.step) for _ in range(_DIRECTIONS)]
        runs, rises = (
            np.array([chord.run for chord in chords]),
            np.array([chord.rise for chord in chords]),
        )
        weights = np.array([signed(self.rng, problem.outputs) * problem.alive for _ in range(_COTANGENTS)])
        if problem.reverse:
            weights = np.array([problem.round_vector(row) for row in weights])
        (predicted, size), measured = self._predicted(problem.x, weights, runs, signs), weights @ rises.T

        if not (predicted.any() or problem.oracle.is_narrow):
            return None  # long steps would take a quantiser's stairs for a slope, and fine ones have had their say

        length = _rms(np.linalg.norm(runs, 2 if signs else 1, axis=1))
        allowed = _NOISES * _rms(np.array([chord.noise for chord in chords]))
        if signs and not allowed < _rms(measured):  # the step was chosen by luck, as across the periods of a wave
            return None
        allowed += (_ROUNDINGS * problem.eps + problem.rtol) * size + (problem.bound or underflow(problem)) * length
        if sceptical:
            point = problem.round_point(problem.x + problem.shake(SHAKE * problem.eps, self.rng))
            allowed += kernel_noise(problem, predicted, self._predicted(point, weights, runs, signs)[0])
            allowed += value_bias(problem) * size
        error, norm = _rms(predicted - measured), _rms(measured) if signs else max(_rms(measured), size)
        if not (np.isfinite(error + allowed) and norm):
            return None
        worst = abs(predicted - measured).argmax()
        slope = float(np.vdot(predicted, measured) / np.vdot(measured, measured)) if signs else np.nan
        return Pooled("sums", error / norm, allowed / norm, slope, predicted.flat[worst], measured.flat[worst])

    def _predicted(self, point: Array, weights: Array, runs: Array, signs: bool) -> tuple[Array, float]:
        """The sums by the derivative under test, with a row for each weighting; and the size of their terms."""
        problem = self.problem
        if problem.reverse:
            left, right = np.array([problem.subject(point, row)[self.where] for row in weights]), runs
        else:
            tangents = np.zeros((len(runs), problem.x.size))
            tangents[:, self.where] = runs
            pushed = [problem.subject(point, problem.round_vector(tangent)) for tangent in tangents]
            left, right = weights, np.where(problem.alive, pushed, 0)
        # Along a direction of one sign, the terms' rounding errors may add up too.
        terms = np.sqrt(left**2 @ right.T**2) if signs else abs(left) @ abs(right.T)
        return left @ right.T, _rms(terms)

    def _direction(self, signs: bool) -> Array:
        values = self.rng.uniform(0.5, 1, self.lengths.size) * self.lengths
        return values * self.rng.choice([-1, 1], values.size) if signs else values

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
        points, changes = [], []
        for factor in (step, -step, 2 * step, -2 * step):
            point = problem.x.copy()
            point[self.where] += factor * direction
            points.append(problem.round_point(point) if oracle.eps >= problem.eps else point)
            changes.append(np.where(problem.alive, oracle.function(points[-1]) - oracle.y, 0))
        ahead, behind, far_ahead, far_behind = changes
        rise = ahead - behind
        gap = ahead + behind - (far_ahead + far_behind) / _CURVATURE
        noise = max(np.linalg.norm(rise - (far_ahead - far_behind) / 2), np.linalg.norm(gap))
        # Outputs that did not move at all were rounded none the less.
        floor = oracle.eps * np.linalg.norm(oracle.y[problem.alive]) / 2
        return _Chord(np.nan_to_num(points[0] - points[1])[self.where], rise, float(np.maximum(noise, floor)))


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))
