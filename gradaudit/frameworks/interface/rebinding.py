"""Weights that get other values by being exchanged in every place that holds them."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

from gradaudit.frameworks.interface.capabilities import State
from gradaudit.support.reach import Place


class Rebinding(State):
    def __init__(self) -> None:
        self._undo = ExitStack()

    def exchanges(self, values: list[Any]) -> Iterable[tuple[Place, Any]]:
        """What to put where, to give the weights these values."""
        raise NotImplementedError

    def call(self, run: Callable[[], Any], values: list[Any], dtype: str, under_test: str) -> Any:
        for place, substitute in self.exchanges(values):
            self._undo.callback(place.put, place.get())
            place.put(substitute)
        return run()

    def release(self) -> None:
        self._undo.close()
