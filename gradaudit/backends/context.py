"""A framework's devices, seeds and global switches."""

import random
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from gradaudit.model.errors import UsageError

# Seeds, switches and a module's weights belong to the whole process, so its threads take turns.
_TURN = threading.RLock()


class Context:
    """This base class is one CPU, with the generators of Python and numpy."""

    def __init__(self, framework: str) -> None:
        self._framework = framework

    @contextmanager
    def session(self, device: str, tf32: bool) -> Iterator[None]:
        """Run on `device` and nowhere else, then put every global setting and seed back."""
        self.require(device)
        with _TURN, ExitStack() as undo:
            undo.callback(random.setstate, random.getstate())
            undo.callback(np.random.set_state, np.random.get_state())
            self._enter(device, tf32, undo)
            yield

    def require(self, device: str) -> None:
        kind, index = parse_device(device)
        if device != "cpu" and index >= (count := self.count(kind)):
            raise UsageError(f"device {device} is not available: {self._framework} sees {count or 'no'} {kind.upper()}")

    def device_for(self, kind: str, seat: int) -> str:
        """The device of a kind that a worker uses, so that the workers are spread evenly."""
        return f"{kind}:{seat % count}" if (count := self.count(kind)) > 1 else kind

    def count(self, kind: str) -> int:
        """How many devices of a kind, "cpu" or "gpu", there are."""
        return int(kind == "cpu")

    def device_of(self, tensor: Any) -> str:
        """Where a tensor lives, as "cpu:0" or "gpu:1"."""
        return "cpu:0"

    def environment(self) -> dict[str, Any]:
        """Versions and settings that can change a result."""
        return {}

    def seed(self, seed: int) -> None:
        """Seed the generators that weights are initialised from."""
        random.seed(seed)
        np.random.seed(seed % 2**32)

    def pin(self, seed: int) -> None:
        """Make the next call draw the same random numbers as every other call pinned to `seed`."""
        self.seed(seed)

    def _enter(self, device: str, tf32: bool, undo: ExitStack) -> None:
        """Set the framework's own switches, and leave in `undo` how to put them back."""


def parse_device(device: str) -> tuple[str, int]:
    kind, _, index = device.partition(":")
    return kind, int(index or 0)
