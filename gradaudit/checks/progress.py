"""A line on the terminal that says what a long check is doing, and goes when the check is done."""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TextIO

from gradaudit.model.prose import counted

_DELAY, _PERIOD = 2, 0.25  # seconds before the line appears, and between its updates
_COLUMNS = 80  # of a terminal that does not say


@dataclass
class _Work:
    """One for the process, in which checks take turns."""

    doing: str = ""
    calls: int = 0
    is_shown: bool = False


_WORK = _Work()


def doing(what: str) -> None:
    _WORK.doing = what


def count_call() -> None:
    _WORK.calls += 1


@contextmanager
def shown(name: str) -> Iterator[None]:
    """Show the progress of the check of `name`, if stderr is a terminal."""
    if _WORK.is_shown or not _is_terminal(stream := sys.stderr):
        yield
        return
    _WORK.doing, _WORK.calls = "starting", 0
    done = threading.Event()
    # A thread, because a single call can compile or run for minutes.
    painter = threading.Thread(target=_paint, args=(stream, name, done), daemon=True)
    painter.start()
    _WORK.is_shown = True
    try:
        yield
    finally:
        _WORK.is_shown = False
        done.set()
        painter.join()


def _is_terminal(stream: TextIO | None) -> bool:
    try:
        return stream is not None and stream.isatty() and os.environ.get("TERM") != "dumb"
    except (AttributeError, ValueError):  # it is only like a file, or closed
        return False


def _paint(stream: TextIO, name: str, done: threading.Event) -> None:
    start = time.monotonic()
    if done.wait(_DELAY):
        return
    with suppress(OSError, ValueError):  # the terminal may go, and the check need not
        while not done.is_set():
            calls = counted(_WORK.calls, "call")
            _write(stream, f"gradaudit: {time.monotonic() - start:.0f} s, {calls}, {_WORK.doing}: {name}")
            done.wait(_PERIOD)
        _write(stream, "")


def _write(stream: TextIO, text: str) -> None:
    """Over the whole line. The cursor rests at its start, so that what the user's code prints takes its place."""
    from rich.cells import set_cell_size  # late, since most checks never get here

    columns = _COLUMNS
    with suppress(AttributeError, OSError):
        columns = os.get_terminal_size(stream.fileno()).columns or columns
    text = "".join(each if each.isprintable() else "?" for each in text)  # a name may hold an escape sequence
    stream.write(f"\r{set_cell_size(text, columns - 1)}\r")
    stream.flush()
