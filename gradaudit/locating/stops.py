"""A stopped gradient: which of a unit's stops are to blame, and what they change."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from gradaudit.frameworks.recording import call_sites
from gradaudit.frameworks.recording.recorder import Recorder
from gradaudit.frameworks.recording.units import Stop, Unit
from gradaudit.frameworks.recording.values import Value, closure
from gradaudit.locating.parts import Part
from gradaudit.model.result import Result
from gradaudit.support.arrays import norm
from gradaudit.support.errors import survivable

_MOST = 32  # stops that are tried one by one
_SHARE = 0.01  # of the error, which opening a stop must take away


def explain(result: Result, part: Part, recorder: Recorder, stops: list[Stop]) -> list[Stop]:
    """Adds a failed unit's stops to its diagnosis, and returns those to blame, the gravest first."""
    if result.verdict != "fail" or not stops or not result.diagnosis or "nan" in result.diagnosis.patterns:
        return []
    stops = _to_blame(stops, part, recorder) if 1 < len(stops) <= _MOST else stops
    for patterns in (result.diagnosis.patterns, *(fault.patterns for fault in result.diagnosis.faults)):
        patterns.append("stop-gradient")
    lines = dict.fromkeys(stop.line for stop in stops)
    hint = "a gradient is stopped at " + ", and at ".join(f"{line}: {call_sites.text(line)}" for line in lines)
    errors = [(each.relative_error or 0, name) for name, each in result.gradients.items() if each.verdict == "fail"]
    if errors and (worst := max(errors))[0] > 0:
        hint += f"; that changes the gradient of {worst[1]} by {float(f'{100 * worst[0]:.3g}'):g}%"
    result.diagnosis.hints.append(hint)
    return stops


def out_of_sight(root: Unit) -> dict[Unit, str]:
    """The units that stop a gradient on its way to a value that they do not return, such as a loss that they keep."""
    found: dict[Unit, str] = {}
    for value in (value for unit in root.walk() for value in unit.outside if value.is_live):
        if (maker := value.maker) and not maker.trace and value not in maker.outputs.values():
            behind = closure([value], partial(_parents_in, maker))
            found.update((maker, stop.line) for stop, values in maker.written_stops.items() if behind & set(values))
    return found


def _parents_in(unit: Unit, value: Value) -> list[Value]:
    return value.parents if value.maker is unit else []


def _to_blame(stops: list[Stop], part: Part, recorder: Recorder) -> list[Stop]:
    """Those that, opened alone, bring the gradient nearer to the one with all open. Some cancel, and some are idle."""

    def gradient(opened: list[Stop]) -> np.ndarray:
        return replace(part, opened=frozenset(opened)).gradient(recorder)[1]

    try:
        free = gradient(stops)
        error = norm(gradient([]) - free)
        left = {stop: norm(gradient([stop]) - free) for stop in stops}
    except survivable():
        return stops
    blamed = [stop for stop in stops if left[stop] < (1 - _SHARE) * error < math.inf]
    return sorted(blamed, key=left.__getitem__) or stops
