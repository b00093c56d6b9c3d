"""Running a training script, unchanged, as far as its first backward pass."""

import builtins
import runpy
import sys
import traceback
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NoReturn

from gradaudit import frameworks
from gradaudit.frameworks.recording import call_sites
from gradaudit.frameworks.recording.recorder import Finish
from gradaudit.support.errors import UsageError, describe, is_users
from gradaudit.support.patching import patch

# A recorder imports its framework, so it waits until the script has, with whatever it put in the environment first.
_NEEDS = {"torch": ("torch",), "tensorflow": ("tensorflow", "keras"), "jax": ("jax",)}


class ScriptError(UsageError):
    def __init__(self, message: str, places: Sequence[str]) -> None:
        super().__init__(message)
        self.places = places  # the script's own lines that the exception passed through


def run(script: Path, args: Sequence[str], finish: Finish) -> NoReturn:
    """`finish` is called inside the script's first backward pass, and must end the process."""
    if not script.is_file():
        raise UsageError(f"{script}: no such file")
    waiting = dict(_NEEDS)

    def imported(original: Any, *given: Any, **named: Any) -> Any:
        module = original(*given, **named)
        for name in [name for name in waiting if _is_loaded(name, _NEEDS[name])]:
            if waiting.pop(name, None):
                frameworks.recorder(name).lie_in_wait(str(script), finish, undo)
        return module

    sys.argv, sys.path[0] = [str(script), *args], str(script.resolve().parent)
    with ExitStack() as undo:
        patch(undo, builtins, "__import__", imported)
        try:
            runpy.run_path(str(script), run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise UsageError(f"{script} exited before its first backward pass, with: {stop.code}") from None
        except Exception as error:
            frames = [frame for frame in traceback.extract_tb(error.__traceback__) if is_users(frame.filename)]
            places = [f"{call_sites.line(frame.filename, frame.lineno or 0)}: {frame.line}" for frame in frames]
            raise ScriptError(f"{script} raised {describe(error)}", places) from None
    raise UsageError(f"{script} ended without a backward pass, so there is no step to audit")


def _is_loaded(name: str, parts: Sequence[str]) -> bool:
    if name not in sys.modules:
        return False
    return not any(getattr(getattr(sys.modules.get(part), "__spec__", None), "_initializing", False) for part in parts)
