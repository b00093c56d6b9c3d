"""A stopped gradient: which of a unit's stops are to blame, and what they change."""

import math
from dataclasses import replace

import numpy as np

from gradaudit.frameworks.recording import call_sites
from gradaudit.frameworks.recording.recorder import Recorder
from gradaudit.frameworks.recording.units import Stop
from gradaudit.judge.tolerance import norm
from gradaudit.locating.parts import Part
from gradaudit.model.result import Result
from gradaudit.support.errors import survivable

_MOST = 32  # stops that are tried one by one
_SHARE = 0.01  # of the error, which opening a stop must take away


def explain(result: Result, part: Part, recorder: Recorder) -> Stop | None:
    """Adds a failed unit's stops to its diagnosis, and returns the one that changes most."""
    stops = list(part.unit.written_stops)
    if result.verdict != "fail" or not stops or not result.diagnosis or "nan" in result.diagnosis.patterns:
        return None
    stops = _to_blame(stops, part, recorder) if 1 < len(stops) <= _MOST else stops
    for patterns in (result.diagnosis.patterns, *(fault.patterns for fault in result.diagnosis.faults)):
        patterns.append("stop-gradient")
    lines = dict.fromkeys(stop.line for stop in stops)
    hint = "a gradient is stopped at " + ", and at ".join(f"{line}: {call_sites.text(line)}" for line in lines)
    errors = [(each.relative_error or 0, name) for name, each in result.gradients.items() if each.verdict == "fail"]
    if errors and (worst := max(errors))[0] > 0:
        hint += f"; that changes the gradient of {worst[1]} by {float(f'{100 * worst[0]:.3g}'):g}%"
    result.diagnosis.hints.append(hint)
    return stops[0]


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
