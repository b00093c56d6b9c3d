"""What a check returns."""

from dataclasses import dataclass, field
from typing import NamedTuple

from gradaudit.checks.subject.program import Program
from gradaudit.judge.accuracy import BaselineErrors
from gradaudit.judge.decide import Outcome
from gradaudit.judge.evidence import Ruling
from gradaudit.judge.problem import Problem
from gradaudit.model.causes import Cause
from gradaudit.model.result import Result


class Because(NamedTuple):
    cause: Cause
    reason: str


@dataclass(frozen=True)
class Judgement:
    """A derivative's outcome, with all that is needed to put it into words."""

    subject: Program
    problem: Problem
    outcome: Outcome
    oracle: str
    caveat: Because | None = None  # why the outcome does not stand
    mismatch: str | None = None  # how the function differs from its reference, or from itself under autodiff
    baseline: dict[int, BaselineErrors] = field(default_factory=dict)  # for each input, if there is a baseline
    refused: dict[str, str] = field(default_factory=dict)  # each better oracle or witness, and why not
    quantisers: tuple[str, ...] = ()  # the formats that the oracle `unrounded` does not round to

    @property
    def passed(self) -> bool:
        return not (self.outcome.failed or self.outcome.doubt or self.caveat)


class Checked(NamedTuple):
    """Only the result is plain data. The rest is for the process that made it."""

    result: Result
    judgement: Judgement | None = None
    values: tuple[Ruling, ...] = ()  # in value mode, one for each output
    situations: tuple[str, ...] = ()  # those that were tried
