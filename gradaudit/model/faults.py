"""The faults behind a failed case."""

from typing import NamedTuple

from gradaudit.model.causes import Cause
from gradaudit.model.result import Diagnosis, Fault, Result, is_derivative


class Key(NamedTuple):
    """What the failures that have one cause share."""

    op: str
    input: str
    pattern: str  # or, where no input is to blame, the kind of failure


def faults_of(result: Result) -> list[Fault]:
    """At least one, also for a result that has no diagnosis or was stored without the list."""
    diagnosis = result.diagnosis or Diagnosis()
    return diagnosis.faults or [Fault(result.worst.input if result.worst else "", diagnosis.patterns, result.reason)]


def open_faults(result: Result) -> list[Fault]:
    """Those that are not known, unless all are."""
    return [fault for fault in faults_of(result) if not fault.known] or faults_of(result)


def keys_of(result: Result) -> list[Key]:
    """A key for each open fault."""
    if result.verdict != "fail":
        return [Key(result.op, "", result.verdict)]
    if result.cause == Cause.BACKWARD_RAISED:
        return [Key(result.op, "", "the backward pass raises")]
    kind = "" if is_derivative(result.mode) else result.mode
    return [Key(result.op, fault.input, next(iter(fault.patterns), kind)) for fault in open_faults(result)]
