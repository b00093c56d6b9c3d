"""Places in the code, as FILE:LINE."""

import inspect
import linecache
import os
import re
import sys
import traceback
from collections.abc import Iterator
from functools import cache, partial
from pathlib import Path
from types import FrameType
from typing import Any

from gradaudit.support.errors import is_hand_written, is_users

_DEFINITION = re.compile(r"\bdef\b|\blambda\b")
_DECORATOR_LINES = 20
_PACKAGE = str(Path(__file__).parents[2])


def of_function(function: Any) -> str | None:
    if (code := _code(function)) is None:
        return None
    # Python counts from the first decorator.
    numbers = range(code.co_firstlineno, code.co_firstlineno + _DECORATOR_LINES)
    number = next((n for n in numbers if _DEFINITION.search(linecache.getline(code.co_filename, n))), numbers[0])
    return line(code.co_filename, number)


def is_stock(function: Any) -> bool:
    """Whether it is a framework's own."""
    return (code := _code(function)) is None or not is_hand_written(code.co_filename)


def name_of(function: Any) -> str:
    function = function.func if isinstance(function, partial) else function
    return str(getattr(function, "__name__", type(function).__name__))


def spec_of(item: Any, attribute: str = "") -> str | None:
    """As module:callable, if it can be imported so."""
    module, name = getattr(item, "__module__", None), getattr(item, "__qualname__", "<")
    return f"{module}:{name}{attribute}" if module and "<" not in name else None


def frames() -> Iterator[FrameType]:
    """From the caller outwards, without our own."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not (file := frame.f_code.co_filename).startswith(_PACKAGE) or is_hand_written(file):
            yield frame
        frame = frame.f_back


def caller() -> str | None:
    """The innermost hand-written line that is running."""
    frame = next((frame for frame in frames() if is_hand_written(frame.f_code.co_filename)), None)
    return frame and line(frame.f_code.co_filename, frame.f_lineno)


def users_caller() -> str | None:
    """The innermost line that is running in the user's own files, and not in an installed package."""
    frame = next((frame for frame in frames() if is_users(frame.f_code.co_filename)), None)
    return line(frame.f_code.co_filename, frame.f_lineno) if frame else caller()


def of_error(error: BaseException | None) -> str | None:
    """The innermost hand-written line that it passed through."""
    passed = traceback.extract_tb(error.__traceback__) if error else []
    frame = next((frame for frame in reversed(passed) if is_hand_written(frame.filename)), None)
    return line(frame.filename, frame.lineno or 0) if frame else None


def text(place: str) -> str:
    file, _, number = place.rpartition(":")
    return linecache.getline(file, int(number)).strip()


def is_written(place: str) -> bool:
    """Whether it is in hand-written code."""
    return is_hand_written(os.path.abspath(place.rpartition(":")[0]))


def line(file: str, number: int) -> str:
    return f"{_short(file, os.getcwd())}:{number}"


@cache
def _short(file: str, folder: str) -> str:
    return os.path.relpath(file, folder) if Path(file).is_relative_to(folder) else file


def _code(function: Any) -> Any:
    while isinstance(function, partial):
        function = function.func
    function = inspect.unwrap(function) if callable(function) else None
    is_object = function is not None and not inspect.isroutine(function)
    return getattr(inspect.unwrap(type(function).__call__) if is_object else function, "__code__", None)
