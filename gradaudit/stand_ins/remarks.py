"""What a stand-in has to say about a call that it lets pass: a Python warning, or a line for the pytest plugin."""

import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile

_KEPT: ContextVar[list[str] | None] = ContextVar("remarks", default=None)


def say(remark: str) -> None:
    if (kept := _KEPT.get()) is None:
        homes = (frame.f_globals.get("__package__") for frame, _ in traceback.walk_stack(sys._getframe()))
        ours = sum(1 for _ in takewhile(lambda home: home == __package__, homes))
        warnings.warn(f"gradaudit: {remark}", stacklevel=ours + 1)
    else:
        kept.append(remark)


@contextmanager
def keeping(remarks: list[str]) -> Iterator[None]:
    """A suite that was written for another checker may turn every warning into an error."""
    token = _KEPT.set(remarks)
    try:
        yield
    finally:
        _KEPT.reset(token)
