"""Keras layers as pure functions of their weights."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import keras

from gradaudit.frameworks.interface.capabilities import State, WarmUp, Weight
from gradaudit.model import dtypes, names
from gradaudit.support import reach
from gradaudit.support.errors import UsageError
from gradaudit.support.reach import Found

# Makes a call as the framework would make it in the dtype under test.
InDtype = Callable[[Callable[[], Any], str], Any]


class KerasState(State):
    def __init__(
        self, framework: str, start: list[Found], warm_up: WarmUp, in_dtype: InDtype = lambda run, dtype: run()
    ) -> None:
        self.reached = reach.distinct(reach.walk(start))
        roots = [item for item in self.reached if isinstance(item, keras.Layer)]
        if roots and keras.backend.backend() != framework:
            raise UsageError(
                f"Keras runs on {keras.backend.backend()} in this process, and the check on {framework}; "
                "set KERAS_BACKEND before Keras is imported"
            )
        if is_unbuilt := not all(layer.built for layer in roots):
            # An unbuilt layer has no weights yet, and the audit would pass without looking at any.
            with keras.StatelessScope():
                warm_up()
        self.layers = list({id(layer): layer for root in roots for layer in root._flatten_layers()}.values())
        for layer in self.layers if is_unbuilt and framework == "torch" else ():
            layer._track_variables()  # in the scope, it told PyTorch of placeholders for its weights
        self.weights = self._weights(roots)
        self.variables = [weight.variable for weight in self.weights]  # those that a scope gives other values
        computing = [layer for layer in self.layers if not isinstance(layer, keras.layers.InputLayer)]
        kinds = [layer.compute_dtype for layer in computing if dtypes.is_inexact(layer.compute_dtype)]
        self.dtype = dtypes.coarsest(kinds) if kinds else None
        is_seeded = any(isinstance(item, keras.random.SeedGenerator) for item in self.reached)
        self.is_idle = not (self.weights or self.layers or is_seeded)
        self._in_dtype, self._undo = in_dtype, ExitStack()

    def call(self, run: Callable[[], Any], values: list[Any], dtype: str, under_test: str) -> Any:
        self.enter(values, dtype, under_test, self._undo)
        return run()

    def release(self) -> None:
        self._undo.close()

    def enter(self, values: list[Any], dtype: str, under_test: str, undo: ExitStack) -> None:
        """Inside the scope nothing is written back, so moving averages stay put and dropout repeats its mask."""
        for layer in self.layers if self.dtype and dtype != self.dtype else ():
            retype(layer, self.policy(layer, dtypes.real(dtype)), dtypes.real(under_test), undo, self._in_dtype)
        scope = keras.StatelessScope()
        for variable, value in zip(self.variables, values, strict=True):
            # Set directly: the scope's constructor would cast the value to the variable's own dtype.
            scope.state_mapping[id(variable)] = value
            swap(variable, "_dtype", names.of_dtype(value.dtype), undo)
        undo.enter_context(scope)

    def policy(self, layer: Any, dtype: str) -> Any:
        return keras.DTypePolicy(dtype)

    def _weights(self, roots: list[Any]) -> list[Weight]:
        weights = {id(item): (item.name, item) for item in self.reached if isinstance(item, keras.Variable)}
        for variable in (variable for root in roots for variable in root.weights):
            # Keras numbers layers by how many the process has made, so a path differs from run to run.
            owner = next(layer for layer in reversed(self.layers) if any(w is variable for w in layer.weights))
            holders = [layer for layer in self.layers if layer.weights and type(layer) is type(owner)]
            number = f"_{holders.index(owner)}" if len(holders) > 1 else ""
            prefix = "" if self.layers == [owner] else f"{type(owner).__name__.lower()}{number}/"
            weights[id(variable)] = (prefix + variable.name, variable)
        trainable = {id(variable) for root in roots for variable in root.trainable_weights}
        frozen = {id(variable) for root in roots for variable in root.weights} - trainable
        return [
            Weight(name, variable, variable.trainable and key not in frozen)
            for key, (name, variable) in weights.items()
            if dtypes.is_inexact(variable.dtype)
        ]


class Together(State):
    """Keras's layers, and what the framework below it finds. A tensor that both hold goes by its name in Keras."""

    def __init__(self, layers: KerasState, native: State) -> None:
        self._layers, self._native = layers, native
        own = [Weight(weight.name, weight.variable._value, weight.trainable) for weight in layers.weights]
        taken = {id(weight.variable) for weight in own}
        self.weights = [*own, *(weight for weight in native.weights if id(weight.variable) not in taken)]
        self.dtype, self.generators, self.is_idle = layers.dtype or native.dtype, native.generators, False

    def call(self, run: Callable[[], Any], values: list[Any], dtype: str, under_test: str) -> Any:
        by_tensor = {id(weight.variable): value for weight, value in zip(self.weights, values, strict=True)}
        theirs = [by_tensor[id(weight.variable)] for weight in self._native.weights]
        ours = values[: len(self._layers.weights)]
        return self._layers.call(lambda: self._native.call(run, theirs, dtype, under_test), ours, dtype, under_test)

    def release(self) -> None:
        self._native.release()
        self._layers.release()

    def rewind(self) -> None:
        self._native.rewind()


def retype(
    layer: Any, policy: Any, under_test: str, undo: ExitStack, in_dtype: InDtype = lambda run, dtype: run()
) -> None:
    """Have one layer compute in another dtype, until that is undone."""
    dtype = policy.compute_dtype
    swap(layer, "_dtype_policy", policy, undo)
    if isinstance(layer, keras.Function):
        # A functional model casts its inputs to the dtypes that it was declared with.
        for symbol in layer._inputs:
            if dtypes.is_inexact(symbol.dtype):
                swap(symbol, "_dtype", dtype, undo)
    if isinstance(layer, keras.layers.Dropout) and dtype != under_test:
        # One seed gives another mask in another dtype, so the oracle borrows the mask of the dtype under test.
        drop = layer.call

        def call(inputs: Any, training: bool = False) -> Any:
            mask = in_dtype(lambda: drop(keras.ops.ones_like(inputs, under_test), training=training), under_test)
            return inputs * keras.ops.cast(mask, inputs.dtype)

        swap(layer, "call", call, undo)


def swap(owner: Any, name: str, value: Any, undo: ExitStack) -> None:
    attributes = vars(owner)
    if name in attributes:
        undo.callback(attributes.__setitem__, name, attributes[name])
    else:
        undo.callback(attributes.pop, name)
    attributes[name] = value
