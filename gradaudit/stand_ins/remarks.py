"""What a stand-in has to say about a call that it lets pass: a Python warning, or a line for the pytest plugin."""

import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import takewhile


@dataclass
class Kept:
    """Of one call."""

    remarks: list[str] = field(default_factory=list)
    is_left: bool = False  # to the stock checker


_KEPT: ContextVar[Kept | None] = ContextVar("remarks", default=None)


def say(remark: str) -> None:
    if (kept := _KEPT.get()) is None:
        homes = (frame.f_globals.get("__package__") for frame, _ in traceback.walk_stack(sys._getframe()))
        ours = sum(1 for _ in takewhile(lambda home: home == __package__, homes))
        warnings.warn(f"gradaudit: {remark}", stacklevel=ours + 1)
    else:
        kept.remarks.append(remark)


def leave_to_stock(why: Exception) -> None:
    if kept := _KEPT.get():
        kept.is_left = True
    say(str(why))


def is_keeping() -> bool:
    return _KEPT.get() is not None


@contextmanager
def keeping(kept: Kept) -> Iterator[None]:
    """A suite that was written for another checker may turn every warning into an error."""
    token = _KEPT.set(kept)
    try:
        yield
    finally:
        _KEPT.reset(token)
