"""Running a function without some of its rounding."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gradaudit.model import dtypes

INTEGER = "integer"  # as a format: what `round` and a cast to a short integer round to
SHORT_INTEGERS = ("int8", "uint8", "int16", "int32")  # which hold levels, where longer ones hold indices
CENTRES = {"round": 0.0, "rint": 0.0, "trunc": 0.0, "floor": -0.5, "ceil": 0.5}  # what each adds on average
_STEP = 0.75  # between a float's neighbours, on average, in eps of its size
_NORMAL = 4  # subnormal steps. A smaller number has underflowed, which is no rounding


@dataclass(frozen=True)
class Removal:
    """Which roundings to take out. Those to float8 and to integers are *quantisers*."""

    formats: frozenset[str]
    precision: str = "float64"  # in their place
    shown: str | None = None  # the dtype that the code is told its tensors have, if not that one
    kept: frozenset[int] = frozenset()  # the roundings to integers that stay, by their number in a run
    indices: frozenset[int] = frozenset()  # and those that the code cannot run without, which count as none
    dither: int | None = None  # the seed of a random error, of up to one step, that each quantiser leaves
    offset: float = 0  # or a fixed one, for integers
    slack: float = 0  # by which the clamps to a range of integers are widened, in a framework that shows them
    # The runs fill these in.
    seen: set[str] = field(default_factory=set, compare=False)
    numbers: set[int] = field(default_factory=set, compare=False)

    def widened(self, dtype: str) -> str:
        if dtypes.real(dtype) not in self.formats or dtypes.real(dtype) == self.precision:
            return dtype
        self.seen.add(dtypes.real(dtype))
        return dtypes.like(self.precision, dtype)


class Quantisers:
    """Those of one run. `tensor` makes a tensor of an array, in the dtype and on the device of another."""

    def __init__(self, removal: Removal, tensor: Callable[[np.ndarray, Any], Any]) -> None:
        self._removal, self._tensor, self._count = removal, tensor, 0
        self._random = None if removal.dither is None else np.random.default_rng(removal.dither)

    def takes_integer(self) -> bool:
        """Whether the next rounding to an integer is taken out."""
        removal, number = self._removal, self._count
        if INTEGER not in removal.formats:
            return False
        self._count += 1
        if number in removal.indices:
            return False
        removal.seen.add(INTEGER)
        removal.numbers.add(number)
        return number not in removal.kept

    def error(self, x: Any, kind: str) -> Any:
        """What to add to `x`, in the place of rounding it to that format."""
        offset = self._removal.offset * (kind == INTEGER)
        if self._random is None or not (kind == INTEGER or dtypes.is_float8(kind)):
            return offset
        steps = self._tensor(self._random.uniform(-1, 1, [size or 1 for size in x.shape]), x)
        if kind == INTEGER:
            return steps
        eps, tiny, _ = dtypes.limits(kind)
        return steps * abs(x) * (_STEP * eps + tiny / (abs(x) + _NORMAL * tiny))

    def fake_quantised(self, x: Any, scale: Any, zero: Any, low: int, high: int, clip: Callable[..., Any]) -> Any:
        """A framework's fused quantiser, with its clamp."""
        levels = x / scale + zero
        return (clip(levels + self.error(levels, INTEGER), low, high) - zero) * scale


class Unrounded(ABC):
    """A function of a framework's tensors, with a removal applied to all that it visibly does."""

    def __init__(self, function: Callable[..., list[Any]], removal: Removal) -> None:
        self.function, self.removal = function, removal

    @abstractmethod
    def __call__(self, *tensors: Any) -> list[Any]: ...

    @staticmethod
    @abstractmethod
    def cast(tensor: Any, dtype: str) -> Any: ...

    def look(self, tensors: Sequence[Any]) -> None:
        """Fill in what the removal has seen, as cheaply as possible."""
        self(*tensors)
