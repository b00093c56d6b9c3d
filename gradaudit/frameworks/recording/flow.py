"""Which tensors were computed from which, whether or not autodiff knows it."""

import weakref
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from gradaudit.frameworks.recording.values import Value, closure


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

    def descendants(self, values: Iterable[Value], past_stops: bool) -> set[Value]:
        children = defaultdict(list)
        for value in self.values:
            for parent in value.parents if past_stops or not value.is_stop else ():
                children[parent].append(value)
        return closure(values, children.__getitem__)
