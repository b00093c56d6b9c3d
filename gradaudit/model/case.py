"""One unit of work. Plain data, so that it can cross a process boundary and be stored."""

from dataclasses import dataclass, field
from typing import Any

# Where a case sets one, it takes the place of the definition's.
OPTIONS = ("outputs", "rtol", "baseline", "within", "method", "backward")
TIMEOUT = 300.0  # seconds, by default


@dataclass(frozen=True)
class Source:
    """Where any process can find an op's definition."""

    spec: str  # a catalogue name, FILE::NAME or module:callable
    shapes: tuple[tuple[int, ...], ...] = ()  # of the inputs of a module:callable
    backend: str | None = None  # the framework of a module:callable, where the user named it
    inputs: str | None = None  # a file with its arguments, in place of shapes


@dataclass(frozen=True)
class Case:
    op: str
    source: Source
    backend: str
    dtype: str
    mode: str = "reverse"
    execution: str = "eager"
    device: str = "cpu"
    seed: int = 0
    number: int = 0
    pins: dict[str, Any] = field(default_factory=dict)
    large: bool = False
    tolerance: float | None = None
    tf32: bool = False
    outputs: tuple[int | str, ...] | None = None
    rtol: float | None = None
    baseline: str | None = None
    within: float | None = None
    method: str | None = None
    backward: str | None = None
    allow: tuple[str, ...] = ()  # beside what the definition allows
    timeout: float = TIMEOUT
    stamp: str = ""  # a digest of the code, versions and settings that the result depends on

    @property
    def id(self) -> str:
        return f"{self.op}/{self.dtype}/{self.mode}/{self.execution}/{self.seed}/{self.number}"
