"""The tensors of a recorded step."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(eq=False)
class Value:
    """A float tensor at one moment. A write into the tensor makes a new one."""

    parents: list["Value"] = field(default_factory=list, repr=False)
    maker: Any = field(default=None, repr=False)  # the unit whose own code computed it
    is_weight: bool = False  # the step asks for its gradient
    is_stop: bool = False  # no gradient flows on to its parents
    is_derivative: bool = False  # of its parents, and so it need not depend on all that they do
    wants_gradient: bool = False  # autodiff would send its gradient on to a weight
    is_optional: bool = False  # but only to an input that may be data
    is_live: bool = False  # it lies between a loss and a weight that is trained on it, with or without a gradient
    is_needed: bool = False  # the loss depends on it
    # Only those that pass between units have the rest.
    array: np.ndarray | None = None
    strides: tuple[int, ...] | None = None
    mask: Any = None  # which Keras attaches to a tensor
    origin: Any = None  # the tensor or variable itself, if some code reaches it other than as an argument
    name: str = ""  # of a weight; or the layer of a stop, where layers are no units
    upstream: np.ndarray | None = None  # the gradient that it really got
    is_spoilt: bool | None = None  # whether that was NaN or infinite, where this is known

    @property
    def is_idle_stop(self) -> bool:
        """It cuts off only weights that its loss does not train."""
        return self.is_stop and self.is_needed and not self.is_live

    @property
    def held(self) -> np.ndarray:
        assert self.array is not None
        return self.array

    def receive(self, gradient: np.ndarray) -> None:
        self.is_spoilt = not np.isfinite(gradient).all()
        self.upstream = None if self.is_weight else np.array(gradient)


def is_value(item: Any) -> bool:
    return isinstance(item, Value)


def ancestors(values: Iterable[Value]) -> set[Value]:
    """With the values themselves."""
    return closure(values, lambda value: value.parents)


def closure(start: Iterable[Value], neighbours: Callable[[Value], Iterable[Value]]) -> set[Value]:
    found = set(start)
    waiting = list(found)
    while waiting:
        fresh = set(neighbours(waiting.pop())) - found
        found |= fresh
        waiting += fresh
    return found
