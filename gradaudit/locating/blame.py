"""From failed units to culprits, each with its line."""

from dataclasses import replace
from typing import Any

from gradaudit.frameworks.recording import call_sites
from gradaudit.locating import non_finite
from gradaudit.model.causes import Cause
from gradaudit.model.prose import listed
from gradaudit.model.result import Diagnosis, Fault, Result

_NAMED_PATHS = 5


def not_finite(origin: non_finite.Origin) -> Result:
    hints = [f"a NaN or an infinity starts at {origin.line}: {call_sites.text(origin.line)}"] if origin.line else []
    faults = [Fault(origin.entry.input if origin.entry else "", ["nan"], origin.reason)]
    diagnosis = Diagnosis(["nan"], hints or ["a NaN or an infinity starts in this unit"], faults=faults)
    return Result.of(Cause.WRONG_GRADIENT, origin.reason, worst=origin.entry, diagnosis=diagnosis)


def merged(failures: list[Result]) -> list[Result]:
    """One line of code that is wrong at several paths is one culprit."""
    alike: dict[Any, list[Result]] = {}
    for result in sorted(failures, key=lambda each: not (each.diagnosis and each.diagnosis.patterns == ["nan"])):
        is_shared = result.source and call_sites.is_written(result.source)
        alike.setdefault((result.source, result.op.partition(": ")[2]) if is_shared else result.op, []).append(result)
    culprits = []
    for first, *others in alike.values():
        if others:
            paths = listed([each.op.partition(": ")[0] for each in others], _NAMED_PATHS)
            first = replace(first, reason=f"{first.reason}; the same code fails in {paths}")
        culprits.append(first)
    return culprits
