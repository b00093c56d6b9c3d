"""What a call rounds to, and the programs that do not."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from gradaudit.checks.modes import Mode
from gradaudit.checks.subject.program import Program
from gradaudit.frameworks.interface.unrounding import INTEGER, Removal
from gradaudit.model import dtypes, names
from gradaudit.support.errors import survivable

CASTS = frozenset({"float32", "float16", "bfloat16"})
QUANTISERS = frozenset({*names.FLOAT8, INTEGER})


class _Way(NamedTuple):
    precision: str
    is_as_given: bool  # for code that insists on its own dtypes: it is shown those, and computes in the wider one


_WAYS = (_Way("float64", False), _Way("float64", True), _Way("float32", False))


class Versions:
    """Of the function under audit, and of the derivative that `mode` makes of it."""

    def __init__(self, function: Program, mode: Mode) -> None:
        self._function, self._mode, self._ways = function, mode, list(_WAYS)
        self.found = Removal(frozenset())  # what has been seen, and in which precision
        self.is_visible = function.backend.can.unrounded is not None and self.try_another_way()

    def program(self, formats: Iterable[str], **how: Any) -> Program:
        """It raises if the code cannot run like that."""
        removal = replace(self.found, formats=frozenset(formats), seen=set(), numbers=set(), **how)
        return self._mode.applied_to(self._of_function(removal))

    def look_backward(self) -> None:
        """A backward pass may have a quantiser of its own."""
        if self.is_visible and (self._mode.steps[0].reverse if self._mode.steps else self._mode.reverse):
            try:
                self._look(np.ones(self._function.outputs.size))
            except survivable():
                return  # the versions that need it will raise the same

    def try_another_way(self) -> bool:
        """False if the forward pass runs in none that is left."""
        function = self._function
        while self._ways:
            way = self._ways.pop(0)
            self.found = Removal(CASTS | QUANTISERS, way.precision, function.call.dtype if way.is_as_given else None)
            try:
                self._look(None)
                return True
            except survivable() as error:
                if function.backend.lacks.search(str(error)):
                    self._ways = [other for other in self._ways if other.precision != way.precision]
        return False

    def _look(self, cotangent: np.ndarray | None) -> None:
        """An index may be a short integer too. It shows itself by an error when it is left a float."""
        known = set(self.found.numbers)
        try:
            self._of_function(self.found).look(cotangent, self._function.outputs)
        except survivable():
            if not (indices := self._indices(cotangent, self.found.numbers - known)):
                raise
            seen = self.found.seen - (set() if known else {INTEGER})
            self.found = replace(self.found, indices=self.found.indices | indices, seen=seen, numbers=known)
            self._of_function(self.found).look(cotangent, self._function.outputs)

    def _indices(self, cotangent: np.ndarray | None, suspects: set[int]) -> set[int]:
        """Those without which it raises, among these roundings and later ones. Empty if it raises with all too."""

        def met_before_error(kept: set[int]) -> set[int] | None:
            removal = replace(self.found, kept=frozenset(kept), seen=set(), numbers=set())
            try:
                self._of_function(removal).look(cotangent, self._function.outputs)
            except survivable():
                return removal.numbers
            return None

        needed = set(suspects)
        while needed and (met := met_before_error(needed)) is not None:  # each run gets further, and may meet more
            if not (later := {number for number in met - needed if number > min(needed)}):
                return set()
            needed |= later
        waiting = [sorted(needed)] if needed else []
        while waiting:
            if met_before_error(needed.difference(group := waiting.pop())) is None:
                needed.difference_update(group)
            elif half := len(group) // 2:
                waiting += [group[half:], group[:half]]
        return needed

    def _of_function(self, removal: Removal) -> Program:
        return Program.of(self._function.call, "eager", None if removal.shown else removal.precision, removal=removal)


def coarsest_first(formats: Iterable[str]) -> list[str]:
    return sorted(formats, key=lambda kind: -dtypes.limits(kind).eps)
