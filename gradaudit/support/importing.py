"""Acting once a program has imported a package, with whatever it put in the environment first."""

import builtins
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

from gradaudit.support.patching import setting


def follow(undo: ExitStack, packages: Mapping[str, Sequence[str]], act: Callable[[str], None]) -> None:
    """Each package comes with the modules that must not be half imported when `act` is told of it."""
    waiting, original, thread = dict(packages), builtins.__import__, threading.get_ident()

    def imported(*given: Any, **named: Any) -> Any:
        """C code imports for each op, so this is kept short."""
        module = original(*given, **named)
        if not sys.modules.keys().isdisjoint(waiting) and threading.get_ident() == thread:
            for name in [name for name in waiting if _is_loaded(name, packages[name])]:
                if waiting.pop(name, None):
                    act(name)
        return module

    undo.enter_context(setting(builtins, "__import__", imported))


def _is_loaded(name: str, parts: Sequence[str]) -> bool:
    if name not in sys.modules:
        return False
    return not any(getattr(getattr(sys.modules.get(part), "__spec__", None), "_initializing", False) for part in parts)
