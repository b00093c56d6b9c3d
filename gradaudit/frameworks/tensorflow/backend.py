"""TensorFlow's tensors and autodiff."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gradaudit.frameworks.interface.backend import Backend, any_of
from gradaudit.frameworks.interface.capabilities import Capabilities, Native, Watched
from gradaudit.frameworks.interface.training import Pull, Training
from gradaudit.frameworks.tensorflow.context import TensorFlowContext
from gradaudit.frameworks.tensorflow.private import EagerTensor, eager_context, tape_gradient
from gradaudit.frameworks.tensorflow.sessions import in_session
from gradaudit.frameworks.tensorflow.state import TensorFlowState
from gradaudit.frameworks.tensorflow.widening import TensorFlowUnrounded
from gradaudit.model import names

# The exception's type alone cannot tell a missing kernel from a broken one.
_LACKS = any_of(
    r"not in (the )?list of allowed values",
    r"Could not find device for node",
    r"No OpKernel was registered",
    r"No registered '\w+' OpKernel",
    r"Could not satisfy (explicit )?device specification",
    r"requires tf\.\w+ or tf\.\w+",
    r"gradient registry has no entry for",
    r"No gradient defined for operation",
    r"Gradient explicitly disabled",
    r"Detected unsupported operations",
    r"must be a compile-time constant",
    r"(?i:unsupported|unhandled|unimplemented) (primitive |element |data ?)?d?type",
    r"(?i:not (yet |currently )?(implemented|supported)|(currently )?only supports?\b|do(es)? not (yet )?support)",
)
_FIXED_DTYPE = any_of(r"was expected to be an? \w+ tensor but is", r"that does not match expected type")


def _is_variable(item: Any) -> bool:
    return isinstance(item, tf.Variable | keras.Variable)


def _dense(item: Any) -> Any:
    if isinstance(item, tf.Tensor):
        return item
    if isinstance(item, tf.SparseTensor):
        return item.values
    return item.flat_values if isinstance(item, tf.RaggedTensor) else tf.convert_to_tensor(item)


def _sparse(item: Any) -> tuple[Any, Callable[[Any], Any]] | None:
    return (item.values, item.with_values) if isinstance(item, tf.SparseTensor) else None


def _all_dense(values: Sequence[Any]) -> list[Any]:
    return [None if value is None else _dense(value) for value in values]


def _traceable(target: Callable[..., Any], execution: str) -> Callable[..., Any]:
    """As under the user's own tf.function, Python control flow on tensors becomes graph ops."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if tf.executing_eagerly():
            return target(*args, **kwargs)
        try:
            return target(*args, **kwargs)
        except tf.errors.OperatorNotAllowedInGraphError:
            # Converting costs a tenth of a second, so it waits until it is needed.
            return tf.autograph.to_graph(target)(*args, **kwargs)

    return call


def _watch(function: Native, tensors: list[Any]) -> Watched:
    with tf.GradientTape() as tape:
        function(*tensors)
    return Watched(tape.watched_variables())


def _each_unit(body: Native, shape: tuple[int, ...], dtype: str) -> list[np.ndarray]:
    size = int(np.prod(shape))

    def row(index: Any) -> list[Any]:
        unit = tf.scatter_nd([[index]], tf.ones([1], dtype), [size])
        return [tf.reshape(result, [-1]) for result in body(tf.reshape(unit, shape))]

    # A loop and not a batch, because vectorising can swap the kernel for another.
    traced = tf.function(row, autograph=False).get_concrete_function(tf.TensorSpec([], tf.int32))
    kinds = [result.dtype for result in traced.structured_outputs]
    loop = tf.function(lambda: tf.map_fn(traced, tf.range(size), fn_output_signature=kinds), autograph=False)
    # Called as it is, it would make TensorFlow warn of retracing after a few Jacobians.
    return [BACKEND.array(matrix) for matrix in loop.get_concrete_function()()]


class TensorFlow(Backend):
    name = "tensorflow"
    lacks = _LACKS
    context = TensorFlowContext(name)
    can = Capabilities(
        dense=_dense,
        sparse=_sparse,
        is_variable=_is_variable,
        state=TensorFlowState,
        watch=_watch,
        traceable=_traceable,
        each_unit=_each_unit,
        in_session=in_session,
        unrounded=TensorFlowUnrounded,
    )
    training = Training(checkpoints={"tf.recompute_grad": tf.recompute_grad}, slices=tf.IndexedSlices)

    def from_numpy(self, array: np.ndarray) -> Any:
        place = eager_context().device_name
        # A third of the cost of tf.constant, which a small Jacobian pays hundreds of times. It cannot change devices.
        return EagerTensor(array, place) if place.endswith("CPU:0") else tf.constant(array)

    def array(self, tensor: Any) -> np.ndarray:
        # A view, where .numpy() would copy.
        return tensor._numpy() if hasattr(tensor, "_numpy") else np.asarray(tensor.numpy())

    def is_tensor(self, item: Any) -> bool:
        return isinstance(item, tf.Tensor) or _is_variable(item)

    def dtype(self, tensor: Any) -> str:
        return tensor.dtype.name

    def differentiates(self, dtype: str) -> bool:
        return dtype in names.DTYPES  # a tape stops at float8

    def vjp(self, function: Native, primals: Sequence[Any]) -> Pull:
        with tf.GradientTape(persistent=True, watch_accessed_variables=False) as tape:
            tape.watch(list(primals))
            outputs = function(*primals)
        # What tape.gradient calls, without the checks for nested arguments, which cost more than a small kernel.
        gradient = functools.partial(tape_gradient, tape._tape, outputs, list(primals))
        return lambda cotangents: _all_dense(gradient(list(cotangents), sources_raw=list(primals)))

    def jvp(self, function: Native, primals: Sequence[Any], tangents: Sequence[Any], nested: bool) -> list[Any]:
        with tf.autodiff.ForwardAccumulator(list(primals), list(tangents)) as accumulator:
            outputs = function(*primals)
        return _all_dense(accumulator.jvp(outputs))

    def compile(self, function: Native, execution: str) -> Native:
        traced = None

        def call(*tensors: Any) -> list[Any]:
            nonlocal traced
            if traced is None:
                shapes = [[None] * t.shape.rank if execution == "dynamic" else t.shape for t in tensors]
                specs = [tf.TensorSpec(shape, t.dtype) for shape, t in zip(shapes, tensors, strict=True)]
                wrapped = tf.function(function, jit_compile=execution == "jit", autograph=False)
                traced = wrapped.get_concrete_function(*specs)
            return traced(*tensors)

        return call

    def is_unsupported(self, error: Exception, backward: bool = False) -> bool:
        # Forward, this is an op with one fixed dtype. Backward, it is code that mixed up its dtypes.
        wrong_dtype = not backward and bool(_FIXED_DTYPE.search(str(error)))
        return wrong_dtype or isinstance(error, tf.errors.UnimplementedError) or super().is_unsupported(error)


BACKEND = TensorFlow()
