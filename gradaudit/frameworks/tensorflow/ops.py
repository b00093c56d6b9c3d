"""Running again an op of a script's own code."""

import inspect
from typing import Any

import tensorflow as tf

from gradaudit.frameworks.tensorflow.private import op_def_registry
from gradaudit.model import dtypes


class Again:
    def __init__(self, kind: str, attrs: Any, is_recorded: bool) -> None:
        self._kind, self._is_recorded = kind, is_recorded
        self._attrs = dict(zip(attrs[::2], attrs[1::2], strict=True)) if attrs else {}

    def __call__(self, inputs: list[Any], precision: str | None, is_open: bool) -> list[Any]:
        """A variable's tensor is in the place of its handle."""
        inputs = [tf.cast(x, _widened(x.dtype, precision)) if tf.is_tensor(x) else x for x in inputs]
        if self._kind == "ReadVariableOp" or (is_open and self._kind == "StopGradient"):
            made = [tf.identity(inputs[0])]
        elif self._kind == "ResourceGather":
            made = [tf.gather(*inputs, batch_dims=self._attrs.get("batch_dims") or 0)]
        else:
            made = [y for y in tf.nest.flatten(self._run(inputs, precision)) if dtypes.is_inexact(y.dtype.name)]
        return made if self._is_recorded or is_open else list(map(tf.stop_gradient, made))

    def _run(self, inputs: list[Any], precision: str | None) -> Any:
        op, definition = getattr(tf.raw_ops, self._kind), op_def_registry.get(self._kind)
        types = {attr.name for attr in definition.attr if attr.type == "type"}
        attrs = {
            name: _widened(tf.as_dtype(value), precision) if name in types else value
            for name, value in self._attrs.items()
            if value is not None
        }
        # The Python function has the inputs first, and may have changed a name that is a keyword.
        names, rest, given = list(inspect.signature(op).parameters), iter(inputs), {}
        for name, argument in zip(names, definition.input_arg, strict=False):
            count = attrs.get(argument.number_attr, len(attrs.get(argument.type_list_attr, ())))
            is_list = argument.number_attr or argument.type_list_attr
            given[name] = [next(rest) for _ in range(count)] if is_list else next(rest)
        return op(**given, **{name: value for name, value in attrs.items() if name in names})


def _widened(dtype: Any, precision: str | None) -> Any:
    is_float = dtypes.is_inexact(dtype.name) and not dtypes.is_float8(dtype.name)
    return tf.as_dtype(dtypes.like(precision, dtype.name)) if precision and is_float else dtype
