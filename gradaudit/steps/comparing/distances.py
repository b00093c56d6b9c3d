"""One weight's gradients in two runs, reduced to the few numbers that a verdict and a pattern need."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gradaudit.steps.comparing.matching import Index, Layout, OnRank, Weight
from gradaudit.steps.comparing.record import Record
from gradaudit.steps.noise import Size, norm


class Copies(NamedTuple):
    """How those of one run differ from each other."""

    spread: float = 0  # the largest distance from the first
    number: int = 1
    off_as_sum: float = math.inf  # from the other run's gradient
    off_as_mean: float = math.inf


@dataclass(frozen=True)
class Distance:
    shape: tuple[int, ...]
    norms: tuple[float, float]
    error: float
    factor: float  # the multiple of A's that comes nearest to B's
    off_as_multiple: float
    copies: tuple[Copies, Copies]

    @property
    def size(self) -> Size:
        return Size(self.norms[0] if math.isfinite(self.norms[0]) else 0, math.prod(self.shape))

    @property
    def worst(self) -> float:
        return max(self.error, *(each.spread for each in self.copies)) if math.isfinite(self.error) else math.inf


def between(weight: Weight, layout: Layout, records: tuple[Record, Record]) -> Distance:
    sides = list(zip(records, weight.sides, layout.places, strict=True))
    (a, spread_a), (b, spread_b) = (_assembled(*side, layout.shape) for side in sides)
    copies = [
        _copies(*side, spread, other) if spread else Copies()
        for side, spread, other in zip(sides, (spread_a, spread_b), (b, a), strict=True)
    ]
    norms, error = (norm(a), norm(b)), norm(b - a)
    # By the law of cosines, which spares a pass over both.
    factor = (norms[0] ** 2 + norms[1] ** 2 - error**2) / (2 * norms[0] ** 2) if norms[0] else 0
    off = math.sqrt(max(norms[1] ** 2 - (factor * norms[0]) ** 2, 0)) if math.isfinite(error) else math.inf
    return Distance(layout.shape, norms, error, factor, off, (copies[0], copies[1]))


def from_shaking(pieces: list[OnRank], plain: Record, shaken: Record, count: int) -> float:
    """For the whole weight, of `count` elements."""
    squares, seen = 0.0, 0
    for rank, piece in pieces:
        pairs = zip(plain.ranks[rank].pieces, shaken.ranks[rank].pieces, strict=True)
        twin = next(twin for own, twin in pairs if own is piece)
        squares, seen = (
            squares + norm(shaken.gradient(twin) - plain.gradient(piece)) ** 2,
            seen + math.prod(piece.shape),
        )
    return math.sqrt(squares * count / seen)


def _assembled(
    record: Record, pieces: list[OnRank], places: list[Index], shape: tuple[int, ...]
) -> tuple[np.ndarray, float]:
    """The first copy of each part, and how far any other is from it."""
    whole, spread, seen = None, 0.0, dict[str, set[str | None]]()
    for (_, piece), place in zip(pieces, places, strict=True):
        files = seen.setdefault(str([getattr(axis, "tobytes", str)() for axis in place]), set())
        if piece.gradient in files:
            continue
        gradient = record.gradient(piece)
        if whole is None and gradient.shape == shape and place == (...,):
            whole = gradient
        elif whole is None or not files:
            whole = np.zeros(shape, gradient.dtype) if whole is None else whole
            whole[place] = gradient
        else:
            spread = max(spread, float(np.nan_to_num(norm(gradient - whole[place]), nan=math.inf, posinf=math.inf)))
        files.add(piece.gradient)
    assert whole is not None
    return whole, spread


def _copies(record: Record, pieces: list[OnRank], places: list[Index], spread: float, other: np.ndarray) -> Copies:
    total, count = np.zeros_like(other), round(sum(math.prod(each.piece.shape) for each in pieces) / other.size)
    for (_, piece), place in zip(pieces, places, strict=True):
        total[place] += record.gradient(piece)
    return Copies(spread, count, norm(total - other), norm(total / count - other))
