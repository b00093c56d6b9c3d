"""Following `nnx.grad`. The function that it hands to JAX can run only once, so this makes a pure one."""

import sys
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax

from gradaudit.frameworks.jax.training_loop import TrainingLoop
from gradaudit.frameworks.recording.loop import Loop
from gradaudit.support.patching import patch


def follow(loop: Loop) -> None:
    for name in ("grad", "value_and_grad"):
        patch(loop.undo, sys.modules["flax.nnx"], name, partial(_grad, loop.followers["jax"]))


def _grad(jax_loop: TrainingLoop, original: Any, f: Any = None, **options: Any) -> Any:
    if f is None:
        return partial(_grad, jax_loop, original, **options)
    nnx, real, argnums = sys.modules["flax.nnx"], original(f, **options), options.get("argnums", 0)
    wanted = argnums if isinstance(argnums, tuple | list) else [argnums]
    filters: dict[Any, Any] = {getattr(each, "argnum", each): getattr(each, "filter", nnx.Param) for each in wanted}

    def call(*args: Any) -> Any:
        parts = [_split(nnx, item, filters.get(position, nnx.Nothing())) for position, item in enumerate(args)]

        @wraps(f)
        def pure(*given: Any) -> Any:
            return f(*(merge(item) for (_, merge), item in zip(parts, given, strict=True)))

        states = [state for state, _ in parts]
        return jax_loop.backward(lambda *_: real(*args), pure, options.get("has_aux", False), [*filters], *states)

    return call


def _split(nnx: Any, item: Any, trained: Any) -> tuple[Any, Callable[[Any], Any]]:
    """What is trained of an argument, and how to make it again from that, with the rest of its state as it is now."""
    if not any(isinstance(each, nnx.Module) for each in jax.tree.leaves(item, lambda it: isinstance(it, nnx.Module))):
        return item, lambda given: given
    structure, weights, rest = _copied(nnx.split(item, trained, ...))
    return weights, lambda given: nnx.merge(structure, *_copied((given, rest)))


def _copied(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf, tree)
