"""A copy of part of a graph, with all its floats in one precision."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from gradaudit.model import dtypes


class Retyped:
    """It has a graph and a session of its own, since one op without a kernel would spoil the caller's."""

    def __init__(self, inputs: list[Any], outputs: list[Any], precision: str, constants: Mapping[Any, Any]) -> None:
        self._precision, source, copy = precision, outputs[0].graph, tf.compat.v1.GraphDef()
        cuts = {tensor.name: f"gradaudit/cut{at}" for at, tensor in enumerate([*inputs, *constants])}
        for tensor in inputs:
            node = copy.node.add(name=cuts[tensor.name], op="Placeholder")
            node.attr["dtype"].type = tensor.dtype.base_dtype.as_datatype_enum
        for tensor, value in constants.items():
            node = copy.node.add(name=cuts[tensor.name], op="Const")
            node.attr["dtype"].type = tensor.dtype.base_dtype.as_datatype_enum
            node.attr["value"].tensor.CopyFrom(tf.make_tensor_proto(value, tensor.dtype.base_dtype))
        ops = set(_behind(outputs, cuts))
        for op in (op for op in source.get_operations() if op in ops):
            copy.node.append(op.node_def)
            copy.node[-1].input[:] = [cuts.get(tensor.name, tensor.name) for tensor in op.inputs]
            copy.node[-1].input.extend(f"^{other.name}" for other in op.control_inputs if other in ops)
        copy.library.CopyFrom(source.as_graph_def().library)
        self._retype(copy)
        with tf.Graph().as_default() as graph:
            tf.import_graph_def(copy, name="")
        self._inputs = [f"{cuts[tensor.name]}:0" for tensor in inputs]
        self._outputs = [f"{cuts[y.name]}:0" if y.name in cuts else y.name for y in outputs]
        self._session = tf.compat.v1.Session(graph=graph, config=tf.compat.v1.ConfigProto(allow_soft_placement=True))

    def __call__(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._session.run(self._outputs, dict(zip(self._inputs, arrays, strict=True)))

    def _retype(self, graph: Any) -> None:
        functions = graph.library.function
        for argument in (each for f in functions for each in (*f.signature.input_arg, *f.signature.output_arg)):
            argument.type = self._kind(argument.type)
        for node in (*graph.node, *(node for function in functions for node in function.node_def)):
            node.ClearField("experimental_type")
            node.attr.pop("_class", None)  # it names a node that may not be in the copy
            for attribute in node.attr.values():
                if attribute.HasField("type"):
                    attribute.type = self._kind(attribute.type)
                elif attribute.list.type:
                    attribute.list.type[:] = map(self._kind, list(attribute.list.type))
                elif attribute.HasField("tensor") and self._kind(attribute.tensor.dtype) != attribute.tensor.dtype:
                    kind = tf.as_dtype(self._kind(attribute.tensor.dtype)).as_numpy_dtype
                    attribute.tensor.CopyFrom(tf.make_tensor_proto(tf.make_ndarray(attribute.tensor).astype(kind)))

    def _kind(self, code: int) -> int:
        if not (code and dtypes.is_inexact(name := tf.as_dtype(code).name)):
            return code
        return tf.as_dtype(dtypes.like(self._precision, name)).as_datatype_enum


def _behind(outputs: Sequence[Any], cuts: Mapping[str, str]) -> Iterator[Any]:
    seen, waiting = set(), [y.op for y in outputs if y.name not in cuts]
    while waiting:
        if (op := waiting.pop()) not in seen:
            seen.add(op)
            yield op
            waiting += [tensor.op for tensor in op.inputs if tensor.name not in cuts]
