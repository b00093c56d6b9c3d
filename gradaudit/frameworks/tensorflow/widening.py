"""TensorFlow code without its rounding: its graph, built again with other dtypes."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
import tensorflow as tf

from gradaudit.frameworks.interface.unrounding import CENTRES, INTEGER, SHORT_INTEGERS, Quantisers, Removal, Unrounded
from gradaudit.frameworks.tensorflow.private import op_callbacks
from gradaudit.model import dtypes

_FAKE_QUANT = ("FakeQuantWithMinMaxArgs", "FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
_OPAQUE = ("Random", "TruncatedNormal", "Bitcast", "PyFunc")  # in a name: the op is another one in another dtype


class TensorFlowUnrounded(Unrounded):
    _copy: "Widened | None" = None

    def __call__(self, *tensors: Any) -> list[Any]:
        self._copy = self._copy or self._built(tensors)
        return [None if array is None else tf.constant(array) for array in self._copy([x.numpy() for x in tensors])]

    @staticmethod
    def cast(tensor: Any, dtype: str) -> Any:
        return tf.cast(tensor, dtype)

    def look(self, tensors: Sequence[Any]) -> None:
        """Tracing costs as much as a small check, so an eager call first shows whether there is anything to see."""
        may_round = False

        def note(kind: str, inputs: Any, attributes: Any, outputs: Any, *_: Any, **__: Any) -> None:
            nonlocal may_round
            is_narrow = any(y.dtype.name in self.removal.formats - {self.removal.precision} for y in outputs)
            may_round |= is_narrow or _rounds_to_integers(kind, inputs, outputs)

        with ExitStack() as undo:
            _inline_functions(undo)
            op_callbacks.add_op_callback(note)
            undo.callback(op_callbacks.remove_op_callback, note)
            self.function(*tensors)
        if may_round:
            self._copy = self._built(tensors)

    def _built(self, tensors: Sequence[Any]) -> "Widened":
        with ExitStack() as undo:
            _inline_functions(undo)
            specs = [tf.TensorSpec(tensor.shape, tensor.dtype) for tensor in tensors]
            traced = tf.function(lambda *given: self.function(*given), autograph=False).get_concrete_function(*specs)
        graph, constants = traced.graph, {}
        for outer, inner in graph.captures:
            if inner.dtype != tf.resource:
                constants[inner] = outer.numpy()
                continue
            for op in inner.consumers():
                if op.type != "ReadVariableOp":
                    raise NotImplementedError(f"it has a variable for {op.type}")
                constants[op.outputs[0]] = tf.raw_ops.ReadVariableOp(resource=outer, dtype=op.outputs[0].dtype).numpy()
        made = iter(graph.outputs)
        outputs = [None if each is None else next(made) for each in traced.structured_outputs]
        return Widened(graph, graph.inputs[: len(tensors)], outputs, constants, self.removal, is_strict=False)


def _rounds_to_integers(kind: str, inputs: Any, outputs: Any) -> bool:
    is_rounding = kind.lower() in CENTRES or kind in _FAKE_QUANT
    return (is_rounding or (kind == "Cast" and outputs[0].dtype.name in SHORT_INTEGERS)) and inputs[0].dtype.is_floating


def _in_order(graph: Any) -> list[Any]:
    """As they were made, but each after its inputs: a loop that is differentiated gets inputs younger than itself."""
    ordered: dict[Any, None] = {}

    def add(op: Any) -> None:
        if op not in ordered:
            for x in op.inputs if op.type != "Merge" else ():
                add(x.op)
            ordered[op] = None

    for op in graph.get_operations():
        add(op)
    return list(ordered)


def _inline_functions(undo: ExitStack) -> None:
    undo.callback(tf.config.run_functions_eagerly, tf.config.functions_run_eagerly())
    tf.config.run_functions_eagerly(True)


class Widened:
    """A copy of the part of a graph between some tensors, as a function of arrays.

    It has a session of its own, since one op without a kernel would spoil the caller's. An op that refuses the wider
    dtype keeps its own, unless `is_strict`.
    """

    def __init__(
        self,
        source: Any,
        inputs: list[Any],
        outputs: list[Any],
        constants: Mapping[Any, Any],
        removal: Removal,
        is_strict: bool,
    ) -> None:
        self._removal, self._is_strict = removal, is_strict
        self._quantisers = Quantisers(removal, lambda array, x: tf.constant(array, x.dtype))
        wanted = [y for y in outputs if y is not None]
        with tf.Graph().as_default() as self._graph:
            tf.import_graph_def(
                tf.compat.v1.GraphDef(library=self._library(source), versions=source.graph_def_versions)
            )
            self._inputs = [tf.compat.v1.placeholder(self._wide(x.dtype), x.shape) for x in inputs]
            made = {x.name: copy for x, copy in zip(inputs, self._inputs, strict=True)}
            made |= {x.name: self._widened(tf.constant(value, x.dtype.base_dtype)) for x, value in constants.items()}
            self._copy_ops(source, wanted, made)
        self._outputs, self._session = [None if y is None else made[y.name] for y in outputs], None

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[Any]:
        config = tf.compat.v1.ConfigProto(allow_soft_placement=True)
        self._session = session = self._session or tf.compat.v1.Session(graph=self._graph, config=config)
        wanted = [y for y in self._outputs if y is not None]
        found = iter(session.run(wanted, dict(zip(self._inputs, arrays, strict=True))))
        return [None if y is None else next(found) for y in self._outputs]

    def _copy_ops(self, source: Any, outputs: list[Any], made: dict[str, Any]) -> None:
        needed, waiting = set(), list(outputs)
        while waiting:
            if (tensor := waiting.pop()).name not in made and tensor.op not in needed:
                needed.add(tensor.op)
                waiting += tensor.op.inputs
        copies, loops = dict[Any, Any](), []
        for op in _in_order(source):
            # Also where it is not needed, so that it has one number in the forward and the backward pass.
            is_taken = _rounds_to_integers(op.type, op.inputs, op.outputs) and self._quantisers.takes_integer()
            if op not in needed:
                continue
            # A loop's Merge comes before the op that leads back to it.
            inputs = [made[(x if x.name in made else op.inputs[0]).name] for x in op.inputs]
            loops += [(op, at, x.name) for at, x in enumerate(op.inputs) if x.name not in made]
            with self._graph.control_dependencies([copies[other] for other in op.control_inputs if other in copies]):
                if is_taken or (op.type == "Cast" and inputs[0].dtype.is_floating):
                    results = [self._unrounded(op, *inputs) if is_taken else self._cast(op, *inputs)]
                else:
                    results = self._copied(op, inputs)
            copies[op] = results[0].op
            for y, copy in zip(op.outputs, results, strict=True):
                copy.set_shape(y.shape)
                made.setdefault(y.name, copy)
        for op, at, name in loops:
            copies[op]._update_input(at, made[name])

    def _copied(self, op: Any, inputs: list[Any]) -> list[Any]:
        def created(given: list[Any], attributes: Any) -> list[Any]:
            attributes = {key: value for key, value in attributes.items() if not key.startswith("_")}
            with self._graph.device(op.device):
                return list(self._graph.create_op(op.type, given, attrs=attributes).outputs)

        if not any(word in op.type for word in _OPAQUE):
            node = type(op.node_def).FromString(op.node_def.SerializeToString())
            with suppress(*() if self._is_strict else (TypeError, ValueError)):
                return created(inputs, self._retyped(node).attr)
        own = [
            tf.cast(copy, x.dtype) if copy.dtype != x.dtype else copy for copy, x in zip(inputs, op.inputs, strict=True)
        ]
        return list(map(self._widened, created(own, op.node_def.attr)))

    def _unrounded(self, op: Any, x: Any, *ends: Any) -> Any:
        """What a rounding to integers comes to."""
        if op.type not in _FAKE_QUANT:
            return x + CENTRES.get(op.type.lower(), 0) + self._quantisers.error(x, INTEGER)
        low, high = ends or (tf.constant(op.get_attr(end), x.dtype) for end in ("min", "max"))
        first, last = int(op.get_attr("narrow_range")), 2 ** op.get_attr("num_bits") - 1
        zero = tf.clip_by_value(first - low / (scale := (high - low) / (last - first)), first, last)
        zero += self._quantisers.error(zero, INTEGER) - self._removal.offset  # the op rounds it, which moves the range
        return self._quantisers.fake_quantised(x, scale, zero, first, last, tf.clip_by_value)

    def _cast(self, op: Any, x: Any) -> Any:
        kind = op.outputs[0].dtype
        if kind.name in SHORT_INTEGERS and op.inputs[0].dtype.is_integer:  # levels, which have stayed floats
            return tf.identity(x)
        x = tf.identity(tf.cast(x, self._wide(kind)))
        return x if x.dtype == kind else x + self._quantisers.error(x, kind.name)

    def _library(self, source: Any) -> Any:
        """The bodies of loops and branches."""
        library = source.as_graph_def().library
        for function in library.function:
            for argument in (*function.signature.input_arg, *function.signature.output_arg):
                argument.type = self._code(argument.type)
            for node in function.node_def:
                self._retyped(node)
        return library

    def _retyped(self, node: Any) -> Any:
        node.ClearField("experimental_type")
        for attribute in node.attr.values():
            if attribute.HasField("type"):
                attribute.type = self._code(attribute.type)
            elif attribute.list.type:
                attribute.list.type[:] = map(self._code, list(attribute.list.type))
            elif attribute.HasField("tensor") and self._code(attribute.tensor.dtype) != attribute.tensor.dtype:
                kind = tf.as_dtype(self._code(attribute.tensor.dtype)).as_numpy_dtype
                attribute.tensor.CopyFrom(tf.make_tensor_proto(tf.make_ndarray(attribute.tensor).astype(kind)))
        return node

    def _widened(self, tensor: Any) -> Any:
        return tensor if (wide := self._wide(tensor.dtype)) == tensor.dtype else tf.cast(tensor, wide)

    def _wide(self, kind: Any) -> Any:
        return (
            tf.as_dtype(self._removal.widened(kind.base_dtype.name))
            if dtypes.is_inexact(kind.base_dtype.name)
            else kind
        )

    def _code(self, code: int) -> int:
        return code and self._wide(tf.as_dtype(code)).as_datatype_enum
