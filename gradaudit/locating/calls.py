"""Which of a unit's many calls are judged."""

from typing import Any

import numpy as np

from gradaudit.frameworks.recording import nesting
from gradaudit.frameworks.recording.values import is_value
from gradaudit.locating.parts import Part

_MOST_CALLS = 32


def telling(parts: list[Part]) -> list[Part]:
    """Each way in which a unit was called. For a suspect, also its last call and those with the extreme values."""
    ways: dict[Any, list[Part]] = {}
    for part in parts:
        ways.setdefault(_way(part), []).append(part)
    chosen = [calls[0] for calls in ways.values()]
    for calls in ways.values() if any(part.unit.is_suspect for part in parts) else ():
        chosen += [max(calls, key=_highest), max(calls, key=lambda part: _highest(part, -1)), calls[-1]]
    return list({id(part): part for part in chosen}.values())[:_MOST_CALLS]


def _way(part: Part) -> Any:
    unit = part.unit
    given = nesting.leaves(unit.arguments(unit.args, unit.kwargs), lambda it: is_value(it) or np.isscalar(it))
    tensors = [(name, value.held.shape, value.held.dtype) for name, value in part.inputs.items()]
    plain = [(name, item) for name, item in given.items() if not is_value(item)]
    return unit.callee.source, unit.site, *tensors, *plain, *unit.stop_lines


def _highest(part: Part, sign: int = 1) -> float:
    arrays = (value.held for value in part.inputs.values() if not value.is_weight)
    return max((float(np.nan_to_num(sign * array.real.astype(float)).max()) for array in arrays), default=0)
