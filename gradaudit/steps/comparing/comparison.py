"""From the records of two runs to a result for each weight."""

import math
from collections.abc import Sequence

import numpy as np

from gradaudit.model import dtypes
from gradaudit.model.causes import Cause
from gradaudit.model.result import Diagnosis, Fault, Gradient, Result
from gradaudit.steps.comparing import distances, matching, obstacles, patterns
from gradaudit.steps.comparing.distances import Distance
from gradaudit.steps.comparing.matching import Mismatch, Weight
from gradaudit.steps.comparing.record import Record
from gradaudit.steps.noise import Noise
from gradaudit.support.errors import UsageError

_GROSS = 0.25  # a relative error that the noise of no precision explains
_TOO_FAINT = "its gradient is too near its noise to be judged; compare in float32"


class Comparison:
    def __init__(self, a: Record, b: Record) -> None:
        if a.ranks[0].step != b.ranks[0].step:
            raise UsageError(f"A was recorded at step {a.ranks[0].step:,}, and B at step {b.ranks[0].step:,}")
        self.records, self._weights = (a, b), _in_backward_order(matching.weights(a, b))
        self.precision = dtypes.coarsest([a.precision, b.precision])
        self._distances, self._mismatches = dict[str, Distance](), dict[str, Mismatch]()
        self._measured: dict[str, float] = {}
        splits = matching.Splits()
        for weight in sorted(self._weights, key=lambda weight: -len(weight.pieces[0].shape)):
            try:
                with np.errstate(all="ignore"):
                    layout = matching.layout(weight, self.records, splits)
                    self._distances[weight.name] = distances.between(weight, layout, self.records)
            except Mismatch as mismatch:
                self._mismatches[weight.name] = mismatch.with_traceback(None)
        moved = [name for name, each in self._mismatches.items() if each.is_of_values] + obstacles.other_frozen(a, b)
        self._start = obstacles.other_start(moved) if moved else None
        self._others = obstacles.other_data(a, b) or obstacles.other_draws(a, b)

    @property
    def obstacle(self) -> str | None:
        """Why the runs cannot be compared. Data and dropout only look different if the gradients agree."""
        is_alike = Cause.WRONG_GRADIENT not in self._causes().values() and Cause.VERIFIED in self._causes().values()
        return self._start or (None if is_alike else self._others)

    @property
    def needs_noise(self) -> bool:
        """Whether a shaken run could still change a verdict. The second side is shaken only for small errors."""
        missed = [self._distances[name] for name, cause in self._causes().items() if cause == Cause.WRONG_GRADIENT]
        is_small = any(each.worst < _GROSS * each.size.norm for each in missed)
        return bool(missed) and not self._start and (not self._measured or (is_small and not self._others))

    def measure(self, side: int, shaken: Record) -> None:
        plain = self.records[side]
        if _outline(shaken) != _outline(plain):
            raise UsageError(f"{'AB'[side]} trained other weights when it was run again, so its noise is not known")
        for weight in (weight for weight in self._weights if weight.name in self._distances):
            with np.errstate(all="ignore"):
                found = distances.from_shaking(
                    weight.sides[side], plain, shaken, self._distances[weight.name].size.elements
                )
            self._measured[weight.name] = max(self._measured.get(weight.name, 0), found)

    def results(self) -> list[Result]:
        """In the order of the backward pass."""
        noise, obstacle = self._noise(), self.obstacle
        found = [self._labelled(self._result(weight, noise, obstacle), weight) for weight in self._weights]
        for label, record in zip("AB", self.records, strict=True):
            for optimiser in dict.fromkeys(name for rank in record.ranks for name in rank.idle):
                said = f"it had no turn in {label}, so its weights were not compared"
                found.append(self._labelled(Result.of(Cause.LEFT_OUT, said), Weight(optimiser, ([], []))))
        return found

    def _noise(self) -> Noise:
        return Noise({name: each.size for name, each in self._distances.items()}, self.precision, self._measured)

    def _causes(self) -> dict[str, Cause]:
        noise = self._noise()
        return {name: noise.cause(name, each.worst) for name, each in self._distances.items()}

    def _result(self, weight: Weight, noise: Noise, obstacle: str | None) -> Result:
        name = weight.name
        if obstacle:
            return Result.of(Cause.OTHER_FUNCTION, obstacle)
        if name in self._mismatches:
            return Result.of(Cause.LEFT_OUT, f"it cannot be matched: {self._mismatches[name]}")
        distance, tolerance = self._distances[name], noise.tolerance(name)
        cause, size = noise.cause(name, distance.worst), distance.size
        result = Result.of(cause, _TOO_FAINT * (cause == Cause.TOO_FAINT), oracle="run A", method="comparison")
        result.max_error, result.tolerance, result.shapes = distance.worst, tolerance, {name: list(distance.shape)}
        result.entries, result.judged = size.elements, size.elements * (cause != Cause.TOO_FAINT)
        relative = distance.worst / size.norm if size.norm else None
        result.gradients = {name: Gradient.of(cause, relative, noise.resolution(name), {})}
        if cause == Cause.WRONG_GRADIENT:
            pattern, result.reason = patterns.of(weight, distance, self.records, tolerance)
            found = [pattern] if pattern else []
            result.diagnosis = Diagnosis(found, faults=[Fault(name, [*found], result.reason)])
        return result

    def _labelled(self, result: Result, weight: Weight) -> Result:
        first, result.dtype = self.records[1].ranks[0], self.precision
        result.source = next((piece.source for piece in reversed(weight.pieces) if piece.source), None)
        result.name_after(weight.name, first.framework, first.device)
        return result


def _in_backward_order(weights: Sequence[Weight]) -> list[Weight]:
    """By the side on which most were seen to arrive, and otherwise the last first."""
    seen = [
        {
            w.name: (-each.rank, each.piece.arrival)
            for w in weights
            for each in w.sides[side][:1]
            if each.piece.arrival is not None
        }
        for side in (0, 1)
    ]
    arrivals = max(seen, key=len)
    last_first = list(reversed(weights))
    return sorted(last_first, key=lambda weight: arrivals.get(weight.name, (math.inf, 0)))


def _outline(record: Record) -> list[list[list[int]]]:
    return [[piece.shape for piece in rank.pieces] for rank in record.ranks]
