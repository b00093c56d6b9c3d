"""Probing all weights in a few groups, and halving a group that misses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gradaudit.frameworks.interface.stepping import Along
from gradaudit.steps.checking.probes import Probe, Prober
from gradaudit.steps.checking.team import Team
from gradaudit.steps.noise import COARSEST, NEGLIGIBLE, usual

MOST_STEPS = 60  # for a model in which nothing misses
_GROUPS = 8
_SHORTER = 1 / 4
_RETRIES = (4, 1 / 4, 16, 1 / 16, 64)  # lengths, for the weights that the usual one leaves unjudged
_SHORTEST = 1 / 64
_ALIKE = 0.3  # of a miss that keeps its share of a shorter move


@dataclass
class Finding:
    resolution: float = math.inf  # the relative error in the whole gradient that would have missed
    unseen: float = math.inf  # the size of entry that a gradient could have lacked
    fault: tuple[Along, Probe] | None = None
    is_erratic: bool = False  # it missed by other shares at other lengths


class Search:
    def __init__(self, team: Team, names: Sequence[str]) -> None:
        self._team, self._prober = team, Prober(team)
        self._entry = usual([weight.size.entry for weight in team.weights.values()])
        self.findings = {name: Finding() for name in names}
        for along in (Along.GRADIENT, Along.RANDOM):
            for start in range(_GROUPS):
                self._judge(names[start::_GROUPS], along, 1)
        for length in _RETRIES:
            left = [name for name in names if not self.is_judged(name)]
            flat = [name for name in left if self._is_negligible(name)]
            for group, along in ((flat, Along.RANDOM), ([name for name in left if name not in flat], Along.GRADIENT)):
                if team.steps + 4 <= MOST_STEPS or any(each.fault for each in self.findings.values()):
                    self._judge(group, along, length)

    def is_judged(self, name: str) -> bool:
        """A zero or a doubled gradient would have missed; or it is all but zero, and a usual one would have."""
        found = self.findings[name]
        is_idle = self._is_negligible(name) and found.unseen < COARSEST * self._entry
        return bool(found.fault or found.is_erratic or found.resolution < COARSEST or is_idle)

    def _is_negligible(self, name: str) -> bool:
        return self._team.weights[name].size.entry <= NEGLIGIBLE * self._entry

    def _judge(self, names: Sequence[str], along: Along, length: float, has_missed: bool = False) -> None:
        if not (names := [name for name in names if not self.findings[name].fault]):
            return
        probe = self._prober.probe(names, along, length)
        # A kink or a jump that the move crossed is missed by a shorter one, where a fault keeps its share.
        while not probe.fits and (len(names) == 1 or not has_missed) and length > _SHORTEST:
            longer, length, has_missed = probe, length * _SHORTER, True
            probe = self._prober.probe(names, along, length)
            if len(names) == 1 and not probe.fits and _keeps_its_share(longer, probe):
                self.findings[names[0]].fault = along, longer
                return
        if probe.fits:
            self._note(probe, along)
        elif len(names) == 1:
            self.findings[names[0]].is_erratic = True
        else:
            for half in (names[: len(names) // 2], names[len(names) // 2 :]):
                self._judge(half, along, max(length, 1), has_missed=True)

    def _note(self, probe: Probe, along: Along) -> None:
        for name, share in probe.shares.items():
            found, elements = self.findings[name], self._team.weights[name].size.elements
            found.resolution = min(found.resolution, probe.tolerance / abs(share) if share else math.inf)
            if along is Along.RANDOM:
                found.unseen = min(found.unseen, probe.tolerance / (2 * abs(probe.sizes[name]) * math.sqrt(elements)))


def _keeps_its_share(longer: Probe, shorter: Probe) -> bool:
    """Of the move as it was made, which in half precision is not quite the one that was asked for."""
    ratio = shorter.foretold / longer.foretold if abs(longer.foretold) > longer.tolerance else _SHORTER
    return abs(shorter.miss - ratio * longer.miss) <= _ALIKE * abs(shorter.miss) + shorter.tolerance
