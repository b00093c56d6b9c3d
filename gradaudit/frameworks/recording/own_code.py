"""What a script's own code does, outside any unit."""

from collections.abc import Iterable
from typing import Any

from gradaudit.frameworks.recording import call_sites
from gradaudit.frameworks.recording.escapes import Escapes
from gradaudit.frameworks.recording.passes import Pass
from gradaudit.frameworks.recording.units import StepCheck, Unit
from gradaudit.frameworks.recording.values import Value, ancestors

_UNSEEN = "this line is given the result of code that cannot be watched, such as TorchScript; call that from a layer"
_RETURNED = (
    "what left for Python or numpy at {} may come back here without its gradient; "
    "keep it a tensor, or move both lines into a layer"
)


class OwnCode:
    def __init__(self, script: Unit) -> None:
        self._script = script
        self.is_computing = False  # it has called a unit since its last backward pass
        self.is_checkpointed = False
        self.escapes: Escapes | None = None
        self._doubts: list[tuple[Value, list[Value], StepCheck]] = []  # each with what it may have come from

    def on_view(self, unit: Unit, value: Value) -> None:
        if unit.trace:
            unit.trace.views[value] = value.parents[0]

    def on_unseen(self, value: Value) -> None:
        self._doubt(value, _UNSEEN, [value])

    def come_back(self, arguments: Any) -> list[Value]:
        """Further parents for what an op or a unit makes of these."""
        parents = []
        for line, values in self.escapes.lines.items() if self.escapes and self.escapes.may_be_in(arguments) else ():
            parents.append(Value())
            self._doubt(parents[-1], _RETURNED.format(line), list(values))
        return parents

    def on_backward(self) -> None:
        self.is_computing, self.escapes = False, None

    def conclude(self, passes: list[Pass], lives: list[set[Value]], unreached: set[Value]) -> list[StepCheck]:
        """Leaves the script with what its losses depend on. Returns what could not be followed."""
        script, trace, ways = self._script, self._script.trace, dict[Any, set[Value]]()
        assert trace is not None
        script.children = [child for child in script.children if any(v.is_needed for v in _results(child))]
        script.returned = [loss for each in passes for loss in each.losses]
        handed = {value for child in script.children for value in child.inputs.values()}.union(script.returned)
        used = set(handed)
        for live in lives:  # of passes that run the same lines, as in accumulation, one is enough
            exits = {value for value in handed & live if value.maker is script}
            ops, sources = trace.behind(exits)
            ways.setdefault(tuple(op.line for op in ops), exits)
            used |= sources
        script.outside = {value: None for value in script.outside if value in used}
        script.reads = trace.keep(set().union(*ways.values()))
        doubts = (check for v, sources, check in self._doubts if v.is_needed and _is_in_step(sources, unreached))
        return list({check.op: check for check in doubts}.values())

    def _doubt(self, value: Value, why: str, sources: list[Value]) -> None:
        line = call_sites.caller()
        self._doubts.append((value, sources, StepCheck.gap(line or self._script.op, line, why)))


def _is_in_step(values: list[Value], unreached: set[Value]) -> bool:
    """Whether they come from the forward pass that a loss comes from, or from trained weights with no gradient."""
    return any(v in unreached if v.is_weight else v.is_live or v.is_spoilt is not None for v in ancestors(values))


def _results(unit: Unit) -> Iterable[Value]:
    return (value for inner in unit.walk() for value in inner.outputs.values())
