"""What `locate` needs of a framework."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from gradaudit.frameworks.interface.backend import Backend
from gradaudit.frameworks.recording import call_sites
from gradaudit.frameworks.recording.loop import Loop
from gradaudit.frameworks.recording.units import Callee, Recording, Stop, Unit
from gradaudit.frameworks.recording.values import Value

# Is told of a call, and makes it or stands in for it.
Listener = Callable[[Callee, tuple[Any, ...], dict[str, Any]], Any]


class Communicates(BaseException):
    """Not an Exception, which the checks would take for the function's own."""


class Recorder(ABC):
    can_cut = True  # a unit can run with substitutes for its children

    def __init__(self, backend: Backend) -> None:
        self.backend = backend

    @abstractmethod
    def record(self, step: Callable[..., Any], inputs: Sequence[Any]) -> Recording:
        """Run the step forward and backward, and leave the model as it was."""

    @abstractmethod
    def follow(self, loop: Loop) -> None:
        """Tell `loop` of what this thread's script does from now on, and record the step that it wants."""

    @abstractmethod
    def begin_step(self) -> None:
        """The loop has come to its next step."""

    @abstractmethod
    def conclude(self) -> Recording:
        """The step is over. Put the model back, and work out what depends on what."""

    def on_turn(self, weights: Sequence[Any]) -> None:
        """An optimiser that holds these is about to use the latest gradients."""
        return None

    def opening(self, stops: frozenset[Stop]) -> AbstractContextManager[Any]:
        """Around a call in which these let the gradient through, as far as they can."""
        return nullcontext()

    def alone(self) -> AbstractContextManager[Any]:
        """Around an audit. Whatever would talk to other ranks raises `Communicates`."""
        return nullcontext()

    def of_all_ranks(self, own: Any, patience: float) -> dict[int, Any]:
        """By rank, for those that call it too within so many seconds."""
        return {0: own}

    def surrounded(self, unit: Unit, is_widened: bool) -> Callable[..., Any]:
        """A hand-written gradient's function, as the step called it."""
        return unit.callee.run

    def replaying(
        self, units: Sequence[Unit], outside: dict[Value, Any], precision: str | None, listener: Listener
    ) -> AbstractContextManager[Any]:
        """Around a call of the first unit, in which all of these run, with other tensors for what they reach.

        With a `precision`, they compute in it alone.
        """
        return nullcontext()

    def dress(self, tensor: Any, value: Value) -> Any:
        """A substitute, with whatever the real tensor carried beside its numbers."""
        return tensor

    @staticmethod
    def shifted(base: Any, signs: Any, step: Any) -> Any:
        """A large tensor, a step away."""
        return base + signs * step

    def set_random_state(self, state: Any) -> None:
        """Back to a state that a unit noted."""
        return None

    def non_finite_line(self, unit: Unit) -> str | None:
        """The line of its own code whose derivative was the first that is not finite."""
        return None


def step_callee(step: Callable[..., Any]) -> Callee:
    return Callee("step", step, step, call_sites.name_of(step).strip("<>"), call_sites.of_function(step))
