"""A framework's devices, seeds and global switches."""

import math
import random
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from gradaudit.support.errors import UsageError
from gradaudit.support.memory import ran_out

# Seeds, switches and a module's weights belong to the whole process, so its threads take turns.
_TURN = threading.RLock()
_BYTES_EACH = 256  # for each number of a case, on a GPU: our vectors, their pieces, and the op in float64


class DeviceLost(RuntimeError):
    """The work left its device unusable, as an illegal memory access does. Only a new process gets it back."""


class Context:
    """This base class is one CPU, with the generators of Python and numpy."""

    has_lost_a_device = False  # of any framework, in this process
    cuda_build = ""  # how to install it
    keeps_from = math.inf  # the size at which work on a GPU makes up for the cost of its calls

    def __init__(self, framework: str) -> None:
        self._framework = framework

    @contextmanager
    def session(self, device: str, tf32: bool) -> Iterator[None]:
        """Run on `device` and nowhere else, then put every global setting and seed back.

        Raises DeviceLost at the end if the device has stopped working. The checks take most exceptions for a step
        out of the op's domain, and a GPU reports late, so asking the device is the only sure way to know.
        """
        self.require(device)
        with _TURN:
            if fault := self._fault(device):
                raise UsageError(f"{device} does not work in this process, so nothing more can run on it: {fault}")
            try:
                with ExitStack() as undo:
                    self.spare_seeds(undo)
                    self._enter(device, tf32, undo)
                    yield
            except Exception:
                self._raise_if_lost(device)
                raise
            self._raise_if_lost(device)

    def spare_seeds(self, undo: ExitStack) -> None:
        """Leave in `undo` how to put the global generators back."""
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())

    def require(self, device: str) -> None:
        kind, index = parse_device(device)
        if device != "cpu" and index >= (count := self.count(kind)):
            seen = f"{self._framework} sees {count or 'no'} {kind.upper()}"
            remedy = "" if count else f"; if nvidia-smi shows one, install the CUDA build: {self.cuda_build}"
            raise UsageError(f"device {device} is not available: {seen}{remedy}")

    def device_for(self, kind: str, seat: int) -> str:
        """The device of a kind that a worker uses, so that the workers are spread evenly."""
        return f"{kind}:{seat % count}" if (count := self.count(kind)) > 1 else kind

    def confine(self, device: str, seat: int) -> None:
        """Keep a new worker from taking memory on any GPU but the one that it will use."""

    def count(self, kind: str) -> int:
        """How many devices of a kind, "cpu" or "gpu", there are."""
        return int(kind == "cpu")

    def keeps_vectors(self, size: int) -> bool:
        """Whether a case with that many numbers keeps its vectors in the framework's tensors, and not in numpy."""
        return size >= self.keeps_from and self.free_memory() >= _BYTES_EACH * size

    def free_memory(self) -> float:
        """In bytes, on the GPU in use. A CPU counts as having none: numpy shares its memory, and is quicker there."""
        return 0

    def device_of(self, tensor: Any) -> str:
        """Where a tensor lives, as "cpu:0" or "gpu:1"."""
        return "cpu:0"

    def homes(self, tensor: Any) -> list[str]:
        """The devices that hold a caller's tensor or weight."""
        return [self.device_of(tensor)]

    def follows(self, tensor: Any) -> bool:
        """Whether the framework would by itself copy this tensor to wherever the work runs."""
        return False

    def scope(self) -> str | None:
        """The device that the calling code has made the default."""
        return None

    def weights(self, item: Any) -> Iterable[Any]:
        """The weights of `item`, if it is a layer or a module."""
        return ()

    def stays_on_host(self, tensor: Any) -> bool:
        """Whether an op may need this input left where it is, though the others are on another device."""
        return False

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

    def _touch(self, device: str) -> None:
        """Wait for the device and use it, so that an error which it holds is raised."""

    def _fault(self, device: str) -> str | None:
        """Why the device no longer works. A full one still does."""
        if device == "cpu":
            return None
        try:
            self._touch(device)
        except Exception as error:
            return None if ran_out(error) else f"{type(error).__name__}: {str(error).strip()}".splitlines()[0]
        return None

    def _raise_if_lost(self, device: str) -> None:
        if fault := self._fault(device):
            Context.has_lost_a_device = True
            raise DeviceLost(f"the op left {device} unusable: {fault}")


def parse_device(device: str) -> tuple[str, int]:
    kind, _, index = device.partition(":")
    return kind, int(index or 0)
