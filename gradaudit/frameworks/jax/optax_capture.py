"""Taking what Optax's optimisers get."""

import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import jax
import numpy as np

from gradaudit.frameworks.jax.optax_states import shapes_of
from gradaudit.frameworks.jax.transfer import is_traced
from gradaudit.frameworks.recording.capture import Capture, Held
from gradaudit.support.patching import patch, setting


def follow(capture: Capture) -> None:
    job = _Job(capture)
    for module in filter(None, map(sys.modules.get, ["optax", "optax._src.combine"])):
        patch(capture.undo, module, "chain", job.chain)
    patch(capture.undo, sys.modules["optax"].MultiSteps, "update", job.accumulate)


class Optax:
    """One state of an optimiser, with the weights that it was made for."""

    def __init__(self, params: Any) -> None:
        self.params, self.shapes, self.turns = params, shapes_of(params), 0


class _Job:
    def __init__(self, capture: Capture) -> None:
        self._capture, self._states = capture, list[Optax]()
        self._is_inside, self._is_partial = False, False

    def chain(self, original: Any, *parts: Any) -> Any:
        chain = original(*parts)
        return chain._replace(init=partial(self._init, chain.init), update=partial(self._update, chain.update))

    def accumulate(self, original: Any, steps: Any, updates: Any, state: Any, *args: Any, **kwargs: Any) -> Any:
        """It hands its optimiser each running mean, and uses only the last."""
        self._require_values([updates, state])
        is_partial = bool(state.mini_step + 1 < steps._every_k_schedule(state.gradient_step))
        with setting(self, "_is_partial", is_partial):
            return original(steps, updates, state, *args, **kwargs)

    def _init(self, original: Any, params: Any) -> Any:
        if not (self._is_inside or is_traced(params)):
            self._states.append(Optax(params))
            self._capture.meet(self._states[-1])
        with setting(self, "_is_inside", True):
            return original(params)

    def _update(self, original: Any, updates: Any, state: Any, *args: Any, **kwargs: Any) -> Any:
        self._capture.record.passes += not self._is_inside
        if not (self._is_inside or self._is_partial):
            self._require_values(updates)
            if not (fitting := [each for each in self._states if each.shapes == shapes_of(updates)]):
                self._capture.refuse("an Optax optimiser is updated with weights for which its init was not seen")
            (own := min(fitting, key=lambda each: each.turns)).turns += 1
            params = next(iter(args), kwargs.get("params")) or own.params
            self._capture.turn(own, "jax", partial(self._held, own, params, updates))
        with setting(self, "_is_inside", True):
            return original(updates, state, *args, **kwargs)

    def _held(self, own: Optax, params: Any, updates: Any) -> Iterator[Held]:
        prefix = f"model{self._states.index(own)}." * (len(self._states) > 1)
        gradients = jax.tree.leaves_with_path(updates)
        for position, ((path, gradient), weight) in enumerate(zip(gradients, jax.tree.leaves(params), strict=True)):
            name = prefix + (jax.tree_util.keystr(path, simple=True, separator=".") or "weights")
            arrays = partial(np.asarray, weight), partial(np.asarray, gradient)
            yield Held((id(own), position), name, str(np.asarray(gradient).dtype), *arrays)

    def _require_values(self, tree: Any) -> None:
        if is_traced(tree):
            self._capture.refuse("its optimiser runs under pmap, shard_map or vmap; update the weights outside that")
