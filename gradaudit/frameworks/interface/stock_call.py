"""A call of a framework's own gradient checker, as the checks can take it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gradaudit.model.options import Options


class StockCall(NamedTuple):
    backend: str
    fn: Callable[..., Any]
    inputs: Sequence[Any]
    options: Options = Options()
    atol: float | None = None
    rtol: float | None = None
    is_wanted: Callable[[Any], bool] = lambda leaf: True  # of a leaf of the inputs


class LeftToStock(Exception):
    """The checks cannot decide this call."""

    def __init__(self, why: str, op: str = "") -> None:
        super().__init__(f"{op} is " * bool(op) + f"left to the stock checker: {why}")
