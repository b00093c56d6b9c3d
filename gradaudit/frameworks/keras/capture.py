"""Taking what Keras's optimisers get, on any of its back ends. Its functions are not compiled, so that has values."""

import zlib
from collections import Counter
from collections.abc import Iterator
from functools import partial
from typing import Any

import keras
import numpy as np

from gradaudit.frameworks.keras import private
from gradaudit.frameworks.keras.training_loop import is_awaited
from gradaudit.frameworks.recording import nesting
from gradaudit.frameworks.recording.capture import Capture, Held
from gradaudit.support.errors import describe
from gradaudit.support.patching import patch, setting


def follow(capture: Capture) -> None:
    job = _Job(capture)
    patch(capture.undo, keras.optimizers.Optimizer, "__init__", job.made)
    patch(capture.undo, keras.optimizers.Optimizer, "apply", job.apply, in_every_thread=True)
    if keras.config.backend() != "torch":  # where a layer is a module, and is followed as one
        patch(capture.undo, keras.Operation, "__call__", job.call)
        patch(capture.undo, keras.random.SeedGenerator, "next", job.seed)
    for name in ("save", "save_weights", "export"):
        patch(capture.undo, keras.Model, name, capture.before_saving)


class _Job:
    def __init__(self, capture: Capture) -> None:
        self._capture, self._is_inside = capture, False
        self._shapes: list[Any] = []  # of the running model's arguments
        self._shaken, self._calls = set[int](), Counter[int]()
        self._sums: dict[int, np.ndarray] = {}  # for an optimiser that accumulates

    def made(self, original: Any, optimiser: Any, /, *args: Any, **kwargs: Any) -> None:
        original(optimiser, *args, **kwargs)
        if is_awaited(optimiser) and not isinstance(optimiser, keras.optimizers.LossScaleOptimizer):
            self._capture.meet(optimiser)

    def call(self, original: Any, layer: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(layer, keras.Layer) or private.in_symbolic_scope():
            return original(layer, *args, **kwargs)
        self._capture.computes_in(layer.compute_dtype)
        # On JAX the weights are a function's arguments, and are shaken there.
        for variable in layer.weights if self._capture.plan.shake and not private.in_stateless_scope() else ():
            if variable.trainable and id(variable) not in self._shaken:
                self._shaken.add(id(variable))
                factors = self._capture.factors(variable.shape, zlib.crc32(variable.path.encode()))
                variable.assign(_array(variable) * factors)
        if not self._is_inside:
            given = nesting.leaves({"argument": args}, _has_values)
            self._shapes = [tuple(batch.shape) for batch in given.values()]
            for name, batch in given.items() if kwargs.get("training") is not False else ():
                self._capture.is_given(name, _array(batch))
        with setting(self, "_is_inside", True):
            return original(layer, *args, **kwargs)

    def seed(self, original: Any, generator: Any, /, *args: Any, **kwargs: Any) -> Any:
        seed = original(generator, *args, **kwargs)
        if self._is_inside and _has_values(seed):
            self._capture.draws(_array(seed).tolist(), self._shapes)
        return seed

    def apply(self, original: Any, optimiser: Any, grads: Any, trainable_variables: Any = None) -> Any:
        variables, grads = list(trainable_variables or optimiser._trainable_variables), list(grads)
        steps = optimiser.gradient_accumulation_steps or 1
        self._calls[id(optimiser)] += 1
        self._capture.record.passes += 1
        try:
            for variable, gradient in zip(variables, grads, strict=True) if steps > 1 else ():
                if gradient is not None:
                    self._sums[id(variable)] = self._sums.get(id(variable), 0) + _array(gradient) / steps
            if not self._calls[id(optimiser)] % steps:
                given = [self._sums.pop(id(variable), g) for variable, g in zip(variables, grads, strict=True)]
                self._capture.turn(optimiser, keras.config.backend(), partial(_held, variables, given))
        except (TypeError, NotImplementedError, AttributeError) as error:
            self._capture.refuse(f"its optimiser's gradients have no values to take: {describe(error)}")
        return original(optimiser, grads, trainable_variables)


def _held(variables: list[Any], grads: list[Any]) -> Iterator[Held]:
    for position, (variable, gradient) in enumerate(zip(variables, grads, strict=True)):
        name, dtype = getattr(variable, "path", variable.name), keras.backend.standardize_dtype(variable.dtype)
        arrays = partial(_array, variable), (lambda: None) if gradient is None else partial(_array, gradient)
        yield Held(id(variable), name.replace("/", "."), dtype, *arrays, len(variables) - position)


def _has_values(item: Any) -> bool:
    return keras.ops.is_tensor(item) and not type(item).__name__.endswith(("Tracer", "SymbolicTensor"))


def _array(item: Any) -> np.ndarray:
    return keras.ops.convert_to_numpy(item.value if isinstance(item, keras.Variable) else item)
