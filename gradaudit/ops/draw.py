"""The random choices that a sampler makes: seeded by name, recorded, and open to pinning."""

import builtins
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from gradaudit.model import dtypes, names
from gradaudit.model.arguments import Tensor
from gradaudit.support import pins
from gradaudit.support.errors import UsageError, unknown
from gradaudit.support.seeds import stable_seed

MAX_ELEMENTS = 2**27  # over all of a case's tensors
_PLANTINGS = ("none", "zeros", "ties")

T = TypeVar("T")
# The methods below shadow these two names inside the class.
Int = builtins.int
Float = builtins.float


@dataclass
class Ledger:
    """What a sampler is told to draw, and what it drew."""

    pins: Mapping[str, Any]  # these hold even outside a draw's range
    preferred: Mapping[str, Any]  # these give way to it
    limit: int = MAX_ELEMENTS
    params: dict[str, Any] = field(default_factory=dict)
    planted: str | None = None
    simpler: dict[str, list[Any]] = field(default_factory=dict)  # what the shrinker may try in each draw's place
    integers: list[str] = field(default_factory=list)
    names: set[str] = field(default_factory=lambda: {"planted"})
    elements: int = 0


class Draw:
    """What a sampler draws from. Each draw has a name, and its value depends on no other draw."""

    def __init__(self, key: str, dtype: str, ledger: Ledger) -> None:
        self.dtype = dtype
        self._key = key
        self._ledger = ledger
        self._pins = ledger.pins

    def int(self, name: str, low: Int, high: Int) -> Int:
        """An integer from `low` to `high` inclusive. The bounds and odd numbers come up more often."""
        if self._claim(name):
            value = self._pinned(name, Int, "an integer")
        else:
            _require_range(name, low, high)
            rng = self.rng(name)
            value, luck = Int(rng.integers(low, high + 1)), rng.random()
            value = low if luck < 0.15 else high if luck < 0.35 else value | 1 if luck < 0.5 else value
            value = Int(np.clip(self._ledger.preferred.get(name, value), low, high))
        self._ledger.integers.append(name)
        gaps = [(value - low) >> shift for shift in range(max(value - Int(low), 0).bit_length())]
        return self._record(name, value, [Int(value - gap) for gap in gaps])

    def float(self, name: str, low: Float, high: Float) -> Float:
        """A number from `low` to `high` that is exact in the dtype under test and as a float32 attribute."""
        exact_in = dtypes.coarsest([dtypes.real(self.dtype), "float32"])
        if self._claim(name):
            value = Float(dtypes.rounded(self._pinned(name, Int | Float, "a number"), exact_in))
        else:
            _require_range(name, low, high)
            value = np.clip(self._ledger.preferred.get(name, self.rng(name).uniform(low, high)), low, high)
            value = Float(_round_within(value, exact_in, low, high))
        plain = [number for number in (1.0, 0.5, 2.0) if low <= number <= high]
        return self._record(name, value, [] if value in plain else plain[:1])

    def choice(self, name: str, options: Sequence[T]) -> T:
        """One of `options`. Put the simplest first: failures shrink towards it."""
        if not len(options):
            raise UsageError(f"draw '{name}' has no options")
        labels = _labels(options)
        if not self._claim(name):
            chosen = _exactly(self._ledger.preferred[name], labels) if name in self._ledger.preferred else []
            position = chosen[0] if chosen else Int(self.rng(name).integers(len(options)))
        elif matches := _meant_by(self._pins[name], labels):
            position = matches[0]
        else:
            value = pins.literal(self._pins[name])
            if type(value) is str or type(value) not in map(type, options):
                raise unknown(f"value of '{name}':", str(self._pins[name]), map(str, labels))
            self._record(name, _label(value), labels)
            return value
        self._record(name, labels[position], labels[:position])
        return options[position]

    def tensor(
        self,
        name: str,
        shape: Sequence[Int],
        low: Float | None = None,
        high: Float | None = None,
        *,
        wrt: bool = True,
        dtype: str | None = None,
        symmetric: bool = False,
        positive_definite: bool = False,
    ) -> Tensor:
        """A float tensor: uniform between the bounds, or normal without them.

        Some cases plant exact zeros or ties. `wrt=False` leaves it undifferentiated. `dtype` is "real" or
        "complex" for that kind at the precision under test, or a dtype that it must always have.
        """
        shape = self._reserve(name, shape)
        actual = self._dtype_of(dtype)
        if low is not None and high is not None:
            _require_range(name, low, high)
        if (symmetric or positive_definite) and (len(shape) < 2 or shape[-1] != shape[-2]):
            raise UsageError(f"tensor '{name}' cannot be symmetric with shape {shape}")
        rng = self.rng(name)
        values = _round_within(_sample(rng, shape, low, high), actual, low, high)
        if dtypes.is_complex(actual):
            values = values + 1j * _round_within(_sample(rng, shape, low, high), actual, low, high)
        self._plant(rng, values, low, high)
        if positive_definite:
            values = values @ values.conj().swapaxes(-1, -2) / max(shape[-1], 1) + np.eye(shape[-1])
        if symmetric or positive_definite:
            values = (values + values.conj().swapaxes(-1, -2)) / 2
        return self._tensor(name, values, wrt, dtype, symmetric or positive_definite)

    def integers(self, name: str, shape: Sequence[Int], low: Int, high: Int, *, dtype: str = "int32") -> Tensor:
        """An integer tensor with entries from `low` to `high` inclusive; with `dtype="bool"`, a mask."""
        shape = self._reserve(name, shape)
        _require_range(name, low, high)
        return self._tensor(name, self.rng(name).integers(low, high + 1, shape).astype(dtype), False, None, False)

    def given(
        self, name: str, values: Any, *, wrt: bool = True, dtype: str | None = None, symmetric: bool = False
    ) -> Tensor:
        """A tensor with values that the sampler made itself, for instance from `draw.rng`."""
        values = np.asarray(values)
        self._reserve(name, values.shape)
        return self._tensor(name, values, wrt, dtype, symmetric)

    def rng(self, name: str) -> np.random.Generator:
        """A numpy generator that belongs to this case and name."""
        return np.random.default_rng(stable_seed(self._key, name))

    def _claim(self, name: str) -> bool:
        """Reserve a name, and say whether it is pinned."""
        if name in self._ledger.names:
            raise UsageError(f"the name '{name}' is taken; each draw needs its own")
        self._ledger.names.add(name)
        return name in self._pins

    def _pinned(self, name: str, kind: Any, wording: str) -> Any:
        value = pins.literal(self._pins[name])
        if isinstance(value, bool) or not isinstance(value, kind):
            raise UsageError(f"'{name}' takes {wording}, not '{self._pins[name]}'")
        return value

    def _record(self, name: str, value: T, simpler: list[Any]) -> T:
        self._ledger.params[name] = value
        self._ledger.simpler[name] = simpler
        return value

    def _reserve(self, name: str, shape: Sequence[Int]) -> tuple[Int, ...]:
        if not isinstance(shape, Sequence) or not all(isinstance(n, Int | np.integer) and n >= 0 for n in shape):
            raise UsageError(f"the shape of '{name}' must be a sequence of sizes, not {shape!r}")
        self._ledger.elements += math.prod(map(Int, shape))
        if self._ledger.elements > (limit := self._ledger.limit):
            raise UsageError(f"tensor '{name}' of shape {tuple(shape)} passes the limit of {limit:,} elements")
        return tuple(map(Int, shape))

    def _dtype_of(self, dtype: str | None) -> str:
        if dtype in ("real", "complex"):
            return dtypes.like(self.dtype, dtype)
        return names.canonical("dtype", dtype) if dtype else self.dtype

    def _tensor(self, name: str, values: np.ndarray, wrt: bool, dtype: str | None, symmetric: bool) -> Tensor:
        if self._claim(name):
            try:
                values = np.broadcast_to(np.asarray(pins.literal(self._pins[name]), values.dtype), values.shape).copy()
            except (TypeError, ValueError):
                raise UsageError(f"'{name}' takes a number or numbers that fit the shape {values.shape}") from None
        actual = self._dtype_of(dtype)
        if np.iscomplexobj(values):
            actual = dtypes.like(actual, "complex")
        fixed = dtype not in (None, "real", "complex")
        return Tensor.of(name, values, actual, wrt=wrt, symmetric=symmetric, fixed_dtype=fixed)

    def _plant(self, rng: np.random.Generator, values: np.ndarray, low: Float | None, high: Float | None) -> None:
        """Zeros and ties cause real bugs, and random floats never hit them."""
        # One generator for the whole case, so that ties hold across its tensors too.
        shared = self.rng("planted")
        luck, tie = shared.random(), shared.choice([0.75, 1.0, -0.5, 0.25, 1.5])
        kind = "zeros" if luck < 0.2 else "ties" if luck < 0.4 else "none"
        kind = _spelling(self._pins.get("planted", self._ledger.preferred.get("planted", kind)))
        if kind not in _PLANTINGS:
            raise unknown("value of 'planted':", kind, _PLANTINGS)
        self._ledger.planted, self._ledger.simpler["planted"] = kind, [] if kind == "none" else ["none"]
        planted = 0.0 if kind == "zeros" else tie
        allowed = (low is None or planted >= low) and (high is None or planted <= high)
        if kind == "none" or values.size < 2 or (kind == "zeros" and not allowed):
            return
        # Most entries stay generic, so that a kink does not leave the case with nothing to judge.
        count = max(values.size // 4, 2 if kind == "ties" and values.size > 2 else 1)
        places = (shared if kind == "ties" else rng).choice(values.size, count, replace=False)
        values.flat[places] = planted if allowed else values.flat[0]


def _require_range(name: str, low: float, high: float) -> None:
    if not low <= high:
        raise UsageError(f"draw '{name}' has the empty range [{low}, {high}]")


def _sample(rng: np.random.Generator, shape: tuple[int, ...], low: float | None, high: float | None) -> np.ndarray:
    if low is not None and high is not None:
        return rng.uniform(low, high, shape)
    normal = rng.standard_normal(shape)
    return low + abs(normal) if low is not None else high - abs(normal) if high is not None else normal


def _round_within(values: Any, dtype: str, low: float | None, high: float | None) -> np.ndarray:
    """Round to `dtype`, inwards where the nearest number would lie outside the bounds."""
    dtype = dtypes.real(dtype)
    result = dtypes.rounded(values, dtype)
    kind = dtypes.numpy_dtype(dtype)
    for bound, inwards in ((low, math.inf), (high, -math.inf)):
        if bound is not None and low != high:
            outside = result < bound if inwards > 0 else result > bound
            result[outside] = np.nextafter(result[outside].astype(kind), kind.type(inwards))
    return result


def _label(option: Any) -> Any:
    """An option as plain data, for tables and exports."""
    if isinstance(option, np.generic):
        return option.item()
    if isinstance(option, list | tuple):
        return [_label(item) for item in option]
    if isinstance(option, float) and not math.isfinite(option):
        return str(option)
    if option is None or isinstance(option, bool | int | float | str):
        return option
    # An address is another in each process.
    return getattr(option, "__name__", None) or re.sub(r" at 0x[0-9a-fA-F]+", "", str(option))


def _labels(options: Sequence[Any]) -> list[Any]:
    """Different options with one label, such as two lambdas, are told apart by a number."""
    labels, seen = [], dict[str, list[Any]]()
    for option in options:
        label = _label(option)
        alike = seen.setdefault(repr(label), [])
        if not any(_is_same(option, other) for other in alike):
            alike.append(option)
        rank = next(rank for rank, other in enumerate(alike, 1) if _is_same(option, other))
        labels.append(label if rank == 1 else f"{label}#{rank}")
    return labels


def _is_same(option: Any, other: Any) -> bool:
    is_plain = isinstance(option, int | float | str | list | tuple | np.generic)
    return option is other or (is_plain and repr(option) == repr(other))


def _exactly(value: Any, labels: list[Any]) -> list[int]:
    """By their text, since 0, 0.0 and False are equal."""
    return [i for i, label in enumerate(labels) if repr(label) == repr(_label(value))]


def _meant_by(pin: Any, labels: list[Any]) -> list[int]:
    """Letter case, spaces and brackets count only where they tell options apart."""
    loosely = [i for i, label in enumerate(labels) if _spelling(label) == _spelling(pin)]
    return _exactly(pins.literal(pin), labels) or loosely


def _spelling(value: Any) -> str:
    return "".join(str(value).lower().split()).strip("[]()'\",")
