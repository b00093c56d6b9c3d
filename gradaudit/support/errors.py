"""The errors that users see as one line, help in wording them, and which ones a check may survive."""

import difflib
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from functools import cache
from itertools import pairwise
from pathlib import Path

from gradaudit.support import memory

_FRAMEWORKS = ("tensorflow", "keras", "torch", "jax", "jaxlib", "numpy", "optree")
_REMEDY = "try smaller inputs, or free some memory, as with fewer --jobs in a sweep"


class UsageError(ValueError):
    """The audit cannot be done as asked. The message names the cause."""


class OutOfMemory(MemoryError):
    """Memory ran out. The message gives the size and a remedy."""


def survivable() -> tuple[type[Exception], ...]:
    """What `except survivable():` catches: every exception that says something about the code under audit.

    A lack of memory says nothing about it, so it must not become a verdict, a NaN or the refusal of an oracle. It has
    no one class. But Python evaluates an except clause only once an exception is on its way, so this can look at it.
    """
    error = sys.exception()
    return () if error and memory.ran_out(error) else (Exception,)


def unknown(kind: str, name: str, valid: Iterable[str]) -> UsageError:
    """An error for a name that does not exist, with the nearest one that does."""
    options = {option.lower(): option for option in valid}
    if not options:
        return UsageError(f"unknown {kind} '{name}'; there are none to choose from")
    nearest = difflib.get_close_matches(name.lower(), options, n=1, cutoff=0)[0]
    return UsageError(f"unknown {kind} '{name}'; did you mean '{options[nearest]}'?")


def describe(error: BaseException) -> str:
    """An exception in one line, with the last line of the user's own code that it passed through."""
    if isinstance(error, OutOfMemory):
        return str(error)
    if not isinstance(error, UsageError) and memory.ran_out(error):
        return f"{shortage(error)}; {_REMEDY}"
    text = _message(error)
    if not isinstance(error, UsageError):
        text = f"{type(error).__name__}: {text}"
    if isinstance(error, SyntaxError):
        return f"SyntaxError: {error.msg} (at {error.filename}:{error.lineno}: {(error.text or '').strip()})"
    return text + _place(error)


def backward_raised(error: str) -> str:
    return f"the backward pass raised {error}"


def shortage(error: BaseException) -> str:
    """How much memory was lacking, and where."""
    return memory.refusal(error) + _place(error)


def _place(error: BaseException) -> str:
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)]
    return f" (at {frames[-1].filename}:{frames[-1].lineno}: {frames[-1].line})" if frames else ""


def _message(error: BaseException, limit: int = 400) -> str:
    text = " ".join(str(error).split())
    # TensorFlow opens with the name of its wrapper function, which tells the user nothing.
    if text.startswith("{{function_node"):
        text = text.partition("}} ")[2]
    # Traced calls put a long stack first and the cause last.
    return text if len(text) <= limit else f"{text[: limit // 2]} ... {text[-limit // 2 :]}"


def is_by_hand(error: BaseException) -> bool:
    """Whether an exception passed through any hand-written code."""
    return any(is_hand_written(frame.filename) for frame in traceback.extract_tb(error.__traceback__))


def is_users(filename: str) -> bool:
    return Path(filename).is_file() and not package_of(filename) and is_hand_written(filename)


@cache
def package_of(filename: str) -> str | None:
    """The installed package that a file belongs to. Debian's Python has its own name for their folder."""
    pairs = pairwise(Path(filename).parts)
    return next((name for folder, name in pairs if folder in ("site-packages", "dist-packages")), None)


@cache
def is_hand_written(filename: str) -> bool:
    """Whether code is the user's or an installed package's, and not a framework's, Python's or our own."""
    path = Path(filename)
    if path.is_relative_to(Path(__file__).parents[1]):
        return path.name == "planted.py"  # which plays a user's step
    if filename.startswith("<frozen"):
        return False
    if package := package_of(filename):
        return package not in _FRAMEWORKS
    return not path.is_relative_to(sysconfig.get_path("stdlib"))
