"""A recorder for each framework. Each is imported only when a step needs it."""

import importlib

from gradaudit import backends
from gradaudit.locating.recorders.base import Recorder


def create(name: str) -> Recorder:
    return importlib.import_module(f"gradaudit.locating.recorders.{name}").RECORDER(backends.load(name))
