"""Where a NaN or an infinity first appeared. It spreads to every unit behind that one, and those are not to blame."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gradaudit.frameworks.recording.recorder import Recorder
from gradaudit.frameworks.recording.units import Recording, Unit
from gradaudit.frameworks.recording.values import Value
from gradaudit.locating.parts import Part
from gradaudit.model.result import Entry
from gradaudit.support.errors import survivable


class Origin(NamedTuple):
    unit: Unit
    reason: str
    entry: Entry | None = None
    line: str | None = None


def find(recorder: Recorder, recording: Recording, parts: Sequence[Part]) -> Origin | None:
    """None if the loss and every weight's gradient are finite. One that is masked on its way does no harm."""
    if not all(np.isfinite(loss).all() for loss in recording.losses):
        return _in_forward(recording.root)
    if not any(weight.is_spoilt for weight in recording.weights):
        return None
    # The backward pass runs the other way. A unit whose own upstream gradient was spoilt cannot have been the first.
    order = {unit: position for position, unit in enumerate(_as_finished(recording.root))}
    suspects = [part for part in parts if any(value.is_spoilt is not False for value in part.inputs.values())]
    suspects.sort(key=lambda part: (any(e.value.is_spoilt for e in part.exits.values()), -order[part.unit]))
    suspects.sort(key=lambda part: not (part.is_cut or part.unit.is_hand_written))  # the innermost first
    for part in suspects:
        if origin := _made_by(recorder, part):
            return origin
    unit = next((unit for unit in order if recorder.non_finite_line(unit)), recording.root)
    return Origin(unit, "a gradient that is not finite first appears here", line=recorder.non_finite_line(unit))


def _made_by(recorder: Recorder, part: Part) -> Origin | None:
    """Whether the part alone spoils a gradient that the step found spoilt, given a finite upstream gradient."""
    try:
        program, gradient = part.gradient(recorder)
    except survivable():
        return None
    for value, slot, block in zip(part.inputs.values(), program.inputs.slots, program.inputs.blocks, strict=False):
        spoilt = np.flatnonzero(~np.isfinite(gradient[block]))
        if spoilt.size and value.is_spoilt is not False:
            entry = Entry(slot.name, slot.locate(int(spoilt[0]))[0], float(gradient[block][spoilt[0]]), math.nan)
            reason = (
                f"{entry.location}: the gradient is {entry.theoretical}, and this backward pass is the first to make "
                f"a finite one so ({spoilt.size:,} of {slot.size:,} entries)"
            )
            return Origin(part.unit, reason, entry, recorder.non_finite_line(part.unit))
    return None


def _in_forward(root: Unit) -> Origin:
    """The first unit to give what is not finite. A mask's -inf is there on purpose, so that counts last."""
    for is_bad in (lambda array: np.isnan(array) | (array.real == np.inf), lambda array: ~np.isfinite(array)):
        for unit, name, value in _as_made(root):
            if value.is_needed and is_bad(value.held).any():
                spoilt = [name for name, x in _read_by(unit) if is_bad(x.held).any()]
                why = f"is given it in {spoilt[0]}" if spoilt else f"is the first to give it, in {name}"
                return Origin(unit, f"the loss itself is not finite, and this forward pass {why}")
    return Origin(root, "the loss itself is not finite, and every layer's output is")


def _read_by(unit: Unit) -> list[tuple[str, Value]]:
    return [*unit.inputs.items(), *((value.name or "a tensor", value) for value in unit.outside)]


def _as_made(unit: Unit) -> Iterator[tuple[Unit, str, Value]]:
    """Each value that passed between units, in order, with the unit that computed it."""
    for child in unit.children:
        yield from ((unit, f"what it gives {child.op}", v) for v in child.inputs.values() if v.maker is unit)
        yield from _as_made(child)
    yield from ((unit, f"y{path}", value) for path, value in unit.outputs.items() if value.maker in (unit, None))


def _as_finished(unit: Unit) -> Iterator[Unit]:
    for child in (*unit.children, *unit.hooks):
        yield from _as_finished(child)
    yield unit
