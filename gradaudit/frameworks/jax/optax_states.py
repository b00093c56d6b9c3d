"""Following Optax's optimisers."""

import sys
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp

from gradaudit.frameworks.jax.transfer import is_traced
from gradaudit.frameworks.recording.loop import Loop
from gradaudit.support.patching import patch, setting


def follow(loop: Loop) -> None:
    states = _States(loop)
    for module in filter(None, map(sys.modules.get, ["optax", "optax._src.combine"])):
        patch(loop.undo, module, "chain", states.chain)


class _States:
    """Its optimisers are pairs of pure functions. Each state that one makes is known by the shapes of its weights."""

    def __init__(self, loop: Loop) -> None:
        self._loop, self._states, self._is_inside = loop, list[_State](), False

    def chain(self, original: Any, *parts: Any) -> Any:
        chain = original(*parts)
        return chain._replace(init=partial(self._init, chain.init), update=partial(self._update, chain.update))

    def _init(self, original: Any, params: Any) -> Any:
        if not (self._is_inside or is_traced(params)):
            self._states.append(_State(shapes_of(params)))
            self._loop.meet(self._states[-1]).name = "optax"
        with setting(self, "_is_inside", True):
            return original(params)

    def _update(self, original: Any, updates: Any, state: Any, *args: Any, **kwargs: Any) -> Any:
        loop = self._loop
        if self._is_inside:
            return original(updates, state, *args, **kwargs)
        with setting(self, "_is_inside", True):
            if loop.is_due:
                result = jax.tree.map(jnp.zeros_like, updates), state
            else:
                result = original(updates, state, *args, **kwargs)
        if fitting := [loop.meet(each) for each in self._states if each.shapes == shapes_of(updates)]:
            loop.turned(min(fitting, key=lambda optimiser: optimiser.turns))
        return result


class _State:
    def __init__(self, shapes: list[Any]) -> None:
        self.shapes = shapes


def shapes_of(tree: Any) -> list[Any]:
    return [jnp.shape(leaf) for leaf in jax.tree.leaves(tree)]
