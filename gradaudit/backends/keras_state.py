"""Keras layers, variables and TensorFlow generators as pure functions of their weights."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.eager import record
from tensorflow.python.ops import stateful_random_ops

from gradaudit.backends.capabilities import State, WarmUp, Weight
from gradaudit.model import dtypes, reach
from gradaudit.model.errors import survivable
from gradaudit.model.reach import Found


class KerasState(State):
    def __init__(self, start: list[Found], strays: Sequence[Any], warm_up: WarmUp) -> None:
        reached = reach.distinct(reach.walk(start))
        roots = [item for item in reached if isinstance(item, keras.Layer)]
        if not all(layer.built for layer in roots):
            # An unbuilt layer has no weights yet, and the audit would pass without looking at any.
            with keras.StatelessScope():
                warm_up()
        self._layers = list({id(layer): layer for root in roots for layer in root._flatten_layers()}.values())
        self._seeded = any(isinstance(item, keras.random.SeedGenerator) for item in reached)

        weights = {id(item): (item.name, item) for item in reached if isinstance(item, keras.Variable)}
        for root in roots:
            for variable in root.weights:
                # Keras numbers layers by how many the process has made, so a path differs from run to run.
                owner = next(layer for layer in reversed(self._layers) if any(w is variable for w in layer.weights))
                holders = [layer for layer in self._layers if layer.weights and type(layer) is type(owner)]
                number = f"_{holders.index(owner)}" if len(holders) > 1 else ""
                prefix = "" if self._layers == [owner] else f"{type(owner).__name__.lower()}{number}/"
                weights[id(variable)] = (prefix + variable.name, variable)
        trainable = {id(variable) for root in roots for variable in root.trainable_weights}
        frozen = {id(variable) for root in roots for variable in root.weights} - trainable
        self.weights = [
            Weight(name, variable, variable.trainable and key not in frozen)
            for key, (name, variable) in weights.items()
            if dtypes.is_inexact(variable.dtype)
        ]
        places = reach.walk(start, every_attribute=True) if strays else []
        known = {id(each.item): each.name for each in sorted(places, key=lambda each: -len(each.name))}
        self._plain = [_plain_weight(variable, known) for variable in strays if dtypes.is_inexact(variable.dtype.name)]
        captured = _captured([weight for weight in self.weights if weight.trainable], warm_up)
        self._plain += [Weight(weight.name, weight.variable.value, True, fixed_dtype=True) for weight in captured]
        self._plain = list({id(weight.variable): weight for weight in self._plain}.values())
        self._originals = [weight.variable.read_value() for weight in self._plain]
        self._scoped = [weight for weight in self.weights if not any(weight is other for other in captured)]
        self.weights, self.is_reread, self._undo = [*self._scoped, *self._plain], bool(captured), ExitStack()
        computing = [layer for layer in self._layers if not isinstance(layer, keras.layers.InputLayer)]
        kinds = [layer.compute_dtype for layer in computing if dtypes.is_inexact(layer.compute_dtype)]
        self.dtype = dtypes.coarsest(kinds) if kinds else None

        self.is_idle = not (self.weights or self._layers or self._seeded)
        generators = [*reached, stateful_random_ops.global_generator]
        generators += [value for layer in self._layers for value in vars(layer).values()]
        self.generators = [(g, g.state.numpy()) for g in generators if isinstance(g, tf.random.Generator)]

    def rewind(self) -> None:
        for generator, state in self.generators:
            generator.reset(state)

    def release(self) -> None:
        self._undo.close()
        for weight, original in zip(self._plain, self._originals, strict=True):
            weight.variable.assign(original)

    def call(self, run: Callable[[], Any], values: list[Any], dtype: str, under_test: str) -> Any:
        for weight, value in zip(self._plain, values[len(self._scoped) :], strict=True):
            _tie(weight.variable, value)
        pairs = list(zip(self._scoped, values, strict=False))
        if not (self._layers or pairs or self._seeded):
            return run()
        with ExitStack() as undo:
            if self.dtype and dtype != self.dtype:
                for layer in self._layers:
                    retype(layer, self._policy(layer, dtypes.real(dtype)), dtypes.real(under_test), undo)
            # Inside the scope nothing is written back, so moving averages stay put and dropout repeats its mask.
            scope = keras.StatelessScope()
            # Set directly: the constructor would cast the values to the variables' own dtype.
            scope.state_mapping.update({id(w.variable): value for w, value in pairs})
            for weight, value in pairs:
                swap(weight.variable, "_dtype", value.dtype.name, undo)
            undo.enter_context(scope)
            if self.is_reread:
                self._undo.enter_context(undo.pop_all())
            return run()

    def _policy(self, layer: Any, dtype: str) -> Any:
        policy = keras.DTypePolicy(dtype)
        if self.is_reread:  # such weights keep their dtype, so the layer casts them as under mixed precision
            policy._variable_dtype = layer.variable_dtype
        return policy


def retype(layer: Any, policy: Any, under_test: str, undo: ExitStack) -> None:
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
            mask = drop(tf.ones_like(inputs, under_test), training=training)
            return inputs * tf.cast(mask, inputs.dtype)

        swap(layer, "call", call, undo)


def _captured(weights: list[Weight], call: WarmUp) -> list[Weight]:
    """The weights that a custom gradient takes as `variables`, as tf.recompute_grad does. It ignores stand-ins."""

    def passes(sources: list[Any], scope: Any) -> tuple[list[Any], list[Any]]:
        """The outputs, and each source's gradient."""
        try:
            with scope:
                with tf.GradientTape() as tape:
                    tape.watch(sources)
                    outputs = [y for y in call(tape.watch) if dtypes.is_inexact(tf.as_dtype(y.dtype).name)]
                # Under equal weights, the gradients before a softmax or a norm would cancel.
                upstream = [tf.cast(tf.random.stateless_normal(tf.shape(y), [0, 0]), y.dtype) for y in outputs]
                return outputs, tape.gradient(outputs, sources, upstream)
        except survivable():  # the check's own calls say what is wrong
            return [], [None] * len(sources)

    if not weights:
        return []
    variables, scope = [weight.variable.value for weight in weights], keras.StatelessScope()
    stand_ins = [tf.convert_to_tensor(variable) for variable in variables]
    scope.state_mapping.update({id(w.variable): value for w, value in zip(weights, stand_ins, strict=True)})
    (first, by_stand_in), (second, by_itself) = passes(stand_ins, scope), passes(variables, keras.StatelessScope())
    repeats = len(first) == len(second) and not any(map(_differ, first, second))
    # A weight that is used beside the custom gradient too gives its stand-in only that share.
    pairs = zip(weights, by_stand_in, by_itself, strict=True)
    return [w for w, part, whole in pairs if whole is not None and (part is None or (repeats and _differ(part, whole)))]


def _differ(first: Any, second: Any) -> bool:
    """By more than the order of a sum can make them."""
    first, second = (tf.convert_to_tensor(each) for each in (first, second))
    allowed = dtypes.limits(first.dtype.name).eps ** 0.5 * np.abs(second.numpy()).max(initial=0)
    return first.shape != second.shape or bool((np.abs((first - second).numpy()) > allowed).any())


def _plain_weight(variable: Any, known: dict[int, str]) -> Weight:
    return Weight(known.get(id(variable)) or variable.name.partition(":")[0], variable, True, fixed_dtype=True)


def _tie(variable: Any, value: Any) -> None:
    """Give a variable a value, and tell autodiff that whatever reads the one depends on the other."""
    variable.assign(value)
    record.record_operation("Tie", [variable.handle], [value], lambda *gradient: gradient, lambda *tangent: tangent)


def swap(owner: Any, name: str, value: Any, undo: ExitStack) -> None:
    attributes = vars(owner)
    if name in attributes:
        undo.callback(attributes.__setitem__, name, attributes[name])
    else:
        undo.callback(attributes.pop, name)
    attributes[name] = value
