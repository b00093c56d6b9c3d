"""How far two gradients of a weight may lie apart. That is measured, by a run in which every weight is shaken."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from gradaudit.model import dtypes
from gradaudit.model.causes import Cause
from gradaudit.support.arrays import LONG

_SLACK = 4  # times what the shake changes
# A shake of one rounding would seldom cross a ReLU's kink, and another order of the same sums sometimes does.
_ROUNDINGS = 64
_FEW = 30  # elements
COARSEST = 0.5  # of a resolution that would still fail a zero or a doubled gradient
NEGLIGIBLE = 0.01  # of the usual size of an entry in the model's gradient


class Size(NamedTuple):
    norm: float
    elements: int

    @property
    def entry(self) -> float:
        return self.norm / math.sqrt(self.elements)


def amplitude(precision: str) -> float:
    """Of a shake, relative to each weight."""
    eps = dtypes.limits(precision).eps
    return eps * _ROUNDINGS if eps <= dtypes.limits("float32").eps else eps


def norm(array: np.ndarray) -> float:
    flat = array.reshape(-1)
    parts = (abs(flat[start : start + LONG]).astype(float) for start in range(0, flat.size, LONG))
    return math.sqrt(sum(float(part @ part) for part in parts))


def usual(values: list[float]) -> float:
    return float(np.median([value for value in values if 0 < value < math.inf] or [0]))


class Noise:
    def __init__(self, sizes: Mapping[str, Size], precision: str, measured: Mapping[str, float]) -> None:
        """With nothing `measured`, it allows for no more than float32's rounding."""
        self._sizes, self._measured = sizes, {name: each for name, each in measured.items() if math.isfinite(each)}
        self._finest = min(amplitude(precision), amplitude("float32"))
        shares = [each / sizes[name].norm for name, each in self._measured.items() if sizes[name].norm]
        self._share = max(usual(shares), amplitude(precision) if measured else self._finest)
        self._is_half = bool(measured) and amplitude(precision) > self._finest
        self._entry = usual([size.entry for size in sizes.values()])

    def tolerance(self, name: str) -> float:
        """On the norm of the difference. A gradient that is zero by cancellation has the rounding of its terms."""
        size = self._sizes[name]
        floor = self._finest * self._entry * math.sqrt(size.elements) * (size.entry <= NEGLIGIBLE * self._entry)
        return _SLACK * max(self._measured.get(name, 0), self._share * size.norm, floor)

    def resolution(self, name: str) -> float | None:
        return self.tolerance(name) / size if 0 < (size := self._sizes[name].norm) < math.inf else None

    def cause(self, name: str, error: float) -> Cause:
        size, tolerance = self._sizes[name], self.tolerance(name)
        if error <= tolerance:
            is_idle = Size(size.norm + tolerance, size.elements).entry <= COARSEST * self._entry
            is_idle &= size.entry <= NEGLIGIBLE * self._entry
            return Cause.VERIFIED if tolerance < COARSEST * size.norm or (is_idle and self._entry) else Cause.TOO_FAINT
        # In half precision, a few numbers may by luck be moved little by a shake, or not at all.
        is_unmoved = self._measured.get(name) == 0 and size.elements <= _FEW
        is_luck = is_unmoved or error <= tolerance * (1 + _FEW / size.elements**2)
        return Cause.TOO_FAINT if is_luck and self._is_half else Cause.WRONG_GRADIENT
