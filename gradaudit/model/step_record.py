"""What one rank gave its optimisers in one step. This is a stored format, which docs/formats.md describes."""

from dataclasses import dataclass, field

VERSION = 1
PLAN = "GRADAUDIT_CAPTURE"  # the environment variable that holds a `Plan`, as JSON


@dataclass
class Plan:
    folder: str
    step: int
    shake: float  # the relative amount by which each weight is moved at the start


@dataclass
class Piece:
    """What a rank holds of a trained weight: all of it, or a shard. Each array is a file, named by its digest."""

    name: str
    shape: list[int]
    dtype: str
    start: str | None  # its values before the first update; None in a shaken run
    gradient: str | None
    arrival: int | None = None  # its place in the backward pass
    source: str | None = None  # the code of its layer, as FILE:LINE


@dataclass
class Rows:
    """Fingerprints of what the model was given as one of its arguments."""

    rows: list[list[list[float]]] = field(default_factory=list)  # for each row, as it is and without its padding
    total: list[float] = field(default_factory=lambda: [0.0, 0.0])  # of all its numbers, in any order
    is_exact: bool = True  # they are integers
    is_whole: bool = True  # no row was left out


@dataclass
class RankRecord:
    version: int
    rank: int
    ranks: int
    step: int
    framework: str = ""
    device: str = "cpu"
    precision: str = "float64"  # the coarsest that it was seen to compute in
    passes: int = 0  # backward passes in the step
    pieces: list[Piece] = field(default_factory=list)
    frozen: dict[str, float] = field(default_factory=dict)  # the norm of each other weight, by name, shape and dtype
    inputs: dict[str, Rows] = field(default_factory=dict)
    draws: list[str] = field(default_factory=list)  # a digest for each forward pass that drew random numbers
    idle: list[str] = field(default_factory=list)  # the optimisers that did not get as far as the step
    refusal: str | None = None  # why nothing could be taken


def file_name(rank: int | str) -> str:
    return f"rank-{rank}.json"
