"""What was not judged singly is judged together: the gradient against long steps in many entries at once."""

import copy
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from gradaudit.judge import lines
from gradaudit.judge.evidence import Evidence, InputReport, Pooled
from gradaudit.judge.ladder import Array, Estimate
from gradaudit.judge.pooled import chords
from gradaudit.judge.pooled.aims import Aim, aims
from gradaudit.judge.pooled.bias import value_bias
from gradaudit.judge.principles.terms import EXPONENTIAL
from gradaudit.judge.problem import Problem
from gradaudit.judge.rule import rule
from gradaudit.judge.screening import screened
from gradaudit.judge.status import Status
from gradaudit.judge.streams import Random, signed
from gradaudit.judge.tolerance import SHAKE, underflow
from gradaudit.support.arrays import dot, largest, norm, total

RESOLVED = 1 / 4  # of the gradient: sums that allow more than this vouch for nothing
_WORTH = 2**-8  # of the gradient: entries that could hide more than this get sums
_SUMMED = (Status.FAINT, Status.NOISY, Status.BEFORE_KINK, Status.BELOW_RESOLUTION, Status.NOT_SAMPLED)
_DIRECTIONS = _COTANGENTS = 6  # each pair gives a sum, and their mean square is good to about a quarter
_NOISES = 3  # times the measured noise
_ROUNDINGS = 4  # in eps of the sum's terms: a backward pass of many steps stays within this
_CONSTANTS = 2.5  # and of their absolute sum, in which only the errors of one sign add up
_REPEATS = 3  # along new directions, of an aimed sum that missed
_ENOUGH_TERMS, _MOST_TURNS = 2**12, 16
_CURVE_SHARE = 3  # the two chords differ by this many times the short one's curvature
_CLEAN = 1 / 2  # of the rise: outputs that differ more between the two steps jump, and have no slope to speak of


def with_sums(problem: Problem, report: InputReport) -> InputReport:
    """The report, with sums if its entries leave doubt, or if they show a fault and are too few to show its size."""
    if failure := report.failure:
        is_thin = failure.ruling.coverage < 0.5 and failure.evidence.source != "sides"
        found = _Sums(problem, report.block, report.kinks).random() if is_thin else None
        return replace(report, pooled=(*report.pooled, found)) if found else report
    is_doubtful = report.hidden > _WORTH or report.unexplained or problem.oracle.is_half
    if report.fault or not is_doubtful or report.counts[Status.STAIRCASE]:
        return report
    found = _Sums(problem, report.block, report.kinks).worst(report.faint)
    if found and found.is_wrong and (witness := problem.find_witness()):
        precise = replace(problem, subject=witness._replace(eps=problem.eps))
        if not ((theirs := _Sums(precise, report.block, report.kinks).worst(report.faint)) and theirs.is_wrong):
            # The formula is right. Only single entries can tell this dtype's rounding from a fault in its own code.
            found, ruling = theirs, rule(problem, _against_witness(problem, report.block))
            if ruling.failure:
                return replace(report, rulings=(*report.rulings, ruling))
    if not found or found.is_wrong or found.allowed > RESOLVED + problem.rtol:
        return replace(report, pooled=(*report.pooled, found)) if found else report
    counts = Counter[Status]()
    for status, count in report.counts.items():
        counts[Status.IN_SUMS if status in _SUMMED else status] += count
    return replace(report, pooled=(*report.pooled, found), counts=counts, only_zeros=False, unexplained=False, hidden=0)


def _against_witness(problem: Problem, block: int) -> Evidence:
    vectors = problem.dense_vectors(block, problem.streams.named("sums"))
    got, want = (problem.products(vectors, each)[:, problem.part(block)] for each in (None, problem.witness()))
    return screened(problem, block, vectors, got, Estimate(want, np.zeros(1)), source="witness")


@dataclass
class _Sums:
    problem: Problem
    block: int
    kinks: Array | None  # as single entries showed them, which in half precision no short step does
    step: float | None = None

    def __post_init__(self) -> None:
        problem, self.where = self.problem, self.problem.blocks[self.block]
        self.rng: Random = problem.streams.named("sums")
        self.steady = lines.steady(problem, self.block) & (True if self.kinks is None else ~self.kinks)
        self.step = chords.best_step(problem, self.block, self._direction()) if self.steady.any() else None

    def worst(self, faint: Array | None) -> Pooled | None:
        """A sum that misses, or else the random one."""
        found = self.random()
        if found and found.is_wrong:
            found = self.up_close(found) or self.random(sceptical=True)
        return found if found and found.is_wrong else self.first_wrong(faint) or found

    def up_close(self, found: Pooled, aim: Aim | None = None) -> Pooled | None:
        """A far shorter step, if that clears a miss: the teeth of a fine sawtooth average out over a long one."""
        closer = copy.copy(self)
        oracle, step = self.problem.oracle, self.step or chords.LONGEST
        closer.step = chords.SHORTEST_ULPS * oracle.eps if oracle.is_half else (step * oracle.eps) ** 0.5
        again = closer.aimed(aim) if aim else closer.random()
        return again if again and not again.is_wrong and again.allowed < found.error / 2 else None

    def random(self, sceptical: bool = False) -> Pooled | None:
        """Under random signs and weights, which any fault of a fair share of the norm shows in. None if too noisy."""
        problem = self.problem
        if self.step is None:
            return None
        runs: Array = np.empty((_DIRECTIONS, self.steady.size), problem.rough)
        rises: Array = np.empty((_DIRECTIONS, problem.outputs), problem.rough)
        noises = np.empty(_DIRECTIONS)
        for turn in range(_DIRECTIONS):
            runs[turn], rises[turn], _, noises[turn] = chords.chord(problem, self.block, self.step * self._direction())
        start = copy.deepcopy(self.rng)
        measured = np.array([dot(rises, row) for row in self._weights(self.rng)])
        del rises
        predicted, size = self._predicted(problem.x, self._weights(copy.deepcopy(start)), runs, 2)
        if self._may_be_stairs(size):
            return None
        if not (allowed := _NOISES * _rms(noises)) < _rms(measured):
            return None  # the step was chosen by luck, as across the periods of a wave
        allowed += self._rounding(size, _rms(np.array([norm(run) for run in runs])))
        if sceptical:
            nearby, _ = self._predicted(self._nearby(), self._weights(copy.deepcopy(start)), runs, 2)
            allowed += _NOISES * _rms(nearby - predicted) + value_bias(problem) * size
        error, whole, worst = _rms(predicted - measured), _rms(measured), abs(predicted - measured).argmax()
        if not np.isfinite(error + allowed):
            return None
        slope = float(np.vdot(predicted, measured) / np.vdot(measured, measured))
        return Pooled("sums", error / whole, allowed / whole, slope, predicted.flat[worst], measured.flat[worst])

    def first_wrong(self, faint: Array | None) -> Pooled | None:
        """An aimed sum that misses, and does so again along new directions, beyond the backward pass's own noise."""
        problem = self.problem
        vector = abs(problem.dense_vector(self.block, self.rng))
        claimed = problem.subject.product(problem.x, vector)[self.where] if problem.reverse else None
        for aim in aims(problem, self.block, faint, claimed):
            if (found := self.aimed(aim)) and found.is_wrong and not self.up_close(found, aim):
                repeats = (self.aimed(aim, sceptical=True) for _ in range(_REPEATS))
                if all((found := again) and again.is_wrong for again in repeats):
                    return found
        return None

    def aimed(self, aim: Aim, sceptical: bool = False) -> Pooled | None:
        """A small input has few roundings to average out, so a sum over the whole of it is taken several times."""
        turns = 1 if aim.part else min(max(_ENOUGH_TERMS // aim.signs.size, 1), _MOST_TURNS)
        if not (sums := [found for _ in range(turns) if (found := self._matched(aim, sceptical))]):
            return None
        predicted, measured, noise, allowed = np.transpose(sums)
        got, want = float(predicted.sum()), float(measured.sum())
        error, limit = abs(got - want), _NOISES * norm(noise) + float(allowed.sum())
        slope = np.nan if aim.part else got / want
        return Pooled("sums", error / abs(want), limit / abs(want), slope, got, want, aim.part)

    def _matched(self, aim: Aim, sceptical: bool) -> tuple[float, float, float, float] | None:
        """One sum as predicted and as measured, its noise, and the error that does not average out.

        It is weighted by the outputs' own rise, so that their slopes add up, and those that stay still add no noise.
        """
        problem = self.problem
        if not (along := self._direction(aim.signs)).any():
            return None
        run, rise, far, _ = chords.chord(problem, self.block, (self.step or chords.LONGEST) * along)
        if not norm(rise - far) < _CLEAN * norm(rise):
            return None
        weights = problem.round_vector(far / largest(far)) if problem.reverse else far / largest(far)
        ((predicted,),), size = self._predicted(problem.x, iter([weights]), run[None], 1)
        if self._may_be_stairs(size):
            return None
        # A curve bends the long chord four times as much as the short one, and a kink twice as much.
        bent, y = dot(rise - far, weights), np.where(problem.alive, problem.oracle.y, 0)
        noise = max(norm(weights * (rise - far)), problem.oracle.eps * norm(weights * y) / 2)
        allowed = abs(bent) + self._rounding(size, float(abs(run).sum()), _CONSTANTS)
        if sceptical:
            ((nearby,),), _ = self._predicted(self._nearby(), iter([weights]), run[None], 1)
            noise = math.hypot(noise, nearby - predicted)
            allowed += value_bias(problem) * size + self._tails(weights, run)
        return predicted, dot(rise, weights) + bent / _CURVE_SHARE, noise, allowed

    def _may_be_stairs(self, size: float) -> bool:
        """Long steps take a quantiser's stairs for a slope. With a gradient of zeros, fine steps have the last word."""
        return not (size or self.problem.oracle.is_narrow)

    def _rounding(self, size: float, length: float, roundings: float = _ROUNDINGS) -> float:
        """For sums with terms of `size`, along a run of `length`."""
        problem = self.problem
        each = (problem.bound or underflow(problem)) + problem.atol * problem.outputs
        return (roundings * problem.eps + problem.rtol) * size + each * length

    def _tails(self, weights: Array, run: Array) -> float:
        """As `large_terms` allows for one entry: a term in an exponential tail keeps the steep region's error."""
        problem = self.problem

        def terms(factor: float) -> Array:
            point = problem.round_point(problem.towards_zero(factor))
            if problem.reverse:
                return np.nan_to_num(abs(problem.subject.product(point, weights)[self.where] * run))
            return np.nan_to_num(abs(self._pushed(point, run) * weights))

        here, halfway, steep = map(terms, (1, 1 / 2, 1 / 2**2))
        return _ROUNDINGS * problem.eps * float(np.maximum(halfway, steep)[halfway > EXPONENTIAL * here].sum())

    def _nearby(self) -> Array:
        """A backward pass that loses digits predicts other sums at a point within rounding distance."""
        problem, point = self.problem, self.problem.x.copy()
        point[self.where] += np.where(self.steady, problem.shake(SHAKE * problem.eps, self.rng)[self.where], 0)
        return problem.round_point(point)

    def _weights(self, rng: Random) -> Iterator[Array]:
        """For the outputs. They are drawn again for each use, since all of them would take much memory."""
        problem = self.problem
        for _ in range(_COTANGENTS):
            yield problem.dense_vector(0, rng) if problem.reverse else signed(rng, problem.outputs) * problem.alive

    def _pushed(self, point: Array, run: Array) -> Array:
        problem, tangent = self.problem, np.zeros(self.problem.x.size, run.dtype)
        tangent[self.where] = run
        return np.where(problem.alive, problem.subject.product(point, problem.round_vector(tangent)), 0)

    def _predicted(self, point: Array, weights: Iterator[Array], runs: Array, power: int) -> tuple[Array, float]:
        """The sums by the derivative under test, with a row for each weighting; and a norm of their terms."""
        problem = self.problem
        if problem.reverse:
            products = problem.subject.products(point, weights)
            lefts, right = (np.where(self.steady, row[self.where], 0) for row in products), runs
        else:
            lefts, right = (row for row in weights), np.array([self._pushed(point, run) for run in runs])
        both = [total(lambda a, b: np.array([a @ b, abs(a) ** power @ abs(b) ** power]), right, row) for row in lefts]
        sums, terms = np.swapaxes(both, 0, 1)
        return sums, _rms(terms ** (1 / power))

    def _direction(self, signs: Array | None = None) -> Array:
        signs = self.rng.choice(np.array([-1, 1], np.int8), self.steady.size) if signs is None else signs
        return chords.direction(self.problem, self.block, signs * self.steady, self.rng)


def _rms(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))
