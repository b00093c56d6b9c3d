"""A call of `check_grads` as the checks can take it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.test_util
import numpy as np

from gradaudit.frameworks.interface.stock_call import StockCall


def call_of(f: Callable[..., Any], args: tuple[Any, ...], atol: float | None, rtol: float | None) -> StockCall:
    """As JAX takes them: numbers are inputs too, and float64 is float32 unless it is switched on."""
    inputs = jax.tree.map(lambda leaf: jax.numpy.asarray(leaf) if _is_float(leaf) else leaf, args)
    return StockCall("jax", f, inputs, atol=atol, rtol=rtol)


def run(*given: Any) -> None:
    """JAX's own checker."""
    __tracebackhide__ = True
    jax.test_util.check_grads(*given)


def leading_words(*given: Any) -> str | None:
    """Of its complaint, if it has one: the tolerances, and the derivative that missed them."""
    try:
        run(*given)
    except Exception as error:
        return "\n".join(str(error).split("\n")[:3]) if isinstance(error, AssertionError) else None
    return None


def is_in_half_precision(call: StockCall) -> bool:
    """In which JAX's own differences are noise."""
    kinds = [leaf.dtype for leaf in jax.tree.leaves(call.inputs) if isinstance(leaf, jax.Array)]
    return any(jax.numpy.issubdtype(kind, jax.numpy.floating) and kind.itemsize <= 2 for kind in kinds)


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, float | complex | np.ndarray | np.generic) and np.asarray(leaf).dtype.kind in "fc"
