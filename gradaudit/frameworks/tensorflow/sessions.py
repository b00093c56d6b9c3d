"""Part of a graph in a session, as a numpy function with a backward pass, in its own dtypes or in wider ones."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from gradaudit.frameworks.interface.stock_call import StockCall
from gradaudit.frameworks.interface.unrounding import Removal
from gradaudit.frameworks.tensorflow.widening import Widened
from gradaudit.model import dtypes, names
from gradaudit.model.options import Options
from gradaudit.support import reach
from gradaudit.support.errors import UsageError


def in_session(f: Callable[..., Any], x: Sequence[Any]) -> StockCall | None:
    """None under eager execution."""
    if tf.executing_eagerly():
        return None
    if tf.compat.v1.get_default_session() is None:
        raise UsageError("in graph mode, the gradient is computed in the default session, and there is none")
    return call_of(f, [tf.convert_to_tensor(item) for item in x])


def call_of(f: Callable[..., Any], tensors: Sequence[Any]) -> StockCall:
    xs = [tf.compat.v1.placeholder(tensor.dtype.base_dtype, tensor.shape) for tensor in tensors]
    with tf.GradientTape() as tape:
        tape.watch(xs)
        y = tf.convert_to_tensor(f(*xs))
    upstream = tf.compat.v1.placeholder(y.dtype, y.shape)
    subgraph = Subgraph(xs, y, upstream, tape.gradient(y, xs, tf.identity(upstream)), {})
    arrays = [np.asarray(array) for array in tf.compat.v1.get_default_session().run(list(tensors))]
    return subgraph.call(arrays, getattr(f, "__name__", type(f).__name__), reach.parameter_names(f, len(xs)))


class Subgraph:
    """From `xs` to `y`, and from those and `upstream` to the gradients."""

    def __init__(self, xs: list[Any], y: Any, upstream: Any, gradients: list[Any], feeds: Mapping[Any, Any]) -> None:
        self._session, self._feeds, self._xs = tf.compat.v1.get_default_session(), feeds, xs
        pairs = zip(xs, gradients, strict=True)
        dense = [tf.zeros_like(x) if gradient is None else tf.convert_to_tensor(gradient) for x, gradient in pairs]
        self._passes = {"forward": (xs, [y]), "backward": ([*xs, upstream], dense)}
        self._widened: dict[tuple[str, str], Widened] = {}

    def call(self, arrays: list[np.ndarray], name: str, input_names: list[str]) -> StockCall:
        def forward(*inputs: np.ndarray) -> Any:
            return self._run("forward", inputs)[0]

        parameters = [inspect.Parameter(each, inspect.Parameter.POSITIONAL_ONLY) for each in input_names]
        forward.__name__, vars(forward)["__signature__"] = name, inspect.Signature(parameters)
        options = Options(backward=lambda dy, *inputs: self._run("backward", (*inputs, dy)))
        return StockCall("numpy", forward, arrays, options)

    def _run(self, which: str, arrays: Sequence[np.ndarray]) -> list[Any]:
        inputs, outputs = self._passes[which]
        if all(array.dtype == x.dtype.as_numpy_dtype for array, x in zip(arrays, self._xs, strict=False)):
            return self._session.run(outputs, {**self._feeds, **dict(zip(inputs, arrays, strict=True))})
        key = which, dtypes.real(arrays[0].dtype.name)
        if key not in self._widened:
            constants, removal = self._constants(inputs, outputs), Removal(frozenset(names.REAL_DTYPES), key[1])
            self._widened[key] = Widened(outputs[0].graph, inputs, outputs, constants, removal, is_strict=True)
        return self._widened[key](arrays)

    def _constants(self, inputs: list[Any], outputs: list[Any]) -> dict[Any, Any]:
        """What flows into the part that depends on `inputs`, with the very values that the op under test is given."""
        graph = outputs[0].graph
        fed = {graph.as_graph_element(key) for key in self._feeds} - set(inputs)
        dependent, waiting = set(), list(inputs)
        while waiting:
            ops = {op for op in waiting.pop().consumers() if op not in dependent}
            dependent |= ops
            waiting += [tensor for op in ops for tensor in op.outputs if tensor not in fed]
        found, seen, waiting = [], set(inputs), list(outputs)
        while waiting:
            if (tensor := waiting.pop()) not in seen:
                seen.add(tensor)
                has_value = graph.is_fetchable(tensor.op) and tensor.dtype.is_numpy_compatible
                if tensor in fed or (has_value and tensor.op not in dependent):
                    found.append(tensor)
                else:
                    waiting += tensor.op.inputs
        return dict(zip(found, self._session.run(found, self._feeds), strict=True))
