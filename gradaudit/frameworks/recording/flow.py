"""Which tensors were computed from which, whether or not autodiff knows it."""

import weakref
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from gradaudit.frameworks.recording.units import Value


class Flow:
    """The latest value of each tensor that is still alive."""

    def __init__(self) -> None:
        self._latest: dict[int, tuple[Any, int, Value]] = {}
        self.values: list[Value] = []

    def find(self, tensor: Any) -> tuple[Value | None, int]:
        """With the version that the tensor had then."""
        _, version, value = self._latest.get(id(tensor), (None, 0, None))
        return value, version

    def add(self, tensor: Any, version: int, value: Value) -> Value:
        key, latest = id(tensor), self._latest
        latest[key] = weakref.ref(tensor, lambda _: latest.pop(key, None)), version, value
        self.values.append(value)
        return value

    def ancestors(self, values: Iterable[Value]) -> set[Value]:
        return _closure(values, lambda value: value.parents)

    def descendants(self, values: Iterable[Value], past_stops: bool) -> set[Value]:
        children = defaultdict(list)
        for value in self.values:
            for parent in value.parents if past_stops or not value.is_stop else ():
                children[parent].append(value)
        return _closure(values, children.__getitem__)


def _closure(start: Iterable[Value], neighbours: Callable[[Value], Iterable[Value]]) -> set[Value]:
    found = set(start)
    waiting = list(found)
    while waiting:
        fresh = set(neighbours(waiting.pop())) - found
        found |= fresh
        waiting += fresh
    return found
