"""All ranks as one step. Each gets the same numbers from the others, and so takes the same decisions."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from statistics import fmean

from gradaudit.frameworks.interface.stepping import Move, Part, Reading, Slope, Stepper
from gradaudit.model import dtypes
from gradaudit.steps.noise import Size
from gradaudit.support.errors import UsageError, unknown
from gradaudit.support.seeds import SEED_RANGE, stable_seed


@dataclass
class Weight:
    parts: dict[int, Part]  # by rank
    shards: list[list[int]]  # for each, the ranks that hold a copy of it
    slopes: dict[int, Slope]  # the witness's

    @property
    def first(self) -> Part:
        return next(iter(self.parts.values()))

    @property
    def size(self) -> Size:
        return Size(self.norm({rank: each.norm for rank, each in self.slopes.items()}), self._elements)

    @property
    def _elements(self) -> int:
        return sum(self.parts[copies[0]].elements for copies in self.shards)

    @property
    def spread(self) -> float:
        """How far the gradients of copies are from each other."""
        sketches = [[self.slopes[rank].sketch for rank in copies] for copies in self.shards]
        return math.hypot(*(max(math.dist(each, copies[0]) for each in copies) for copies in sketches))

    def total(self, by_rank: Mapping[int, float]) -> float:
        return sum(fmean(by_rank[rank] for rank in copies) for copies in self.shards)

    def norm(self, by_rank: Mapping[int, float]) -> float:
        return math.hypot(*(max(by_rank[rank] for rank in copies) for copies in self.shards))


class Team:
    def __init__(self, stepper: Stepper, sharded: Sequence[str]) -> None:
        """Makes the first step, which shows what it computes in."""
        self._stepper, self.steps, self.weights = stepper, 0, dict[str, Weight]()
        self.loss = self.run({}, is_precise=True).loss
        found = stepper.gathered((stepper.parts(), stepper.keep(), stepper.precision))
        self.is_random, self.is_on_gpu = map(
            any, zip(*stepper.gathered((stepper.is_random, stepper.device != "cpu")), strict=True)
        )
        self.ranks, self.precision = len(found), dtypes.coarsest([precision for *_, precision in found])
        names = list(dict.fromkeys(name for parts, *_ in found for name, part in parts.items() if part.elements))
        if not names:
            raise UsageError("the model has no weight that requires a gradient")
        for glob in (glob for glob in sharded if not any(_fits(name, glob) for name in names)):
            raise unknown("weight", glob, names)
        for name in names:
            parts = {rank: parts[name] for rank, (parts, *_) in enumerate(found) if name in parts}
            slopes = {rank: found[rank][1][name] for rank in parts}
            is_sharded = any(_fits(name, glob) for glob in sharded)
            self.weights[name] = Weight(parts, _shards(parts, is_sharded), slopes)

    def run(self, moves: Mapping[str, Move], is_precise: bool) -> Reading:
        """With the mean of the ranks' losses."""
        self.steps, rank, own = self.steps + 1, self._stepper.rank, {}
        for name, move in moves.items():
            for copies in (copies for copies in self.weights[name].shards if rank in copies):
                own[name] = move._replace(seed=stable_seed(f"{name} {copies[0]} {move.seed}") % SEED_RANGE)
        readings: list[Reading] = self._stepper.gathered(self._stepper.run(own, is_precise))

        def totals(by_rank: list[dict[str, float]]) -> dict[str, float]:
            return {name: self.weights[name].total(_of(name, by_rank)) for name in moves}

        changes, at_start = totals([each.changes for each in readings]), totals([each.at_start for each in readings])
        return Reading(sum(each.loss for each in readings) / len(readings), changes, at_start)

    def keep(self) -> None:
        """The latest gradient becomes the witness."""
        found = self._stepper.gathered(self._stepper.keep())
        for name, weight in self.weights.items():
            weight.slopes = {rank: found[rank][name] for rank in weight.parts}

    def distances(self) -> dict[str, float]:
        """Of the latest gradient from the witness."""
        found = self._stepper.gathered(self._stepper.distances())
        return {name: weight.norm(_of(name, found)) for name, weight in self.weights.items()}


def _of(name: str, by_rank: list[dict[str, float]]) -> dict[int, float]:
    return {rank: each[name] for rank, each in enumerate(by_rank) if name in each}


def _shards(parts: Mapping[int, Part], is_sharded: bool) -> list[list[int]]:
    """Equal values make copies, but for constant ones that were declared to be shards."""
    found = defaultdict(list)
    for rank, part in parts.items():
        found[part.digest, is_sharded and part.is_constant and not part.is_declared and rank].append(rank)
    return list(found.values())


def _fits(name: str, glob: str) -> bool:
    return name == glob or fnmatchcase(name, glob)
