"""What a check returns."""

from dataclasses import dataclass, field
from typing import NamedTuple

from gradaudit.checks.subject.program import Program
from gradaudit.model.result import Result
from gradaudit.numerics.accuracy import Rivalry
from gradaudit.numerics.agreement import ValueRuling
from gradaudit.numerics.problem import Problem
from gradaudit.numerics.ruling.decide import Outcome


@dataclass(frozen=True)
class Judgement:
    """A derivative's outcome, with all that is needed to put it into words."""

    subject: Program
    problem: Problem
    outcome: Outcome
    oracle: str
    caveat: str | None = None  # why the outcome does not stand
    mismatch: str | None = None  # how the function differs from its reference
    rivalry: dict[int, Rivalry] = field(default_factory=dict)  # for each input, if there is a baseline
    refused: dict[str, str] = field(default_factory=dict)  # each better oracle or witness, and why not

    @property
    def passed(self) -> bool:
        return not (self.outcome.failed or self.outcome.doubted or self.caveat)


class Checked(NamedTuple):
    """Only the result is plain data. The rest is for the process that made it."""

    result: Result
    judgement: Judgement | None = None
    values: ValueRuling | None = None  # in value mode
    situations: tuple[str, ...] = ()  # those that were tried
