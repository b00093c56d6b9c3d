"""Under `pmap` or `shard_map` a gradient has no values to record, so the step to audit runs as on one device."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import jax

from gradaudit.frameworks.recording import call_sites
from gradaudit.frameworks.recording.loop import Loop
from gradaudit.support.patching import patch

_REDUCING = ("psum", "pmean", "pmax", "pmin", "pcast", "pvary")


def follow(loop: Loop) -> None:
    patch(loop.undo, jax, "pmap", partial(_pmap, loop))
    patch(loop.undo, jax, "shard_map", partial(_shard_map, loop))


def without_collectives(undo: ExitStack, met: Callable[[str | None], Any] = lambda line: None) -> None:
    """With one device, each of them returns what it is given. Under `vmap` its axis has a name, and it runs."""

    def reduced(original: Any, x: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(x, *args, **kwargs)
        except NameError:
            met(call_sites.caller())
            return x

    def index(original: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except NameError:
            return 0

    for name in filter(vars(jax.lax).__contains__, _REDUCING):
        patch(undo, jax.lax, name, reduced)
    patch(undo, jax.lax, "axis_index", index)


def _pmap(loop: Loop, original: Any, fun: Any, *options: Any, **named: Any) -> Any:
    axes, static = named.get("in_axes", 0), named.get("static_broadcasted_argnums", ())

    def first(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        each = axes if isinstance(axes, tuple | list) else [axes] * len(args)
        each = [None if i in ([static] if isinstance(static, int) else static) else a for i, a in enumerate(each)]
        return jax.tree.map(_first, (tuple(each), 0), (args, kwargs), is_leaf=lambda axis: axis is None)

    return _tried(loop, fun, original(fun, *options, **named), first)


def _first(axis: int | None, tree: Any) -> Any:
    return tree if axis is None else jax.tree.map(lambda x: jax.numpy.asarray(jax.device_get(x).take(0, axis)), tree)


def _shard_map(loop: Loop, original: Any, fun: Any = None, /, **options: Any) -> Any:
    if fun is None:
        return partial(_shard_map, loop, original, **options)

    def whole(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return jax.tree.map(lambda x: jax.numpy.asarray(jax.device_get(x)), (args, kwargs))

    return _tried(loop, fun, original(fun, **options), whole)


def _tried(loop: Loop, fun: Any, mapped: Any, shard: Callable[..., Any]) -> Any:
    """The function runs on one shard for its gradients alone, and then as the script has asked."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves([args, kwargs])):
            with ExitStack() as undo:
                without_collectives(undo)
                given, named = shard(args, kwargs)
                try:
                    fun(*given, **named)
                except NameError as error:
                    if "unbound axis" not in str(error):
                        raise
                    loop.end("it needed the other devices")
                    loop.refuse(f"the collective at {call_sites.of_error(error)} cannot run as on one device")
        return mapped(*args, **kwargs)

    return call
