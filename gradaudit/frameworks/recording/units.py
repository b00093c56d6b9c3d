"""A recorded step: its units, and the tensors that passed between them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from gradaudit.frameworks.recording import nesting
from gradaudit.support import reach

Kind = Literal["step", "layer", "gradient", "hook"]


@dataclass(eq=False)
class Value:
    """A float tensor at one moment. A write into the tensor makes a new one."""

    parents: list["Value"] = field(default_factory=list, repr=False)
    maker: "Unit | None" = field(default=None, repr=False)  # whose own code computed it
    is_weight: bool = False  # the step asks for its gradient
    is_stop: bool = False  # no gradient flows on to its parents
    wants_gradient: bool = False  # autodiff would send its gradient on to a weight
    is_optional: bool = False  # but only to an input that may be data
    is_live: bool = False  # it depends on a weight, with or without a gradient
    is_needed: bool = False  # the loss depends on it
    # Only those that pass between units have the rest.
    array: np.ndarray | None = None
    strides: tuple[int, ...] | None = None
    mask: Any = None  # which Keras attaches to a tensor
    origin: Any = None  # the tensor or variable itself, if some code reaches it other than as an argument
    name: str = ""  # of a weight
    upstream: np.ndarray | None = None  # the gradient that it really got
    is_spoilt: bool | None = None  # whether that was NaN or infinite, where this is known

    @property
    def held(self) -> np.ndarray:
        assert self.array is not None
        return self.array

    def receive(self, gradient: np.ndarray) -> None:
        self.is_spoilt = not np.isfinite(gradient).all()
        self.upstream = None if self.is_weight else np.array(gradient)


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
    is_replayable: bool = True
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

    def walk(self) -> Iterator["Unit"]:
        """It and all that is inside it, in the order of the calls."""
        yield self
        for child in (*self.children, *self.hooks):
            yield from child.walk()

    def ancestors(self) -> Iterator["Unit"]:
        if self.parent:
            yield self.parent
            yield from self.parent.ancestors()


@dataclass
class Recording:
    root: Unit
    loss: np.ndarray
    weights: list[Value]
    error: str | None = None  # what the real backward pass raised


def is_value(item: Any) -> bool:
    return isinstance(item, Value)


def values_in(named: dict[str, Any]) -> dict[str, Value]:
    return nesting.leaves(named, is_value)
