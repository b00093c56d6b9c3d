"""Why a case came to its verdict. Each cause has one verdict, and this is the only place that says which."""

from enum import StrEnum
from typing import Literal, Self

from gradaudit.support import memory
from gradaudit.support.errors import UsageError

Verdict = Literal["pass", "fail", "inconclusive", "unsupported", "error", "crash", "timeout"]


class Cause(StrEnum):
    """Where several of one verdict apply, the first is the one reported."""

    verdict: Verdict

    def __new__(cls, name: str, verdict: Verdict = "pass") -> Self:
        cause = str.__new__(cls, name)
        cause._value_, cause.verdict = name, verdict
        return cause

    VERIFIED = "verified", "pass"

    WRONG_GRADIENT = "wrong-gradient", "fail"
    NAN_AT_KINK = "nan-at-kink", "fail"
    SLOPE_AT_KINK = "slope-at-kink", "fail"
    WRONG_IN_TRAINING = "wrong-in-training", "fail"
    BACKWARD_RAISED = "backward-raised", "fail"
    MALFORMED = "malformed", "fail"
    WRONG_VALUE = "wrong-value", "fail"
    LESS_ACCURATE = "less-accurate", "fail"
    NOT_REJECTED = "not-rejected", "fail"

    STAIRCASE = "staircase", "inconclusive"
    UNEXAMINED = "unexamined", "inconclusive"
    UNEXPLAINED = "unexplained", "inconclusive"
    NOT_FINITE = "not-finite", "inconclusive"
    TOO_FAINT = "too-faint", "inconclusive"
    TOO_LOOSE = "too-loose", "inconclusive"
    LOST_DIGITS = "lost-digits", "inconclusive"
    ONLY_ZEROS = "only-zeros", "inconclusive"
    NOTHING_JUDGED = "nothing-judged", "inconclusive"
    OTHER_FUNCTION = "other-function", "inconclusive"
    SYMMETRIC_INPUT = "symmetric-input", "inconclusive"
    NOT_REPEATABLE = "not-repeatable", "inconclusive"
    LEFT_OUT = "left-out", "inconclusive"

    UNSUPPORTED = "unsupported", "unsupported"
    BROKEN = "broken", "error"
    OUT_OF_MEMORY = "out-of-memory", "error"
    CRASHED = "crashed", "crash"
    TIMED_OUT = "timed-out", "timeout"


def cause_of(error: BaseException) -> Cause:
    """For an exception that ended a check. A lack of memory says nothing against the op."""
    return Cause.OUT_OF_MEMORY if memory.ran_out(error) and not isinstance(error, UsageError) else Cause.BROKEN
