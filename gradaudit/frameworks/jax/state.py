"""Callable pytrees and Keras layers as pure functions of their weights."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax

from gradaudit.frameworks import keras
from gradaudit.frameworks.interface.capabilities import State, WarmUp, Weight
from gradaudit.frameworks.interface.rebinding import Rebinding
from gradaudit.frameworks.jax.context import CONTEXT
from gradaudit.model import dtypes
from gradaudit.support import reach, trees
from gradaudit.support.reach import Found, Place


def state_of(roots: list[Found], free_weights: Sequence[Any], warm_up: WarmUp) -> State:
    if not keras.runs_on("jax"):
        return _Trees(roots)
    from gradaudit.frameworks.keras.state import KerasState, Together

    layers = KerasState("jax", roots, warm_up, _in_dtype)
    return _Trees(roots) if layers.is_idle else Together(layers, _Trees(roots))


def with_weights_first(step: Callable[..., Any], inputs: Sequence[Any]) -> tuple[Callable[..., Any], Sequence[Any]]:
    """A step that uses Keras layers, as JAX would have it: with their trainable weights as its first argument."""
    if not keras.runs_on("jax"):
        return step, inputs
    from gradaudit.frameworks.keras.state import KerasState

    layers = KerasState("jax", [Found(step), *map(Found, inputs)], lambda: step(*inputs), _in_dtype)
    if layers.is_idle:
        return step, inputs
    own = layers.dtype or "float32"

    def pure(weights: dict[str, Any], *given: Any) -> Any:
        values = [weights.get(weight.name, weight.variable.value) for weight in layers.weights]
        is_widened = any(value.dtype == "float64" for value in weights.values())
        try:
            return layers.call(lambda: step(*given), values, "float64" if is_widened else own, own)
        finally:
            layers.release()

    return pure, [{weight.name: weight.variable.value for weight in layers.weights if weight.trainable}, *inputs]


def _in_dtype(run: Callable[[], Any], dtype: str) -> Any:
    """One key gives other random numbers while 64-bit types are switched on."""
    with CONTEXT.precision(dtype == "float64"):
        return run()


def flatten(tree: Any) -> tuple[list[tuple[str, Any]], trees.Rebuild]:
    leaves, structure = jax.tree_util.tree_flatten_with_path(tree)
    return [(jax.tree_util.keystr(path), leaf) for path, leaf in leaves], structure.unflatten


class _Trees(Rebinding):
    """Callable pytrees, such as Equinox modules, whose float leaves are their weights."""

    def __init__(self, roots: list[Found]) -> None:
        super().__init__()
        self._trees: list[tuple[Place, list[Any], trees.Rebuild]] = []
        weights: dict[int, Weight] = {}
        for item, name, place, _ in reach.walk(roots):
            if place is None or not callable(item):
                continue
            named, rebuild = flatten(item)
            own = [(path, leaf) for path, leaf in named if _is_float(leaf)]
            # A part of a tree that is already listed is rebuilt with it.
            if any(id(leaf) not in weights for _, leaf in own) or any(item is p.get() for p, *_ in self._trees):
                self._trees.append((place, [leaf for _, leaf in named], rebuild))
                for path, leaf in own:
                    weights.setdefault(id(leaf), Weight((name + path).lstrip("."), leaf, True))
        self.weights, self.is_idle = list(weights.values()), not self._trees

    def exchanges(self, values: list[Any]) -> Iterator[tuple[Place, Any]]:
        new = {id(weight.variable): value for weight, value in zip(self.weights, values, strict=True)}
        return (
            (place, rebuild([new.get(id(leaf), leaf) for leaf in leaves])) for place, leaves, rebuild in self._trees
        )


def _is_float(item: Any) -> bool:
    return isinstance(item, jax.Array) and dtypes.is_inexact(item.dtype.name)
