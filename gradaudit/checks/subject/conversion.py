"""The caller's own arrays, tensors and numbers as the arguments of a call."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from gradaudit.frameworks.interface.backend import Backend
from gradaudit.model import dtypes
from gradaudit.model.arguments import Args, Tensor
from gradaudit.support import reach, trees
from gradaudit.support.arrays import typed


def as_one_tensor(backend: Backend, item: Any) -> Any:
    """An entry of `x` as `tf.convert_to_tensor` reads it: nested lists are one tensor, and Python floats float32.

    What it would refuse, such as a dict or arrays of several shapes, stays as it is.
    """
    named, rebuild = trees.flatten(item)
    # To PyTorch and JAX, a list of their own tensors is several arguments, as for `cat`.
    packs = backend.name == "tensorflow"
    leaves = [backend.array(leaf) if packs and backend.is_tensor(leaf) else leaf for _, leaf in named]
    kinds = [leaf.dtype for leaf in leaves if isinstance(leaf, np.ndarray | np.generic)]
    is_numeric = all(isinstance(leaf, np.ndarray | np.generic | int | float | complex) for leaf in leaves)
    if isinstance(item, list | tuple) and kinds and is_numeric:
        with suppress(TypeError, ValueError):
            return np.array(rebuild(leaves), np.result_type(*kinds))
    return _from_python(item, "float32")


def _from_python(item: Any, dtype: str) -> Any:
    """A Python number or list of them as an array, unless all are integers. Anything else stays as it is."""
    kinds = {type(leaf) for _, leaf in trees.flatten(item)[0]}
    if isinstance(item, dict) or not kinds <= {int, float, complex} or kinds <= {int}:
        return item
    return np.asarray(item, complex if complex in kinds else dtype)


def arguments(
    backend: Backend, fn: Callable[..., Any], inputs: Sequence[Any], dtype: str | None, as_placed: bool
) -> Args:
    """The inputs, with a `Tensor` in the place of each array. With `as_placed`, those for the host stay there."""
    if not any(hasattr(leaf, "shape") for _, leaf in backend.flatten(inputs)[0]):
        # Beside a tensor, a Python float is an option such as a rate. With no tensor at all, it is the input.
        inputs = [_from_python(item, "float64") for item in inputs]
    flattened = [backend.flatten(item) for item in inputs]
    given = {id(leaf): leaf for leaves, _ in flattened for _, leaf in leaves}
    sparse = {key: parts for key, leaf in given.items() if (parts := backend.can.sparse(leaf))}
    arrays = {
        key: backend.numbers(leaf) if backend.is_tensor(leaf) else np.asarray(leaf)
        for key, leaf in (given | {key: values for key, (values, _) in sparse.items()}).items()
        if backend.is_tensor(leaf) or isinstance(leaf, np.ndarray | np.generic)
    }
    # Real inputs become complex only if the function was given no complex input of its own.
    promote = not any(map(np.iscomplexobj, arrays.values()))
    asked = {key for key, leaf in given.items() if backend.is_tensor(leaf) and backend.can.wants_gradient(leaf)}

    def convert(name: str, leaf: Any) -> Any:
        if id(leaf) not in arrays or (as_placed and backend.is_tensor(leaf) and backend.context.stays_on_host(leaf)):
            return leaf
        values = typed(arrays[id(leaf)])
        kind = dtype if not dtype or promote else dtypes.like(dtype, values.dtype.name)
        is_data = bool(asked) and backend.is_tensor(leaf)
        optional = id(leaf) not in asked and (is_data or dtypes.is_float8(values.dtype.name))
        if id(leaf) in sparse:
            stored = Tensor.of(f"{name}.values", values, kind, optional=optional)
            return replace(stored, remake=sparse[id(leaf)][1])
        origin = leaf if backend.can.is_variable(leaf) else None
        strides = backend.training.strides(leaf) if backend.is_tensor(leaf) else None
        tensor = Tensor.of(name, values, kind, origin=origin, optional=optional, strides=strides)
        return replace(tensor, remake=backend.can.sharded(leaf))

    return Args(
        *(
            rebuild([convert(name + path, leaf) for path, leaf in leaves])
            for name, (leaves, rebuild) in zip(reach.parameter_names(fn, len(inputs)), flattened, strict=True)
        )
    )
