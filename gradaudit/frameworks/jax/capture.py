"""A JAX job that is being compared. It runs without `jit`, so that what its optimisers get has values."""

import sys
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gradaudit.frameworks.recording.capture import Capture
from gradaudit.support.patching import patch


def follow(capture: Capture) -> None:
    capture.undo.enter_context(jax.disable_jit())
    for name in ("grad", "value_and_grad"):
        patch(capture.undo, jax, name, partial(_grad, capture))
    patch(capture.undo, jax.random, "bernoulli", partial(_mask, capture))


def _grad(capture: Capture, original: Any, fun: Any, argnums: Any = 0, *rest: Any, **more: Any) -> Any:
    """Weights are never changed in place, so they are shaken on their way in."""
    positions = [argnums] if isinstance(argnums, int) else argnums

    def noted(*args: Any, **kwargs: Any) -> Any:
        for leaf in filter(_is_float, jax.tree.leaves(returned := fun(*args, **kwargs))):
            capture.computes_in(str(leaf.dtype))
        return returned

    def shaken(leaf: Any) -> Any:
        return (leaf * capture.factors(leaf.shape, leaf.size)).astype(leaf.dtype) if _is_float(leaf) else leaf

    def call(*args: Any, **kwargs: Any) -> Any:
        given = list(args)
        for position, item in enumerate(args):
            if position not in positions:
                _note_data(capture, position, item)
            elif capture.plan.shake:
                given[position] = jax.tree.map(shaken, item)
        return original(wraps(fun)(noted), argnums, *rest, **more)(*given, **kwargs)

    return call


def _note_data(capture: Capture, position: int, item: Any) -> None:
    for path, leaf in jax.tree.leaves_with_path(item) if "keras" not in sys.modules else ():
        if isinstance(leaf, np.ndarray | jax.Array) and not isinstance(leaf, jax.core.Tracer) and not _is_key(leaf):
            capture.is_given(f"argument {position}{jax.tree_util.keystr(path)}", np.asarray(leaf))


def _mask(capture: Capture, original: Any, /, *args: Any, **kwargs: Any) -> Any:
    mask = original(*args, **kwargs)
    capture.draws(mask.shape, None if isinstance(mask, jax.core.Tracer) else np.packbits(mask).tobytes())
    return mask


def _is_key(leaf: Any) -> bool:
    return jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) or (leaf.dtype, leaf.shape) == (np.uint32, (2,))


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, np.ndarray | jax.Array) and jnp.issubdtype(leaf.dtype, jnp.floating)
