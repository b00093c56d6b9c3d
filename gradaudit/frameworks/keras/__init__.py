"""Keras, on whichever framework it runs."""

import os
import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any


def framework() -> str:
    """The one that Keras runs on, or would if it were imported now."""
    if module := getattr(sys.modules.get("keras"), "backend", None):
        return module.backend()
    return os.environ.get("KERAS_BACKEND", "").strip().lower() or "tensorflow"


def runs_on(name: str) -> bool:
    return "keras" in sys.modules and framework() == name


def unchanged(name: str) -> AbstractContextManager[Any]:
    """Around calls in a framework, which leave the moving statistics and seeds of any Keras layers as they were."""
    return sys.modules["keras"].StatelessScope() if runs_on(name) else nullcontext()
