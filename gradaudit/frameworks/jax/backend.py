"""JAX's arrays and autodiff."""

import operator
import threading
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np

from gradaudit.frameworks.interface.backend import Backend, any_of
from gradaudit.frameworks.interface.capabilities import Capabilities, Native
from gradaudit.frameworks.interface.training import Pull, Training
from gradaudit.frameworks.jax.arrays import library
from gradaudit.frameworks.jax.context import CONTEXT
from gradaudit.frameworks.jax.state import flatten, state_of
from gradaudit.frameworks.jax.transfer import put
from gradaudit.frameworks.jax.widening import JaxUnrounded

_LACKS = any_of(
    r"can't apply forward-mode autodiff",
    r"Reverse-mode differentiation does not work for",
    r"(?i:not implemented|unimplemented|unsupported (input )?dtype|does not accept dtype|do(es)? not support)",
    r"must be float32 or float64",
)


_THREAD = threading.local()


def _compilations() -> int:
    return getattr(_THREAD, "compilations", 0)


def _count(event: str, *_: Any, **__: Any) -> None:
    if event == "/jax/core/compile/backend_compile_duration":
        _THREAD.compilations = _compilations() + 1


jax.monitoring.register_event_duration_secs_listener(_count)


def _run(function: Native, tensors: list[Any], double: bool) -> list[Any]:
    with CONTEXT.precision(double):
        return function(*tensors)


def _primal(function: Native, primals: list[Any], reverse: bool) -> list[Any]:
    if reverse:
        return jax.vjp(function, *primals)[0]
    return jax.jvp(function, primals, [jnp.zeros_like(primal) for primal in primals])[0]


def _dense(item: Any) -> Any:
    return item if isinstance(item, jax.Array) else jnp.asarray(item)


def _sharded(item: Any) -> Any:
    is_spread = isinstance(item, jax.Array) and not isinstance(item, jax.core.Tracer) and len(item.devices()) > 1
    return partial(jax.device_put, device=item.sharding) if is_spread else None


@cache
def _name(dtype: Any) -> str:
    return dtype.name  # numpy works it out in Python each time


class Jax(Backend):
    name = "jax"
    lacks = _LACKS
    context = CONTEXT
    can = Capabilities(
        flatten=flatten,
        dense=_dense,
        sharded=_sharded,
        state=state_of,
        run=_run,
        primal=_primal,
        compilations=_compilations,
        unrounded=JaxUnrounded,
        library=library,
    )
    training = Training(checkpoints={"jax.checkpoint": jax.checkpoint})

    def from_numpy(self, array: np.ndarray) -> Any:
        narrow = array.dtype == np.int64 and not CONTEXT.callers_x64
        return put(array.astype(np.int32) if narrow else array)

    def array(self, tensor: Any) -> np.ndarray:
        return np.asarray(tensor)

    def is_tensor(self, item: Any) -> bool:
        return isinstance(item, jax.Array) and not jnp.issubdtype(item.dtype, jax.dtypes.prng_key)

    def dtype(self, tensor: Any) -> str:
        return _name(tensor.dtype)

    def vjp(self, function: Native, primals: Sequence[Any]) -> Pull:
        outputs, vjp = jax.vjp(function, *primals)
        spreads = [_sharded(y) or (lambda dy: dy) for y in outputs]  # an explicit sharding is part of a type
        # JAX multiplies a cotangent by f', where the others use its conjugate.
        return lambda cotangents: _conjugates(vjp(_conjugates(list(map(operator.call, spreads, cotangents)))))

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
