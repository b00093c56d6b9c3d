"""The start of each Python process in a job. It imports nothing heavy until the job imports a framework."""

import importlib
import json
import os
from contextlib import ExitStack
from functools import cache
from typing import Any

from gradaudit.model.step_record import PLAN, Plan
from gradaudit.support import importing

_FOLLOWERS = {name: f"{name}.capture" for name in ("torch", "tensorflow", "keras", "jax")}
_FOLLOWERS["optax"] = "jax.optax_capture"
_FOR_GOOD = ExitStack()


def start() -> None:
    needs = {name: (name,) for name in _FOLLOWERS} | {"tensorflow": ("tensorflow", "keras")}
    if PLAN in os.environ:
        importing.follow(_FOR_GOOD, needs, _follow)


def _follow(package: str) -> None:
    importlib.import_module(f"gradaudit.frameworks.{_FOLLOWERS[package]}").follow(_capture())


@cache
def _capture() -> Any:
    from gradaudit.frameworks.recording.capture import Capture

    return Capture(Plan(**json.loads(os.environ[PLAN])), _FOR_GOOD)
