"""From rulings to a verdict. A pass must mean something."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from gradaudit.judge import accuracy
from gradaudit.judge.evidence import Account, Ruling, Spot
from gradaudit.judge.pooled.sums import RESOLVED
from gradaudit.judge.problem import Problem
from gradaudit.judge.status import Status, is_judged
from gradaudit.model.arrays import pieces
from gradaudit.model.causes import Cause

Method = Literal["jacobian", "probe"]


class Doubt(NamedTuple):
    """Why an input in which nothing was found wrong is no pass."""

    cause: Cause
    block: int


@dataclass(frozen=True)
class Outcome:
    method: Method
    accounts: tuple[Account, ...]
    counts: Counter[Status]
    doubts: tuple[Doubt, ...]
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
    def doubt(self) -> Doubt | None:
        """The one whose cause is listed first."""
        return None if self.failed else min(self.doubts, key=lambda each: list(Cause).index(each.cause), default=None)

    @property
    def entries(self) -> int:
        return self.counts.total()

    @property
    def judged(self) -> int:
        return sum(account.judged for account in self.accounts)

    def rulings(self, block: int | None = None) -> list[Ruling]:
        return [ruling for account in self.accounts if block in (None, account.block) for ruling in account.rulings]

    def worst(self) -> Spot | None:
        """The confirmed failure, or else the compared entry with the largest error."""
        if self.failure:
            return self.failure
        errors = [(*ruling.worst(), ruling) for ruling in self.rulings() if ruling.known.any()]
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


def doubt_about_values(rulings: list[Ruling]) -> Cause | None:
    """The same for forward values in which nothing is wrong."""
    if not any(ruling.known.any() for ruling in rulings):
        return Cause.NOTHING_JUDGED
    is_nonzero = any((ruling.status == Status.FAINT).any() for ruling in rulings)
    return Cause.TOO_LOOSE if is_nonzero and not any(map(_rejects_zero, rulings)) else None


def _entries(problem: Problem) -> int:
    if problem.uses_jacobians:
        return problem.outputs * problem.x.size
    return problem.x.size if problem.reverse else problem.outputs * len(problem.filled_blocks)


def _doubts(problem: Problem, accounts: list[Account]) -> Iterator[Doubt]:
    for account in accounts:
        yield from (Doubt(cause, account.block) for cause in _causes(problem, account))
    if all(account.only_zeros for account in accounts):
        yield Doubt(Cause.ONLY_ZEROS if any(a.judged for a in accounts) else Cause.NOTHING_JUDGED, 0)


def _causes(problem: Problem, account: Account) -> Iterator[Cause]:
    for status, cause in ((Status.STAIRCASE, Cause.STAIRCASE), (Status.UNEXAMINED, Cause.UNEXAMINED)):
        if any((ruling.status == status).any() for ruling in account.rulings):
            yield cause
    if account.unexplained:
        yield Cause.UNEXPLAINED
    if not account.fault and "lost-digits" not in problem.allowed and accuracy.lost_digits(problem, account):
        yield Cause.LOST_DIGITS
    if account.hidden > RESOLVED + problem.rtol:
        yield Cause.TOO_FAINT
    # A pass means nothing if a zero gradient would have passed too, unless the true one is zero.
    if not (account.counts[Status.IN_SUMS] or any(map(_rejects_zero, account.rulings))):
        if not problem.alive.all():  # the whole gradient may belong to the outputs that were left out
            yield Cause.NOT_FINITE
        elif account.has_slope:
            yield Cause.TOO_LOOSE


def _rejects_zero(ruling: Ruling) -> bool:
    compared = pieces(ruling.status, ruling.numerical, ruling.tolerance)
    return any(np.any(is_judged(status) & (abs(want) > allowed)) for status, want, allowed in compared)
