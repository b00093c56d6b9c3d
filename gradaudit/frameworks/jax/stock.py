"""A call of `check_grads` as the checks can take it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.test_util
import numpy as np

from gradaudit.frameworks.interface.stock_call import StockCall
from gradaudit.model.options import Options


def call_of(f: Callable[..., Any], args: tuple[Any, ...], atol: float | None, rtol: float | None) -> StockCall:
    """As JAX takes them: numbers are inputs too, and float64 is float32 unless it is switched on."""
    inputs = jax.tree.map(lambda leaf: jax.numpy.asarray(leaf) if _is_float(leaf) else leaf, args)
    return StockCall("jax", f, inputs, lambda leaf: True, Options(), atol, rtol)


def run(*given: Any) -> None:
    """JAX's own checker."""
    __tracebackhide__ = True
    jax.test_util.check_grads(*given)


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, float | complex | np.ndarray | np.generic) and np.asarray(leaf).dtype.kind in "fc"
