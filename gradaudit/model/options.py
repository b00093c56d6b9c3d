"""What an op's author says about its gradient, in a call, a definition, a file or a flag."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from gradaudit.model import names
from gradaudit.model.advice import Way
from gradaudit.support.errors import UsageError, unknown

Selector = int | str  # an output's position or name


@dataclass(frozen=True)
class Options:
    outputs: tuple[Selector, ...] = ()  # empty for all of them
    rtol: float = 0
    baseline: Any = None
    within: float = 2
    cotangent: Any = None
    allow: tuple[str, ...] = ()  # the situations and warnings that are accepted
    method: str | None = None  # None: by the size
    backward: Any = None  # the backward pass under test, for a function in plain numpy
    # Only the stand-ins have these two, which hold for each entry of the Jacobian.
    atol: float = 0
    entry_rtol: float = 0
    takes: tuple[Way, ...] = ()  # how the caller could say more, for the advice in a result

    @classmethod
    def of(
        cls, outputs: Any, rtol: float, baseline: Any, within: float, allow: Any, method: Any, backward: Any
    ) -> "Options":
        if not (baseline is None or callable(baseline) or isinstance(baseline, str)):
            raise UsageError(f"baseline must be another implementation of the function, not {baseline!r}")
        if not (backward is None or callable(backward) or isinstance(backward, str)):
            raise UsageError(f"backward must be a function backward(dy, *inputs), not {type(backward).__name__}")
        chosen = () if outputs is None else selectors(outputs)
        return cls(chosen, share(rtol), baseline, factor(within), None, allowed(allow), method_named(method), backward)


def method_named(given: str | None) -> str | None:
    return None if given is None else names.canonical("method", str(given))


def selectors(given: Selector | Iterable[Selector]) -> tuple[Selector, ...]:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    words = [word for item in items for word in (names.split([item]) if isinstance(item, str) else [item])]
    words = [int(word) if is_position(word) else word for word in words]
    if not words or not all(type(word) in (int, str) for word in words):
        raise UsageError(f"outputs takes the positions or names of one or more outputs, not {given!r}")
    return tuple(words)


def is_position(item: Any) -> bool:
    """Python's or numpy's integer."""
    return isinstance(item, Integral) and not isinstance(item, bool)


def allowed(given: str | Iterable[str] | None) -> tuple[str, ...]:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if given is not None and not all(isinstance(item, str) for item in items):
        raise UsageError(f"allow takes the names of situations or warnings, not {given!r}")
    valid = names.SITUATIONS + names.WARNINGS
    spelt = {"-".join(word.lower().replace("_", " ").split()): word for word in names.split(filter(None, items))}
    for name, word in spelt.items():
        if name not in valid:
            raise unknown("situation or warning", word, valid)
    return tuple(spelt)


def share(rtol: float) -> float:
    if not (isinstance(rtol, Real) and 0 <= rtol < 1):
        raise UsageError(f"rtol must be at least 0 and below 1, not {rtol!r}")
    return float(rtol)


def factor(within: float) -> float:
    if not (isinstance(within, Real) and 0 < within < math.inf):
        raise UsageError(f"within must be a positive number, not {within!r}")
    return float(within)
