"""From rulings to a verdict. A pass must mean something."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Literal, NamedTuple

import numpy as np

from gradaudit.model.arrays import pieces
from gradaudit.numerics.agreement import ValueRuling
from gradaudit.numerics.evidence import Account, Ruling, Spot
from gradaudit.numerics.ladder import Array
from gradaudit.numerics.pooled.sums import RESOLVED, is_faint
from gradaudit.numerics.problem import Problem
from gradaudit.numerics.status import Status, is_judged

Method = Literal["jacobian", "probe"]


class Doubt(IntEnum):
    """Why a check that found nothing wrong is no pass. The first that applies is the one reported."""

    STAIRCASE = auto()
    TOO_SENSITIVE = auto()
    UNEXPLAINED = auto()
    NOT_FINITE = auto()
    TOO_FAINT = auto()
    TOO_LOOSE = auto()
    ONLY_ZEROS = auto()
    NOTHING_JUDGED = auto()


class Doubted(NamedTuple):
    doubt: Doubt
    block: int


@dataclass(frozen=True)
class Outcome:
    method: Method
    accounts: tuple[Account, ...]
    counts: Counter[Status]
    doubts: tuple[Doubted, ...]
    witness_was_wrong: bool = False

    @property
    def failed(self) -> Account | None:
        """The first input with a fault. One that can be pinned on an entry goes first."""
        faulty = [account for account in self.accounts if account.fault]
        return min(faulty, key=lambda account: not account.failure, default=None)

    @property
    def failure(self) -> Spot | None:
        return self.failed.failure if self.failed else None

    @property
    def doubted(self) -> Doubted | None:
        return None if self.failed else min(self.doubts, default=None)

    @property
    def entries(self) -> int:
        return self.counts.total()

    @property
    def judged(self) -> int:
        return sum(account.judged for account in self.accounts)

    def rulings(self, block: int | None = None) -> list[Ruling]:
        return [ruling for account in self.accounts if block in (None, account.block) for ruling in account.rulings]

    def worst(self) -> Spot | None:
        """The confirmed failure, or else the judged entry with the largest error."""
        if self.failure:
            return self.failure
        errors = [(*ruling.worst(), ruling) for ruling in self.rulings() if ruling.judged.any()]
        if not errors:
            return None
        _, at, ruling = max(errors, key=lambda each: each[0])
        return Spot(ruling, *at)


def decide(problem: Problem, accounts: Iterable[Account]) -> Outcome:
    """Takes one input's account after another, and unless the problem is thorough, no more once one has failed."""
    taken: list[Account] = []
    for account in accounts:
        taken.append(account)
        if account.fault and not problem.thorough:
            break
    counts = sum((account.counts for account in taken), Counter[Status]())
    counts += Counter({Status.NOT_REACHED: _entries(problem) - counts.total()})
    method: Method = "jacobian" if problem.uses_jacobians else "probe"
    return Outcome(method, tuple(taken), counts, tuple(_doubts(problem, taken)))


def doubt_about_values(ruling: ValueRuling) -> Doubt | None:
    """The same for forward values in which nothing is wrong."""
    judged = is_judged(ruling.status)
    if not (judged & np.isfinite(ruling.want)).any():
        return Doubt.NOTHING_JUDGED
    return Doubt.TOO_LOOSE if ruling.is_nonzero and not _rejects_zero(judged, ruling.want, ruling.tolerance) else None


def _entries(problem: Problem) -> int:
    if problem.uses_jacobians:
        return problem.outputs * problem.x.size
    return problem.x.size if problem.reverse else problem.outputs * len(problem.filled_blocks)


def _doubts(problem: Problem, accounts: list[Account]) -> Iterator[Doubted]:
    for account in accounts:
        for status, doubt in ((Status.STAIRCASE, Doubt.STAIRCASE), (Status.UNEXAMINED, Doubt.TOO_SENSITIVE)):
            if any((ruling.status == status).any() for ruling in account.rulings):
                yield Doubted(doubt, account.block)
        if account.unexplained:
            yield Doubted(Doubt.UNEXPLAINED, account.block)
        if any(found.kind == "sums" and found.allowed <= RESOLVED + problem.rtol for found in account.pooled):
            continue
        if is_faint(account.counts):
            yield Doubted(Doubt.TOO_FAINT, account.block)
        # A pass means nothing if a zero gradient would have passed too, unless the true one is zero.
        if not any(_rejects_zero(r.judged, r.numerical, r.tolerance) for r in account.rulings):
            if not problem.alive.all():  # the whole gradient may belong to the outputs that were left out
                yield Doubted(Doubt.NOT_FINITE, account.block)
            elif account.has_slope:
                yield Doubted(Doubt.TOO_LOOSE, account.block)
    if all(account.only_zeros for account in accounts):
        yield Doubted(Doubt.ONLY_ZEROS if any(a.judged for a in accounts) else Doubt.NOTHING_JUDGED, 0)


def _rejects_zero(judged: Array, truth: Array, tolerance: Array) -> bool:
    return any((known & (abs(want) > allowed)).any() for known, want, allowed in pieces(judged, truth, tolerance))
