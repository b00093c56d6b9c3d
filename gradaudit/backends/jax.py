"""JAX."""

import threading
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np

from gradaudit.backends.base import Backend, any_of
from gradaudit.backends.capabilities import Capabilities, Native, WarmUp, Weight
from gradaudit.backends.jax_arrays import put
from gradaudit.backends.jax_context import JaxContext
from gradaudit.backends.rebinding import Rebinding
from gradaudit.backends.training import Pull, Training
from gradaudit.model import dtypes, reach, trees
from gradaudit.model.reach import Found, Place

_LACKS = any_of(
    r"can't apply forward-mode autodiff",
    r"Reverse-mode differentiation does not work for",
    r"(?i:not implemented|unimplemented|unsupported (input )?dtype|does not accept dtype|do(es)? not support)",
    r"must be float32 or float64",
)


_CONTEXT = JaxContext("jax")
_THREAD = threading.local()


def _compilations() -> int:
    return getattr(_THREAD, "compilations", 0)


def _count(event: str, *_: Any, **__: Any) -> None:
    if event == "/jax/core/compile/backend_compile_duration":
        _THREAD.compilations = _compilations() + 1


jax.monitoring.register_event_duration_secs_listener(_count)


def _run(function: Native, tensors: list[Any], double: bool) -> list[Any]:
    # The switch also widens what the function makes itself, so narrower dtypes run as their user would run them.
    with jax.enable_x64(double or _CONTEXT.callers_x64):
        return function(*tensors)


def _primal(function: Native, primals: list[Any], reverse: bool) -> list[Any]:
    if reverse:
        return jax.vjp(function, *primals)[0]
    return jax.jvp(function, primals, [jnp.zeros_like(primal) for primal in primals])[0]


def _flatten(tree: Any) -> tuple[list[tuple[str, Any]], trees.Rebuild]:
    leaves, structure = jax.tree_util.tree_flatten_with_path(tree)
    return [(jax.tree_util.keystr(path), leaf) for path, leaf in leaves], structure.unflatten


def _dense(item: Any) -> Any:
    return item if isinstance(item, jax.Array) else jnp.asarray(item)


class _Trees(Rebinding):
    """Callable pytrees, such as Equinox modules, whose float leaves are their weights."""

    def __init__(self, roots: list[Found], strays: Sequence[Any], warm_up: WarmUp) -> None:
        super().__init__()
        self._trees: list[tuple[Place, list[Any], trees.Rebuild]] = []
        weights: dict[int, Weight] = {}
        for item, name, place, _ in reach.walk(roots):
            if place is None or not callable(item):
                continue
            named, rebuild = _flatten(item)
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


@cache
def _name(dtype: Any) -> str:
    return dtype.name  # numpy works it out in Python each time


def _is_float(item: Any) -> bool:
    return isinstance(item, jax.Array) and dtypes.is_inexact(item.dtype.name)


class Jax(Backend):
    name = "jax"
    lacks = _LACKS
    context = _CONTEXT
    can = Capabilities(
        flatten=_flatten, dense=_dense, state=_Trees, run=_run, primal=_primal, compilations=_compilations
    )
    training = Training(checkpoints={"jax.checkpoint": jax.checkpoint})

    def tensor(self, array: np.ndarray) -> Any:
        narrow = array.dtype == np.int64 and not _CONTEXT.callers_x64
        return put(array.astype(np.int32) if narrow else array)

    def array(self, tensor: Any) -> np.ndarray:
        return np.asarray(tensor)

    def is_tensor(self, item: Any) -> bool:
        return isinstance(item, jax.Array) and not jnp.issubdtype(item.dtype, jax.dtypes.prng_key)

    def dtype(self, tensor: Any) -> str:
        return _name(tensor.dtype)

    def vjp(self, function: Native, primals: Sequence[Any]) -> Pull:
        _, vjp = jax.vjp(function, *primals)
        # JAX multiplies a cotangent by f', where the others use its conjugate.
        return lambda cotangents: _conjugates(vjp(_conjugates(cotangents)))

    def jvp(self, function: Native, primals: Sequence[Any], tangents: Sequence[Any], nested: bool) -> list[Any]:
        return jax.jvp(function, tuple(primals), tuple(tangents))[1]

    def compile(self, function: Native, execution: str) -> Native:
        if execution == "dynamic":
            raise NotImplementedError("JAX traces with static shapes only")
        if execution == "jit":
            return jax.jit(function)
        traced = None

        def call(*tensors: Any) -> list[Any]:
            nonlocal traced
            traced = traced or jax.extend.core.jaxpr_as_fun(jax.make_jaxpr(function)(*tensors))
            return traced(*tensors)

        return call


def _conjugates(tensors: Sequence[Any]) -> list[Any]:
    return [jnp.conj(tensor) if tensor.dtype.kind == "c" else tensor for tensor in tensors]


BACKEND = Jax()
