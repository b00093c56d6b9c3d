"""What one forward and backward pass writes into, of the tensors that it is given."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from gradaudit.checks.subject.call import Call
from gradaudit.model import dtypes
from gradaudit.support.arrays import is_identical


class Writes:
    def __init__(self, call: Call) -> None:
        self._call = call
        # Positions among the call's tensors, and among the outputs.
        self.written: set[int] = set()
        self.undeclared: list[int] = []  # with no word to autodiff
        self.upstream: list[int] = []
        self._given: dict[int, Any] = {}
        self._before: dict[int, np.ndarray | None] = {}
        self._versions: dict[int, int] = {}
        self._running: set[int] = set()

    @contextmanager
    def watching(self, values: list[Any], upstream: list[Any]) -> Iterator[None]:
        call, version = self._call, self._call.backend.training.version
        self._given = {i: value for i, value in enumerate(values) if call.tensors[i].values.dtype.kind in "biufc"}
        self._before = {i: self._content(value) for i, value in self._given.items()}
        self._versions = {i: version(value) for i, value in self._given.items()}
        cotangents = [self._content(tensor) for tensor in upstream]
        yield
        declared = {i for i, value in self._given.items() if version(value) != self._versions[i]}
        changed = {i for i in self._given if self._has_changed(i)}
        # A layer's buffers are its own to write into.
        own = {i for i in call.weight_positions if not call.tensors[i].wrt}
        self.written, self.undeclared = declared | changed, sorted(changed - declared - self._running - own)
        self.upstream = [i for i, tensor in enumerate(upstream) if not self._has(tensor, cotangents[i])]
        self._given, self._before = {}, {}

    def hand(self, position: int, tensor: Any) -> Any:
        """What the op gets in a tensor's place, which is then the one to watch."""
        call = self._call
        copy = call.handed(position, tensor)
        if copy is not tensor and position in self._given:
            self._given[position], self._versions[position] = copy, call.backend.training.version(copy)
        return copy

    def after_forward(self) -> None:
        """A float constant that the forward pass updates is a running statistic, as in a functional batch norm."""
        constants = [i for i in self._given if not (t := self._call.tensors[i]).wrt and dtypes.is_inexact(t.dtype)]
        self._running = set(filter(self._has_changed, constants))

    def _has_changed(self, position: int) -> bool:
        return not self._has(self._given[position], self._before[position])

    def _has(self, tensor: Any, content: np.ndarray | None) -> bool:
        if is_identical(now := self._content(tensor), content):
            return True
        return now is not None and content is not None and np.array_equal(now, content, now.dtype.kind in "fcV")

    def _content(self, tensor: Any) -> np.ndarray | None:
        try:
            return self._call.numbers(tensor).copy()
        except RuntimeError:  # JAX has given its memory to another array
            return None
