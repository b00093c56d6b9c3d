"""From rulings to a verdict. A pass must mean something."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from gradaudit.judge import accuracy
from gradaudit.judge.evidence import InputReport, Ruling, Spot
from gradaudit.judge.pooled.sums import RESOLVED
from gradaudit.judge.problem import Problem
from gradaudit.judge.status import Status, is_judged
from gradaudit.model.causes import Cause
from gradaudit.support.arrays import pieces

Method = Literal["jacobian", "probe"]


class Doubt(NamedTuple):
    """Why an input in which nothing was found wrong is no pass."""

    cause: Cause
    block: int


@dataclass(frozen=True)
class Outcome:
    method: Method
    reports: tuple[InputReport, ...]
    counts: Counter[Status]
    doubts: tuple[Doubt, ...]
    witness_was_wrong: bool = False

    @property
    def failed(self) -> InputReport | None:
        """The first input with a fault. One that can be pinned on an entry goes first."""
        faulty = [report for report in self.reports if report.fault]
        return min(faulty, key=lambda report: not report.failure, default=None)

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
        return sum(report.judged for report in self.reports)

    def rulings(self, block: int | None = None) -> list[Ruling]:
        return [ruling for report in self.reports if block in (None, report.block) for ruling in report.rulings]

    def worst(self) -> Spot | None:
        """The confirmed failure, or else the compared entry with the largest error."""
        if self.failure:
            return self.failure
        errors = [(*ruling.worst, ruling) for ruling in self.rulings() if ruling.known.any()]
        if not errors:
            return None
        _, at, ruling = max(errors, key=lambda each: each[0])
        return Spot(ruling, *at)


def decide(problem: Problem, reports: Iterable[InputReport]) -> Outcome:
    """Takes one input's report after another, and unless the problem is thorough, no more once one has failed."""
    taken: list[InputReport] = []
    for report in reports:
        taken.append(report)
        if report.fault and not problem.thorough:
            break
    counts = sum((report.counts for report in taken), Counter[Status]())
    counts += Counter({Status.NOT_REACHED: sum(map(problem.entries, problem.filled_blocks)) - counts.total()})
    method: Method = "jacobian" if problem.uses_jacobians else "probe"
    return Outcome(method, tuple(taken), counts, tuple(_doubts(problem, taken)))


def doubt_about_values(rulings: list[Ruling]) -> Cause | None:
    """The same for forward values in which nothing is wrong."""
    if not any(ruling.known.any() for ruling in rulings):
        return Cause.NOTHING_JUDGED
    is_nonzero = any((ruling.status == Status.FAINT).any() for ruling in rulings)
    return Cause.TOO_LOOSE if is_nonzero and not any(map(_rejects_zero, rulings)) else None


def _doubts(problem: Problem, reports: list[InputReport]) -> Iterator[Doubt]:
    for report in reports:
        yield from (Doubt(cause, report.block) for cause in _causes(problem, report))
    if all(report.only_zeros for report in reports):
        yield Doubt(Cause.ONLY_ZEROS if any(a.judged for a in reports) else Cause.NOTHING_JUDGED, 0)


def _causes(problem: Problem, report: InputReport) -> Iterator[Cause]:
    for status, cause in ((Status.STAIRCASE, Cause.STAIRCASE), (Status.UNEXAMINED, Cause.UNEXAMINED)):
        if any((ruling.status == status).any() for ruling in report.rulings):
            yield cause
    if report.unexplained:
        yield Cause.UNEXPLAINED
    if not report.fault and "lost-digits" not in problem.allowed and accuracy.lost_digits(problem, report):
        yield Cause.LOST_DIGITS
    if report.hidden > RESOLVED + problem.rtol:
        yield Cause.TOO_FAINT
    # A pass means nothing if a zero gradient would have passed too, unless the true one is zero.
    if not (report.counts[Status.IN_SUMS] or any(map(_rejects_zero, report.rulings))):
        if not problem.alive.all():  # the whole gradient may belong to the outputs that were left out
            yield Cause.NOT_FINITE
        elif report.has_slope:
            yield Cause.TOO_LOOSE


def _rejects_zero(ruling: Ruling) -> bool:
    compared = pieces(ruling.status, ruling.numerical, ruling.tolerance)
    return any(np.any(is_judged(status) & (abs(want) > allowed)) for status, want, allowed in compared)
