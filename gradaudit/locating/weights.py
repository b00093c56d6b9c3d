"""Each trainable weight must get a gradient, and some unit must answer for it."""

from collections.abc import Iterator, Sequence

from gradaudit.frameworks.recording.units import Recording, StepCheck, Unit
from gradaudit.frameworks.recording.values import Value, ancestors, closure
from gradaudit.model.prose import counted, listed

_UNSEEN = (
    "no unit was seen to use them, as when TorchScript or a SavedModel does; "
    "run the plain model, or check that part alone with gradaudit.check"
)


def starved(recording: Recording, blamed: Sequence[Unit]) -> list[StepCheck]:
    """For those with no gradient, unless a unit that has failed explains it. One finding for each stop."""
    units = list(recording.root.walk())
    other_stops = {value for unit in units if unit not in blamed for value in unit.stops}
    faulty = (value for unit in blamed for value in (*unit.stops, *unit.inputs.values()))
    explained = closure(faulty, lambda value: () if value in other_stops else value.parents)
    # A hand-written gradient may deliver a weight's by itself, and its own check looks at that.
    explained |= {value for unit in units if unit.is_hand_written for value in (*unit.inputs.values(), *unit.outside)}
    left, found = [value for value in recording.starved if value not in explained], []
    for line, values in [*(_stops(units) if left else ()), (None, left)]:
        behind = ancestors(values)
        if names := [_name(value) for value in left if value in behind]:
            left = [value for value in left if value not in behind]
            found.append(StepCheck.no_gradient(names, line))
    return found


def unseen(recording: Recording) -> list[StepCheck]:
    """A gap for those that got a gradient through code that could not be watched."""
    used = {value for unit in recording.root.walk() for value in (*unit.inputs.values(), *unit.outside)}
    lost = [value for value in recording.weights if value.is_live and value.is_spoilt is not None and value not in used]
    names = listed([value.name for value in lost if value.name])
    return [StepCheck.gap(counted(len(lost), "weight") + f" ({names})" * bool(names), None, _UNSEEN)] * bool(lost)


def _stops(units: Sequence[Unit]) -> Iterator[tuple[str | None, list[Value]]]:
    return ((line or unit.site, [value]) for unit in units for value, line in unit.stops.items() if value.is_needed)


def _name(weight: Value) -> str:
    return weight.name or f"a weight of shape {list(weight.held.shape)}"
