"""Running a training script, unchanged, as far as the step to audit."""

import os
import runpy
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

from gradaudit import frameworks
from gradaudit.frameworks.recording import call_sites
from gradaudit.frameworks.recording.loop import NON_FINITE, Finish, Loop
from gradaudit.support import importing
from gradaudit.support.errors import UsageError, describe, is_users
from gradaudit.support.patching import patch

_NEEDS = {name: (name,) for name in ("torch", "jax", *frameworks.LIBRARIES)} | {"tensorflow": ("tensorflow", "keras")}
_PACKAGE = Path(__file__).parents[1]


class ScriptError(UsageError):
    def __init__(self, message: str, places: Sequence[str]) -> None:
        super().__init__(message)
        self.places = places  # the script's own lines that the exception passed through


@dataclass(frozen=True)
class Script:
    name: str  # a file, or a module
    is_module: bool
    args: Sequence[str]
    step: int | str

    @classmethod
    def of(cls, name: str, is_module: bool, args: Sequence[str], step: str | None) -> "Script":
        word = (step or "1").strip().lower().replace("non-finite", NON_FINITE)
        if word != NON_FINITE and not (word.isdecimal() and int(word) > 0):
            raise UsageError(f"--step takes a number from 1, or {NON_FINITE}; not '{step}'")
        name = name.strip() if is_module else str(Path(name).expanduser())
        return cls(name, is_module, args, word if word == NON_FINITE else int(word))

    def command(self, *options: str, step: int) -> list[str]:
        """The words that audit it again."""
        chosen = [*["-m"] * self.is_module, self.name, *["--step", str(step)] * (step > 1)]
        return ["locate", *chosen, *options, *["--"] * bool(self.args), *self.args]


def run(script: Script, finish: Finish, refuse: Callable[[str], NoReturn]) -> NoReturn:
    """`finish` is called inside the script, once the step is over. It must end the process, and so must `refuse`."""
    sys.argv = [script.name, *script.args]
    sys.path[0] = os.getcwd() if script.is_module else str(Path(script.name).resolve().parent)
    if not (script.is_module or Path(script.name).is_file()):
        raise UsageError(f"{script.name}: no such file")
    if script.is_module and not (script.name.partition(".")[0] and find_spec(script.name.partition(".")[0])):
        raise UsageError(f"{script.name}: no such module")
    with ExitStack() as undo:
        loop = Loop(script.name, script.step, undo, finish, refuse)
        importing.follow(undo, _NEEDS, partial(_follow, loop))
        _keep_from_leaving(loop)
        try:
            start = partial(runpy.run_module, alter_sys=True) if script.is_module else runpy.run_path
            start(script.name, run_name="__main__")
        except SystemExit as stop:
            loop.ended(f"exited with '{stop.code}'" if stop.code else None)
        except Exception as error:
            loop.end(f"the script raised {describe(error)}")
            raise _blamed(script, error) from None
        loop.ended()


def _follow(loop: Loop, name: str) -> None:
    try:
        frameworks.follow(name, loop)
    except UsageError as error:
        loop.refuse(str(error))


def _keep_from_leaving(loop: Loop) -> None:
    """Either would end the process with the script's exit code."""
    process = os.getpid()

    def leave(how: str, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        return loop.ended(how) if os.getpid() == process else original(*args, **kwargs)

    patch(loop.undo, os, "_exit", partial(leave, "left by os._exit"), in_every_thread=True)
    for name in ("execv", "execve"):
        patch(loop.undo, os, name, partial(leave, "was about to start anew"), in_every_thread=True)


def _blamed(script: Script, error: Exception) -> ScriptError:
    passed = traceback.extract_tb(error.__traceback__)
    frames = [frame for frame in passed if is_users(frame.filename)]
    places = [f"{call_sites.line(frame.filename, frame.lineno or 0)}: {frame.line}" for frame in frames]
    # Our patches are on the way to any error. One that starts in our code is ours.
    is_ours = Path(passed[-1].filename).is_relative_to(_PACKAGE) and "original(" not in (passed[-1].line or "")
    who = f"gradaudit could not record {script.name}, and itself" if is_ours else script.name
    return ScriptError(f"{who} raised {describe(error)}", places)
