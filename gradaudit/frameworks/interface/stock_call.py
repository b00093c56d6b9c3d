"""A call of a framework's own gradient checker, as the checks can take it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gradaudit.model.options import Options


class StockCall(NamedTuple):
    backend: str
    fn: Callable[..., Any]
    inputs: Sequence[Any]
    is_wanted: Callable[[Any], bool]  # of a leaf of the inputs
    options: Options
    atol: float | None
    rtol: float | None


class LeftToStock(Exception):
    """The checks cannot take this call. The message says why."""
