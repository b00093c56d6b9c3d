"""The change of the loss over a move of some weights, against what their gradients foretell.

A step gives its gradient wherever it is run. So the gradient is integrated over the move by Simpson's rule, which
allows moves that are large beside the rounding of the loss.
"""

import math
import random
from collections.abc import Sequence
from typing import NamedTuple

from gradaudit.frameworks.interface.stepping import Along, Move
from gradaudit.model import dtypes
from gradaudit.steps.checking.team import Team
from gradaudit.steps.noise import amplitude, usual
from gradaudit.support.seeds import stable_seed

_SAMPLES, _SLACK = 3, 4  # of the loss's rounding, and the times the largest of them that is allowed
_SIGNAL = 2000  # times that allowance, which each weight is to change the loss by
_LONGEST = 0.02  # of a weight's entries
_FULL_GROUP = 8  # weights; more share the signal


class Probe(NamedTuple):
    measured: float
    foretold: float
    noise: float
    curvature: float  # bounds the error of the rule, also at kinks
    shares: dict[str, float]  # of each weight in what was foretold
    sizes: dict[str, float]  # of each weight's move

    @property
    def miss(self) -> float:
        return self.measured - self.foretold

    @property
    def tolerance(self) -> float:
        return self.noise + self.curvature

    @property
    def fits(self) -> bool:
        return abs(self.miss) <= self.tolerance < math.inf


class Prober:
    def __init__(self, team: Team) -> None:
        self._team, self._scale = team, usual([weight.first.scale for weight in team.weights.values()]) or 1
        finest = "float64" if team.precision == "float64" else "float32"
        errors = [dtypes.limits(finest).eps * abs(team.loss)]
        for seed in range(_SAMPLES):
            shaken = team.run(dict.fromkeys(team.weights, Move(Along.ITSELF, amplitude(finest) / _SLACK, seed)), True)
            # A wrong gradient must not pass for noise, and a steep one must not either.
            rise = shaken.loss - team.loss
            errors.append(min(abs(rise), abs(rise - sum(shaken.at_start.values()))))
        self._noise = _SLACK * max(errors)
        # Float64 needs no smaller moves, and judges more finely with the same.
        self._signal = _SIGNAL * max(self._noise, dtypes.limits("float32").eps * abs(team.loss))

    def probe(self, names: Sequence[str], along: Along, length: float) -> Probe:
        """`length` is 1 for the usual move."""
        signal = self._signal / max(1, math.sqrt(len(names) / _FULL_GROUP))
        sizes = {name: length * self._size(name, along, signal) for name in names}
        up, down = (
            self._team.run({name: Move(along, sign * size, 0) for name, size in sizes.items()}, True)
            for sign in (1, -1)
        )
        ends = {name: up.changes[name] - down.changes[name] for name in names}
        shares = {name: (ends[name] + 4 * up.at_start[name]) / 3 for name in names}
        bends = [ends[name] - 2 * up.at_start[name] for name in names]
        rounding = sum(dtypes.limits(self._team.weights[name].first.dtype).eps * abs(shares[name]) for name in names)
        curvature = max(abs(sum(bends)), math.hypot(*bends))
        return Probe(up.loss - down.loss, sum(shares.values()), self._noise + rounding, curvature, shares, sizes)

    def reach(self, name: str, along: Along) -> float:
        """How much the longest usual move of a weight would change the loss."""
        weight = self._team.weights[name]
        totals = {rank: each.total for rank, each in weight.slopes.items()}
        return self._longest(name) * (weight.total(totals) if along is Along.GRADIENT else weight.size.norm)

    def room(self, name: str, along: Along) -> float:
        """The length of that move."""
        return self.reach(name, along) / self._signal if self._signal else 1

    def _longest(self, name: str) -> float:
        return _LONGEST * (max(part.scale for part in self._team.weights[name].parts.values()) or self._scale)

    def _size(self, name: str, along: Along, signal: float) -> float:
        """All weights get about the same share, but not so alike that two faults could cancel."""
        draws, reach = random.Random(stable_seed(f"{name} {along}")), self.reach(name, along)
        return (
            draws.choice((-1, 1))
            * draws.uniform(0.5, 1)
            * self._longest(name)
            * (signal / reach if reach > signal else 1)
        )
