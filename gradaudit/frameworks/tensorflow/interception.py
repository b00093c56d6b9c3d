"""Seeing the calls of Keras layers and custom gradients, and making them again."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from gradaudit.frameworks.keras.private import global_attribute
from gradaudit.frameworks.keras.state import retype, swap
from gradaudit.frameworks.recording import call_sites
from gradaudit.frameworks.recording.recorder import Listener
from gradaudit.frameworks.recording.units import Callee
from gradaudit.frameworks.tensorflow.private import ResourceVariable, apply_custom_gradient, custom_gradient, pywrap_tfe
from gradaudit.support.patching import patch

_CALL = keras.Layer.__call__


def intercept(undo: ExitStack, listener: Listener) -> None:
    """Tracing and checkpointing are switched off, since they hide or repeat the calls."""

    def call(original: Any, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_symbolic = any(isinstance(leaf, keras.KerasTensor) for leaf in keras.tree.flatten([args, kwargs]))
        if is_symbolic or not tf.executing_eagerly():
            return _CALL(layer, *args, **kwargs)
        return listener(_layer(layer), args, kwargs)

    def apply(original: Any, function: Any, args: Any, kwargs: Any) -> Any:
        if function.__qualname__.startswith("recompute_grad.") and call_sites.is_stock(function):
            return _checkpointed(function)(*args, **kwargs)
        if call_sites.is_stock(function):
            return apply_custom_gradient(function, args, kwargs)
        return listener(_gradient(function), args, kwargs)

    patch(undo, keras.Layer, "__call__", call)
    patch(undo, custom_gradient, "_eager_mode_decorator", apply)
    patch(undo, pywrap_tfe, "TFE_Py_FastPathExecute", _read_in_python)
    undo.callback(tf.config.run_functions_eagerly, tf.config.functions_run_eagerly())
    tf.config.run_functions_eagerly(True)
    warnings.filterwarnings("ignore", "Even though the `tf.config")  # tf.data's, of an option that the user never set


def stored(item: Any) -> Any:
    """TensorFlow's own variable behind one of Keras."""
    return item._value if isinstance(item, keras.Variable) else item


@contextmanager
def replaying(
    layers: Sequence[Any], substitutes: list[tuple[Any, Any]], precision: str | None, listener: Listener
) -> Iterator[None]:
    """Inside the scope nothing is written back, so moving averages stay put and dropout repeats its mask."""
    with ExitStack() as undo:
        scope = keras.StatelessScope()
        for variable, tensor in substitutes:
            if isinstance(variable, keras.Variable):
                scope.state_mapping[id(variable)] = tensor
                swap(variable, "_dtype", tensor.dtype.name, undo)
            _substitute(stored(variable), tensor, undo)
        for layer in {id(layer): layer for layer in layers}.values() if precision else ():
            retype(layer, keras.DTypePolicy(precision), layer.compute_dtype, undo)
        undo.enter_context(scope)
        for name in ("assign", "assign_add", "assign_sub"):
            patch(undo, ResourceVariable, name, lambda original, variable, *args, **kwargs: variable)
        intercept(undo, listener)
        yield


def _substitute(variable: Any, tensor: Any, undo: ExitStack) -> None:
    exchanged = {
        "_dtype": tensor.dtype,
        "_read_variable_op": lambda no_copy=False: tensor,
        "sparse_read": partial(tf.gather, tensor),
        "gather_nd": partial(tf.gather_nd, tensor),
    }
    for name, replacement in exchanged.items():
        swap(variable, name, replacement, undo)


def _read_in_python(original: Any, *args: Any) -> Any:
    """An op that is handed a variable reads it in C++, where nothing sees that or can stand in."""
    return original(*map(_read, args))


def _read(item: Any) -> Any:
    if type(item) in (list, tuple):
        return type(item)(map(_read, item))
    return item.value() if isinstance(item, ResourceVariable) else item


def _layer(layer: Any) -> Callee:
    # A layer that is not told whether it is training takes its caller's word.
    context = global_attribute("current_call_ctx")
    training = context and context.get_value("training")
    inherited = {} if training is None else {"training": training}

    def run(*args: Any, **kwargs: Any) -> Any:
        return _CALL(layer, *args, **(inherited | kwargs))

    given = [vars(layer).get(name) for name in ("function", "activation")]  # as to Lambda or Dense
    code = next((each for each in [layer.call, *given] if not call_sites.is_stock(each)), layer.call)
    return Callee(
        "layer", layer, run, type(layer).__name__, call_sites.of_function(code), is_stock=call_sites.is_stock(code)
    )


def _gradient(function: Any) -> Callee:
    def run(*args: Any, **kwargs: Any) -> Any:
        return apply_custom_gradient(function, args, kwargs)

    return Callee(
        "gradient",
        function,
        run,
        function.__name__,
        call_sites.of_function(function),
        spec=call_sites.spec_of(function),
    )


def _checkpointed(inner: Any) -> Any:
    return inner.__closure__[inner.__code__.co_freevars.index("f")].cell_contents
