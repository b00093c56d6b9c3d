"""A call of either `compute_gradient` as the checks can take it."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from gradaudit.frameworks.interface.stock_call import LeftToStock, StockCall
from gradaudit.frameworks.tensorflow import sessions
from gradaudit.frameworks.tensorflow.backend import BACKEND


def call_of(f: Callable[..., Any], x: Sequence[Any]) -> StockCall:
    if not isinstance(x, list | tuple):
        raise LeftToStock("x is no list")
    if tf.executing_eagerly():
        tensors = [item if BACKEND.can.is_variable(item) else tf.convert_to_tensor(item) for item in x]
        _require_floats(tensors)
        return StockCall("tensorflow", f, tensors)
    _require_floats(tensors := [tf.convert_to_tensor(item) for item in x])
    _require_session()
    return sessions.call_of(f, tensors)


def call_of_v1(x: Any, value: np.ndarray, y: Any, feeds: Mapping[Any, Any]) -> StockCall:
    _require_session()
    x, y = (y.graph.as_graph_element(tensor) for tensor in (x, y))
    _require_floats([x, y])
    # In the caller's own graph, where a test may look for the gradient's ops afterwards.
    with y.graph.as_default():
        upstream = tf.compat.v1.placeholder(y.dtype.base_dtype, y.shape)
        (gradient,) = tf.gradients(y, x, tf.identity(upstream))
        if gradient is None:
            raise LeftToStock(f"{y.name} has no gradient in {x.name}")
        subgraph = sessions.Subgraph([x], y, upstream, [gradient], feeds)
    return subgraph.call([value.astype(x.dtype.as_numpy_dtype)], y.op.name, ["x"])


def starting_value(x: Any, shape: Any, given: np.ndarray | None) -> np.ndarray:
    """By default from numpy's global generator, as TensorFlow draws it, so that a seeded test keeps its point."""
    if given is not None:
        assert list(shape) == list(given.shape), f"x_shape = {shape}, init_data shape = {list(given.shape)}"
        return given
    real = np.random.random_sample(shape)
    drawn = real + 1j * np.random.random_sample(shape) if x.dtype.is_complex else real
    return np.asarray(drawn).astype(x.dtype.as_numpy_dtype)


def run(*given: Any) -> Any:
    """TensorFlow's own checker."""
    __tracebackhide__ = True
    return tf.compat.v2.test.compute_gradient(*given)


def run_v1(x: Any, x_shape: Any, y: Any, y_shape: Any, value: np.ndarray, delta: float | None, feeds: Any) -> Any:
    __tracebackhide__ = True
    step = {} if delta is None else {"delta": delta}
    return tf.compat.v1.test.compute_gradient(x, x_shape, y, y_shape, value, extra_feed_dict=feeds, **step)


def _require_floats(tensors: Sequence[Any]) -> None:
    for kind in (tf.as_dtype(tensor.dtype) for tensor in tensors):
        if not (kind.is_floating or kind.is_complex):
            raise LeftToStock(f"a tensor of {kind.name} has no gradient")


def _require_session() -> None:
    if tf.compat.v1.get_default_session() is None:
        raise LeftToStock("there is no default session")
