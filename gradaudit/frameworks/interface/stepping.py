"""What `check_step` needs of a framework: one rank's training step, at weights that are moved a little."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")


class Along(Enum):
    GRADIENT = auto()  # the signs of the witness's gradient
    RANDOM = auto()  # random signs
    ITSELF = auto()  # random signs, times the weight's own entries


class Move(NamedTuple):
    along: Along
    size: float  # of each entry's
    seed: int  # which the copies of a weight share


class Part(NamedTuple):
    """What this rank holds of a weight."""

    elements: int
    dtype: str
    scale: float  # the usual size of an entry
    digest: str  # equal on the ranks that hold copies
    is_constant: bool
    is_declared: bool  # its framework says which part of the weight it is
    source: str | None


class Slope(NamedTuple):
    """A gradient in a few numbers."""

    norm: float
    total: float  # of its entries' sizes
    sketch: list[float]  # whose distance from another's is about that of the gradients
    is_missing: bool


class Reading(NamedTuple):
    loss: float
    changes: dict[str, float]  # of the loss, as each weight's gradient foretells them for its move
    at_start: dict[str, float]  # the same by the witness's gradient


class Stepper(ABC):
    """Inside `together`, every rank must make the same calls."""

    framework: str
    device: str
    rank: int
    precision: str  # the coarsest that the step was seen to compute in
    is_random = False

    @property
    @abstractmethod
    def can_be_precise(self) -> bool:
        """After the first step."""

    @abstractmethod
    def together(self, work: Callable[[], T]) -> T:
        """Leaves the model as it was. If `work` raises on one rank, this does on all."""

    @abstractmethod
    def gathered(self, own: Any) -> list[Any]: ...

    @abstractmethod
    def parts(self) -> dict[str, Part]:
        """In the order of the backward pass, as far as that has been seen."""

    @abstractmethod
    def run(self, moved: Mapping[str, Move], is_precise: bool) -> Reading:
        """A precise step computes in float32 or better. Any other that moves weights shakes its upstream gradient."""

    @abstractmethod
    def keep(self) -> dict[str, Slope]:
        """The latest gradient becomes the witness."""

    @abstractmethod
    def distances(self) -> dict[str, float]:
        """Of the latest gradient from the witness."""
