"""Inside a job that is being compared: taking what its optimisers get, and then keeping it from going on.

It runs in the job's own Python, and so needs nothing but numpy.
"""

import atexit
import hashlib
import json
import os
import sys
import time
import uuid
import weakref
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, NoReturn

import numpy as np

from gradaudit.frameworks.recording import call_sites, fingerprints
from gradaudit.model.step_record import VERSION, Piece, Plan, RankRecord, Rows, file_name

_MOST_TURNS = 8  # while another optimiser is waited for
_LINGERING = 600  # seconds, after which a rank that nobody has ended leaves by itself
_COARSEST_FIRST = ("bfloat16", "float16", "float32", "float64")


class Held(NamedTuple):
    """A weight in an optimiser. Its arrays are fetched one at a time."""

    key: Any
    name: str
    dtype: str
    value: Callable[[], np.ndarray]
    gradient: Callable[[], np.ndarray | None]
    arrival: int | None = None
    source: str | None = None


class Capture:
    def __init__(self, plan: Plan, undo: ExitStack) -> None:
        self.plan, self.undo = plan, undo
        self.record = RankRecord(VERSION, 0, 1, plan.step)
        self.place: Callable[[], tuple[int, int] | None] = lambda: None  # the rank, and how many there are
        self._optimisers: dict[int, tuple[str, Callable[[], Collection[Any]]]] = {}
        self._turns, self._starts, self._pieces = Counter[int](), dict[Any, str](), dict[Any, Piece]()
        self._process = os.getpid()

    def meet(self, optimiser: Any, keys: Callable[[], Collection[Any]] = tuple) -> None:
        """One to wait for, unless others have given all the weights that it has."""
        self._optimisers[id(optimiser)] = f"{type(optimiser).__name__} at {call_sites.users_caller()}", keys
        weakref.finalize(optimiser, self._optimisers.pop, id(optimiser), None).atexit = False

    def computes_in(self, dtype: str) -> None:
        seen = (self.record.precision, {"complex64": "float32"}.get(dtype, dtype))
        self.record.precision = next(name for name in _COARSEST_FIRST if name in seen)

    def is_given(self, name: str, batch: np.ndarray) -> None:
        if batch.ndim and batch.size and not self.plan.shake:
            kind = "integers" if batch.dtype.kind in "biu" else "floats"
            fingerprints.add(self.record.inputs.setdefault(f"{name} ({batch.ndim}-D {kind})", Rows()), batch)

    def draws(self, *facts: Any) -> None:
        """`facts` are equal in two forward passes that drew the same numbers."""
        self.record.draws.append(hashlib.sha256(repr(facts).encode()).hexdigest()[:16])

    def factors(self, shape: Iterable[int], seed: int) -> np.ndarray:
        """What a weight is multiplied by in a shaken run. Its copies on other ranks get the same."""
        signs = np.random.default_rng(seed).integers(2, size=tuple(shape), dtype=np.int8) * 2 - 1
        return np.asarray(1 + self.plan.shake * signs)

    def turn(self, optimiser: Any, framework: str, weights: Callable[[], Iterable[Held]]) -> None:
        """The optimiser is about to update. If that completes the step, this does not return."""
        self._turns[id(optimiser)] += 1
        turns, self.record.framework = self._turns[id(optimiser)], framework
        for held in weights() if turns in (1, self.plan.step) else ():
            if held.key in self._pieces:
                continue
            if held.key not in self._starts and not self.plan.shake:
                self._starts[held.key] = self._stored(held.value())
            if turns == self.plan.step:
                self._pieces[held.key] = self._piece(held)
        if turns >= self.plan.step and (not self._idle() or turns >= self.plan.step + _MOST_TURNS):
            self._finish()
        if turns == self.plan.step:
            self._process = os.getpid()
            atexit.register(self.cut_short)
        elif turns < self.plan.step:
            self.record.passes = 0

    def cut_short(self) -> None:
        """The job is about to save or to leave. If it has come to the step, this does not return."""
        if self._pieces and self._process == os.getpid():
            self._finish()

    def before_saving(self, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        self.cut_short()
        return original(*args, **kwargs)

    def refuse(self, why: str) -> NoReturn:
        self.record.refusal = why
        self._finish()

    def _piece(self, held: Held) -> Piece:
        self.computes_in(held.dtype)
        shape = (held.value() if (gradient := held.gradient()) is None else gradient).shape
        stored = None if gradient is None else self._stored(gradient)
        return Piece(held.name, list(shape), held.dtype, self._starts.get(held.key), stored, held.arrival, held.source)

    def _idle(self) -> list[str]:
        waiting = (each for key, each in self._optimisers.items() if self._turns[key] < self.plan.step)
        return [label for label, keys in waiting if not (keys() and self._pieces.keys() >= set(keys()))]

    def _stored(self, array: np.ndarray) -> str:
        """Ranks with equal arrays share a file."""
        array = np.asarray(array, np.float32 if array.itemsize < 4 else None, order="C")
        digest = hashlib.sha256(f"{array.shape}{array.dtype}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
        if not Path(self.plan.folder, name := f"{digest.hexdigest()[:32]}.npy").exists():
            self._write(name, lambda file: np.save(file, array))
        return name

    def _write(self, name: str, fill: Callable[[BinaryIO], Any]) -> None:
        with (draft := Path(self.plan.folder, f"{uuid.uuid4()}.part")).open("wb") as file:
            fill(file)
        draft.replace(draft.with_name(name))

    def _finish(self) -> NoReturn:
        """It waits to be killed: if it left, its launcher would end the other ranks, or run whatever comes next."""
        record = self.record
        record.rank, record.ranks = self.place() or (int(os.getenv("RANK", 0)), int(os.getenv("WORLD_SIZE", 1)))
        record.pieces, record.idle = list(self._pieces.values()), self._idle()
        sys.stdout.flush()
        self._write(file_name(record.rank), lambda file: file.write(json.dumps(asdict(record)).encode()))
        time.sleep(_LINGERING)
        os._exit(1)
