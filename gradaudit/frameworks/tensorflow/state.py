"""What a TensorFlow call reaches beside Keras's layers: plain variables and generators."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gradaudit.frameworks.interface.capabilities import WarmUp, Weight
from gradaudit.frameworks.keras.state import KerasState
from gradaudit.frameworks.tensorflow.private import record_operation, stateful_random_ops
from gradaudit.model import dtypes
from gradaudit.support import reach
from gradaudit.support.errors import survivable
from gradaudit.support.reach import Found


class TensorFlowState(KerasState):
    def __init__(self, start: list[Found], free_weights: Sequence[Any], warm_up: WarmUp) -> None:
        super().__init__("tensorflow", start, warm_up)
        places = reach.walk(start, every_attribute=True) if free_weights else []
        known = {id(each.item): each.name for each in sorted(places, key=lambda each: -len(each.name))}
        plain = [_plain_weight(variable, known) for variable in free_weights if dtypes.is_inexact(variable.dtype.name)]
        captured = _captured([weight for weight in self.weights if weight.trainable], warm_up)
        plain += [Weight(weight.name, weight.variable.value, True, fixed_dtype=True) for weight in captured]
        self._plain = list({id(weight.variable): weight for weight in plain}.values())
        self._originals = [weight.variable.read_value() for weight in self._plain]
        scoped = [weight for weight in self.weights if not any(weight is other for other in captured)]
        self.weights, self.variables = [*scoped, *self._plain], [weight.variable for weight in scoped]
        self._uses_keras, self.is_idle, self.is_reread = not self.is_idle, self.is_idle and not plain, bool(captured)
        generators = [*self.reached, stateful_random_ops.global_generator]
        generators += [value for layer in self.layers for value in vars(layer).values()]
        self.generators = [(g, g.state.numpy()) for g in generators if isinstance(g, tf.random.Generator)]

    def rewind(self) -> None:
        for generator, state in self.generators:
            generator.reset(state)

    def release(self) -> None:
        super().release()
        for weight, original in zip(self._plain, self._originals, strict=True):
            weight.variable.assign(original)

    def call(self, run: Callable[[], Any], values: list[Any], dtype: str, under_test: str) -> Any:
        count = len(self.variables)
        for weight, value in zip(self._plain, values[count:], strict=True):
            _tie(weight.variable, value)
        with ExitStack() as undo:
            if self._uses_keras:
                self.enter(values[:count], dtype, under_test, self._undo if self.is_reread else undo)
            return run()

    def policy(self, layer: Any, dtype: str) -> Any:
        policy = keras.DTypePolicy(dtype)
        if self.is_reread:  # such weights keep their dtype, so the layer casts them as under mixed precision
            policy._variable_dtype = layer.variable_dtype
        return policy


def _captured(weights: list[Weight], call: WarmUp) -> list[Weight]:
    """The weights that a custom gradient takes as `variables`, as tf.recompute_grad does. It ignores substitutes."""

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
    substitutes = [tf.convert_to_tensor(variable) for variable in variables]
    scope.state_mapping.update({id(w.variable): value for w, value in zip(weights, substitutes, strict=True)})
    (first, by_substitute), (second, by_itself) = passes(substitutes, scope), passes(variables, keras.StatelessScope())
    repeats = len(first) == len(second) and not any(map(_differ, first, second))
    # A weight that is used beside the custom gradient too gives its substitute only that share.
    pairs = zip(weights, by_substitute, by_itself, strict=True)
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
    record_operation("Tie", [variable.handle], [value], lambda *gradient: gradient, lambda *tangent: tangent)
