"""Following a JAX script to each gradient that it takes."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp

from gradaudit.frameworks.jax import one_shard
from gradaudit.frameworks.jax.transfer import is_traced
from gradaudit.frameworks.recording import call_sites
from gradaudit.frameworks.recording.loop import NON_FINITE, Loop
from gradaudit.support.errors import is_hand_written
from gradaudit.support.patching import patch, setting

if TYPE_CHECKING:
    from gradaudit.frameworks.jax.recorder import JaxRecorder


class TrainingLoop:
    def __init__(self, recorder: "JaxRecorder", loop: Loop) -> None:
        self._recorder, self._loop = recorder, loop
        self._is_inside = False  # a gradient
        loop.undo.enter_context(jax.disable_jit())
        for name, replacement in (("grad", self._grad), ("value_and_grad", self._grad), ("vjp", self._vjp)):
            patch(loop.undo, jax, name, replacement)
        one_shard.follow(loop)

    def _grad(self, original: Any, fun: Any, argnums: Any = 0, has_aux: bool = False, *rest: Any, **more: Any) -> Any:
        positions = [argnums] if isinstance(argnums, int) else argnums
        return partial(self.backward, original(fun, argnums, has_aux, *rest, **more), fun, has_aux, positions)

    def _vjp(self, original: Any, fun: Any, *primals: Any, **options: Any) -> Any:
        transformed = partial(original, fun, **options)
        if not is_hand_written(next(call_sites.frames()).f_code.co_filename):
            return transformed(*primals)
        return self.backward(transformed, fun, options.get("has_aux", False), range(len(primals)), *primals)

    def backward(self, real: Any, fun: Any, has_aux: bool, at: Sequence[int], /, *args: Any, **kwargs: Any) -> Any:
        loop = self._loop
        # Under vmap, or another transformation that disable_jit leaves, there are no values.
        if self._is_inside or is_traced([args, kwargs]):
            return real(*args, **kwargs)
        with setting(self, "_is_inside", True):
            result = real(*args, **kwargs) if not loop.is_due else None
            if loop.is_due or (loop.wanted == NON_FINITE and not _are_finite(result)):
                is_sound = self._recorder.on_gradient(fun, has_aux, at, args, kwargs)
            else:
                is_sound = True
            was_due = loop.is_due
            loop.passed(self._recorder, (), is_sound)
            return real(*args, **kwargs) if was_due else result


def _are_finite(tree: Any) -> bool:
    arrays = (leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, jax.Array))
    return all(bool(jnp.isfinite(x).all()) for x in arrays if jnp.issubdtype(x.dtype, jnp.inexact))
