"""A recorded step, and its units."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np

from gradaudit.frameworks.recording import call_sites, nesting
from gradaudit.frameworks.recording.trace import Trace
from gradaudit.frameworks.recording.values import Value, is_value
from gradaudit.model.causes import Cause
from gradaudit.model.prose import listed
from gradaudit.model.result import Diagnosis, Fault, Result
from gradaudit.support import reach

Kind = Literal["step", "layer", "gradient", "hook"]


class Stop(NamedTuple):
    line: str
    layer: str = ""  # its path, where layers are no units


@dataclass(frozen=True)
class Callee:
    """Code that a step calls, and that can be called again."""

    kind: Kind
    target: Any  # the layer, or whatever holds the hand-written gradient
    run: Callable[..., Any]
    name: str
    source: str | None  # as FILE:LINE
    signature: Any = None  # a function with the names of its arguments
    is_stock: bool = False  # the framework's own
    spec: str | None = None  # as module:callable

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self.run(*args, **kwargs)


@dataclass(eq=False)
class Unit:
    """One call of a layer or of a hand-written gradient, or the step itself. Its tensors are `Value`s."""

    callee: Callee
    parent: "Unit | None" = field(default=None, repr=False)
    children: list["Unit"] = field(default_factory=list, repr=False)
    hooks: list["Unit"] = field(default_factory=list, repr=False)
    path: str = ""
    hook_name: str = ""  # of a layer's hook that changes its gradient
    site: str | None = None  # where it was called
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    returned: Any = None
    device: str = "cpu"
    has_gradients: bool = True  # it was not called with autodiff switched off
    is_replayable: bool = True  # it makes no backward pass of its own
    is_differentiated_twice: bool = False  # the loss holds its derivative
    trace: Trace | None = None  # of a script
    # What its own code did, apart from its children's.
    given: set[Value] = field(default_factory=set)  # by its caller and its children
    reads: set[Value] = field(default_factory=set)
    outside: dict[Value, None] = field(default_factory=dict)  # weights, and whatever else nobody gave it
    stops: dict[Value, str | None] = field(default_factory=dict)  # each with its line, unless that is the framework's
    escaped: list[Value] = field(default_factory=list)  # into Python or numpy
    is_opaque: bool = False  # it ran code that could not be watched
    surroundings: Any = None  # what else its framework needs to call it again
    random_before: Any = None
    random_after: Any = None

    @property
    def is_hand_written(self) -> bool:
        return self.callee.kind in ("gradient", "hook")

    @property
    def is_suspect(self) -> bool:
        """Whether its own code can give a wrong gradient, if the framework's own gradients are right."""
        return bool(self.is_hand_written or self.hook_name or self.is_opaque or any(self.stop_lines))

    @property
    def op(self) -> str:
        name = self.hook_name if self.callee.kind == "layer" else self.callee.name
        return ": ".join(filter(None, [self.path, name]))

    @property
    def inputs(self) -> dict[str, Value]:
        """By the names of its arguments."""
        return values_in(self.arguments(self.args, self.kwargs))

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        names = reach.parameter_names(self.callee.signature or self.callee.target, len(args))
        return dict(zip(names, args, strict=True)) | kwargs

    @property
    def outputs(self) -> dict[str, Value]:
        return values_in({"": self.returned})

    @property
    def stop_lines(self) -> list[str | None]:
        """Where its own code keeps a gradient from something that the loss depends on."""
        return list(dict.fromkeys(line for value, line in self.stops.items() if value.is_live and value.is_needed))

    @property
    def written_stops(self) -> dict[Stop, list[Value]]:
        """Those of them that are in hand-written code."""
        found: dict[Stop, list[Value]] = {}
        for value, line in self.stops.items():
            if line and value.is_live and value.is_needed:
                found.setdefault(Stop(line, value.name), []).append(value)
        return found

    def walk(self) -> Iterator["Unit"]:
        """It and all that is inside it, in the order of the calls."""
        yield self
        for child in (*self.children, *self.hooks):
            yield from child.walk()

    def ancestors(self) -> Iterator["Unit"]:
        if self.parent:
            yield self.parent
            yield from self.parent.ancestors()


class StepCheck(NamedTuple):
    """Of something in the step that is no unit, such as an optimiser or a compiler."""

    op: str
    line: str | None
    run: Callable[[], Result]

    @classmethod
    def gap(cls, op: str, line: str | None, why: str) -> "StepCheck":
        return cls(op, line, lambda: Result.of(Cause.LEFT_OUT, why))

    @classmethod
    def finding(cls, op: str, line: str | None, reason: str, hint: str, *patterns: str) -> "StepCheck":
        diagnosis = Diagnosis([*patterns], [hint], faults=[Fault("", [*patterns], reason)])
        return cls(op, line, lambda: Result.of(Cause.WRONG_IN_TRAINING, reason, diagnosis=diagnosis))

    @classmethod
    def no_gradient(cls, weights: list[str], stop: str | None) -> "StepCheck":
        reason = f"the loss depends on {listed(weights)}, and no gradient gets there"
        hint = f"a gradient is stopped at {stop}: {call_sites.text(stop)}; " if stop else ""
        hint += "if they are not to be trained, freeze them, or leave them out of the optimiser"
        return cls.finding(weights[0], stop, reason, hint, "missing", *["stop-gradient"] * bool(stop))


@dataclass
class Recording:
    root: Unit
    losses: list[np.ndarray] = field(default_factory=list)
    weights: list[Value] = field(default_factory=list)
    error: str | None = None  # what the real backward pass raised
    starved: list[Value] = field(default_factory=list)  # trained weights that a loss depends on, with no gradient
    checks: list[StepCheck] = field(default_factory=list)
    step: int = 1
    has_failed: bool = False  # and so ended early, which it may not have on other ranks
    extent: str = ""  # how far a script was followed


def script_unit(script: str) -> Unit:
    return Unit(Callee("step", None, lambda: None, script, None), trace=Trace())


def values_in(named: dict[str, Any]) -> dict[str, Value]:
    return nesting.leaves(named, is_value)
