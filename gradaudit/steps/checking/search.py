"""Probing all weights in a few groups, and halving a group that misses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from gradaudit.frameworks.interface.stepping import Along
from gradaudit.steps.checking.probes import Probe, Prober
from gradaudit.steps.checking.team import Team
from gradaudit.steps.noise import COARSEST, NEGLIGIBLE, usual

MOST_STEPS = 60  # for a model in which nothing misses
_GROUPS = 8
_SHORTER = 1 / 4
_SHORTEST, _LONGEST, _STRIDE = 1 / 64, 64, 8  # of the usual length of a move; and from one try to the next
_FINE, _TRIES = 0.01, 5  # a resolution that is not worth refining, and how often a coarser one is
_PER_GROUP = 6  # steps, if a kink makes it miss
_ALIKE = 0.3  # of a miss that keeps its share of a shorter move


@dataclass
class Finding:
    resolution: float = math.inf  # the relative error in the whole gradient that would have missed
    unseen: float = math.inf  # the size of entry that a gradient could have lacked
    fault: tuple[Along, Probe] | None = None
    is_erratic: bool = False  # it missed by other shares at other lengths
    next_length: float = 1
    tries: int = 0


class Search:
    def __init__(self, team: Team, names: Sequence[str]) -> None:
        self._team, self._prober = team, Prober(team)
        self._entry = usual([weight.size.entry for weight in team.weights.values()])
        self.findings = {name: Finding() for name in names}
        for along, count in ((Along.GRADIENT, _GROUPS), (Along.RANDOM, _GROUPS // 2)):
            # Weights with small shares would be lost beside the others.
            ordered, size = sorted(names, key=partial(self._prober.reach, along=along)), math.ceil(len(names) / count)
            for start in range(0, len(names), size or 1):
                self._judge(ordered[start : start + size], along, 1)
        has_fault = any(each.fault for each in self.findings.values())
        last = MOST_STEPS + team.steps * has_fault
        while team.steps + _PER_GROUP <= last and self._refine():
            pass

    def _refine(self) -> bool:
        """Probe the weights that are judged most coarsely again, with a move of a better length. False if none is."""
        coarse = [
            name for name, each in self.findings.items() if each.tries < _TRIES and self._coarseness(name) > _FINE
        ]
        if not coarse:
            return False
        coarse.sort(key=self._coarseness, reverse=True)
        length, is_flat = self.findings[coarse[0]].next_length, self._is_flat(coarse[0])
        alike = [
            n
            for n in coarse
            if self._is_flat(n) == is_flat and _SHORTER < self.findings[n].next_length / length < 1 / _SHORTER
        ]
        group = [name for name in alike if self._coarseness(name) >= _SHORTER * min(self._coarseness(coarse[0]), 1)]
        if self.findings[coarse[0]].tries:  # the kinks of one part of a model need not blur another
            ordered, half = [name for name in self.findings if name in group], (len(group) + 1) // 2
            group = ordered[:half] if coarse[0] in ordered[:half] else ordered[half:]
        for name in group:
            self.findings[name].tries += 1
        self._judge(group, Along.RANDOM if is_flat else Along.GRADIENT, length)
        return True

    def _coarseness(self, name: str) -> float:
        found = self.findings[name]
        if found.fault or found.is_erratic or (self._is_flat(name) and self.is_judged(name)):
            return 0
        return found.resolution

    def _is_flat(self, name: str) -> bool:
        """Its gradient is so small that its signs may be noise."""
        return self._team.weights[name].size.entry <= NEGLIGIBLE**2 * self._entry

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
            if len(names) == 1 and not probe.fits and _keeps_its_share(longer, probe, _SHORTER):
                if self._outlasts_rounding(names[0], along, longer, length / _SHORTER):
                    self.findings[names[0]].fault = along, longer
                    return
                break
        if probe.fits:
            self._note(probe, along, length)
        elif len(names) == 1:
            self.findings[names[0]].is_erratic = True
        else:
            for half in (names[: len(names) // 2], names[len(names) // 2 :]):
                self._judge(half, along, max(length, 1), has_missed=True)

    def _outlasts_rounding(self, name: str, along: Along, probe: Probe, length: float) -> bool:
        """Short moves can all fall on one stair of a kernel that rounds to half precision."""
        if self._team.weights[name].first.dtype in ("float16", "bfloat16"):
            return True  # its entries move by whole stairs
        longest = min(self._prober.room(name, along), _LONGEST)
        if longest <= 2 * length:
            return True
        return _keeps_its_share(self._prober.probe([name], along, longest), probe, length / longest)

    def _note(self, probe: Probe, along: Along, length: float) -> None:
        """The best move is as long as makes the error of the rule equal to the noise."""
        stretch = min(max(math.sqrt(probe.noise / (probe.curvature or math.ulp(0))), 1 / _STRIDE), _STRIDE)
        for name, share in probe.shares.items():
            found, elements = self.findings[name], self._team.weights[name].size.elements
            found.resolution = min(found.resolution, probe.tolerance / abs(share) if share else math.inf)
            if (along is Along.RANDOM) == self._is_flat(name):
                found.next_length = min(max(length * stretch, _SHORTEST), _LONGEST)
            if along is Along.RANDOM or share:  # to a gradient that is missing, any signs are random
                found.unseen = min(found.unseen, probe.tolerance / (2 * abs(probe.sizes[name]) * math.sqrt(elements)))


def _keeps_its_share(longer: Probe, shorter: Probe, asked: float) -> bool:
    """Of the move as it was made, which in half precision is not quite the one that was asked for."""
    ratio = shorter.foretold / longer.foretold if abs(longer.foretold) > longer.tolerance else asked
    allowed = _ALIKE * abs(shorter.miss) + shorter.tolerance + abs(ratio) * longer.tolerance
    return abs(shorter.miss - ratio * longer.miss) <= allowed
