"""Conditionals, loops and tensor arrays. Inside tf.function they become ops with gradients of their own."""

import operator
from collections.abc import Callable
from typing import Any

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue.lazy import tf
from gradaudit.ops.catalogue.tensorflow.shorthand import named
from gradaudit.ops.definition import Op
from gradaudit.ops.draw import Draw


def _traced(name: str, function: Callable[[Any, Any], Any]) -> list[Op]:
    def sampler(draw: Draw) -> Args:
        # A new one for each case: what a traced function does in forward mode depends on how it was used before.
        traced = tf.function(lambda x, count: function(x, count), autograph=False)
        return Args(traced, draw.tensor("x", (3, draw.int("n", 1, 2))), draw.integers("count", (), 0, 2))

    return named(name, operator.call, sampler, ("float32", "float64"))


def _while(x: Any, count: Any) -> Any:
    return tf.while_loop(lambda i, _: i <= count, lambda i, y: (i + 1, tf.sin(y) * x), (0, x), maximum_iterations=3)[1]


def _tensor_array(x: Any, count: Any) -> Any:
    array = tf.TensorArray(x.dtype, 3).unstack(x)
    array = array.write(count, array.read(0) * array.read(1))
    return array.gather([2, 0]), array.concat()


def _with_state(x: Any) -> Any:
    """An assertion in a branch or a body makes TensorFlow choose the stateful kernel."""
    tf.Assert(tf.size(x) > 0, [0])
    return tf.sin(x) * x


def _stateful_while(x: Any, count: Any) -> Any:
    return tf.while_loop(lambda i, _: i <= count, lambda i, y: (i + 1, _with_state(y)), (0, x), maximum_iterations=3)[1]


def _scattered(x: Any, count: Any) -> Any:
    items = tf.raw_ops.TensorListScatterV2(tensor=x, indices=[2, 0, 1], element_shape=-1, num_elements=3)
    items = tf.raw_ops.TensorListResize(input_handle=items, size=count + 1)
    return tf.raw_ops.TensorListStack(input_handle=items, element_shape=tf.shape(x[0]), element_dtype=x.dtype)


def _scattered_v1(x: Any, count: Any) -> Any:
    items = tf.raw_ops.TensorListScatter(tensor=x, indices=[2, 0, 1], element_shape=tf.shape(x[0]))
    return tf.raw_ops.TensorListConcat(input_handle=items, element_dtype=x.dtype, element_shape=x.shape[1:]).tensor


OPS = [
    *_traced("stateful_cond", lambda x, count: tf.cond(count > 0, lambda: _with_state(x), lambda: x * x)),
    *_traced("stateful_case", lambda x, count: tf.switch_case(count, [lambda: _with_state(x), lambda: tf.exp(x)])),
    *_traced("stateful_while", _stateful_while),
    *_traced("tensor_list", _scattered),
    *_traced("tensor_list_v1", _scattered_v1),
    *_traced("accumulate_n_kernel", lambda x, count: tf.raw_ops.AccumulateNV2(inputs=[x, x * x], shape=x.shape)),
    *_traced("py_function", lambda x, count: tf.ensure_shape(tf.py_function(tf.sin, [x], x.dtype), x.shape)),
    *_traced("cond", lambda x, count: tf.cond(count > 0, lambda: tf.sin(x), lambda: x * x)),
    *_traced("switch_case", lambda x, count: tf.switch_case(count, [lambda: x * x, lambda: tf.exp(x), lambda: -x])),
    *_traced("while_loop", _while),
    *_traced("scan", lambda x, count: tf.scan(lambda total, row: tf.tanh(total) + row, x)),
    *_traced("tensor_array", _tensor_array),
]
