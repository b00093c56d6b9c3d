"""A script's own code cannot be called again, so its ops are noted one by one."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from gradaudit.frameworks.recording.values import Value


class Op(NamedTuple):
    # Takes `arguments` with tensors in it, a precision or None, and whether a stop is to let the gradient through.
    run: Callable[[Any, str | None, bool], list[Any]]
    arguments: Any  # with a value for each tensor that has one, and a copy of any other
    given: list[Value]
    made: list[Value | None]
    line: str | None


@dataclass
class Trace:
    ops: list[Op] = field(default_factory=list)
    views: dict[Value, Value] = field(default_factory=dict)  # each written through another view, and what it was
    made: set[Value] = field(default_factory=set)  # by the ops that were kept

    def behind(self, values: Iterable[Value]) -> tuple[list[Op], set[Value]]:
        """The ops that compute some values, in order, and what those start from."""
        waiting, found = self._with_views(values), list[Op]()
        for op in reversed(self.ops):
            if wanted := {value for value in waiting.intersection(op.made) if not value.is_idle_stop}:
                found.append(op)
                waiting = (waiting - wanted) | self._with_views(op.given)
        return found[::-1], waiting - self.views.keys()

    def keep(self, values: set[Value]) -> set[Value]:
        """Forget all but what computes these. Returns what that starts from."""
        self.ops, sources = self.behind(values)
        self.made = values - sources
        return sources - values | {value for op in self.ops for value in op.given if value in sources}

    def _with_views(self, values: Iterable[Value]) -> set[Value]:
        found = set(values)
        return found | {each for value in found & self.views.keys() for each in self._with_views(value.parents)}
