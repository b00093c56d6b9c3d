"""Numbers that leave a script's forward pass for Python or numpy. Mostly that is for a log, but they may come back.

Nothing can follow them there. So a number is taken to have come back if it is newer than the escape, no op was seen to
make it, and it is not round: a round one is a constant or a choice among constants, and has no gradient to lose.
"""

import gc
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from gradaudit.frameworks.recording import call_sites
from gradaudit.frameworks.recording.values import Value
from gradaudit.support.errors import is_hand_written

_DIGITS = 4  # of a round number, or of its reciprocal


class Escapes:
    """Those of one forward pass, from the first on."""

    def __init__(self, kind: type, array: Callable[[Any], np.ndarray]) -> None:
        """`kind` is the class of the framework's tensors, and `array` gives the numbers in one."""
        self._kind, self._array = kind, array
        self.lines: dict[str | None, list[Value]] = {}
        self._is_round = False  # what has left is, so that roundness clears nothing
        self._floats = _floats_in_scope()
        self._tensors = weakref.WeakValueDictionary({id(x): x for x in gc.get_objects() if issubclass(type(x), kind)})

    def add(self, values: list[Value], tensor: Any) -> None:
        self.lines.setdefault(call_sites.caller(), []).extend(values)
        self._is_round |= _are_round(self._array(tensor))

    def clear(self, tensors: Iterable[Any]) -> None:
        """They were made in plain sight."""
        self._tensors.update({id(tensor): tensor for tensor in tensors})

    def may_be_in(self, item: Any) -> bool:
        if isinstance(item, list | tuple | dict):
            return any(map(self.may_be_in, item.values() if isinstance(item, dict) else item))
        if isinstance(item, self._kind):
            numbers = None if id(item) in self._tensors else self._array(item)
        else:
            is_new = isinstance(item, np.ndarray | np.floating) or (
                isinstance(item, float) and item not in self._floats
            )
            numbers = np.asarray(item) if is_new else None
        return numbers is not None and numbers.dtype.kind in "fcV" and (self._is_round or not _are_round(numbers))


def _are_round(numbers: np.ndarray) -> bool:
    """Half precision has too few digits for any but the roundest to stand out."""
    digits, slack = (1, 2.0**-9) if numbers.itemsize <= 2 else (_DIGITS, 2 * np.finfo(numbers.dtype).eps)
    sizes = abs(numbers.astype(complex))
    sizes = sizes[np.isfinite(sizes) & (sizes > 0)]

    def is_short(x: np.ndarray) -> np.ndarray:
        scaled = 10 ** (np.log10(x) % 1 + digits - 1)
        return abs(scaled - scaled.round()) <= max(slack, 1e-12) * scaled

    return bool((is_short(sizes) | is_short(1 / sizes)).all())


def _floats_in_scope() -> set[float]:
    """Those that the running code can name, also as an attribute."""
    frames = [frame for frame in call_sites.frames() if is_hand_written(frame.f_code.co_filename)]
    named = [item for frame in frames for scope in (frame.f_locals, frame.f_globals) for item in scope.values()]
    held = gc.get_referents(*named)
    attributes = [each for item in held if isinstance(item, dict) for each in item.values()]
    constants = [each for frame in frames for each in frame.f_code.co_consts]
    return {item for item in (*named, *held, *attributes, *constants) if isinstance(item, float)}
