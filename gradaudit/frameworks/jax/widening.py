"""JAX code without its rounding: its jaxpr, evaluated with other dtypes."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import jax
import jax.extend.core as core
import jax.numpy as jnp
import numpy as np

from gradaudit.frameworks.interface.unrounding import CENTRES, INTEGER, SHORT_INTEGERS, Quantisers, Removal, Unrounded

_CALLS = ("jit", "pjit", "closed_call", "call", "remat2", "checkpoint", "custom_jvp_call", "custom_vjp_call")
# These read bits, or run code that is not in the jaxpr, and so keep their dtypes.
_OPAQUE = ("bitcast_convert_type", "nextafter", "pallas_call", "ffi_call", "pure_callback", "io_callback", "shard_map")
# By the bits of their exponent and mantissa.
_FORMATS = {(8, 23): "float32", (8, 7): "bfloat16", (5, 10): "float16", (4, 3): "float8_e4m3fn", (5, 2): "float8_e5m2"}


class JaxUnrounded(Unrounded):
    def __call__(self, *tensors: Any) -> list[Any]:
        return self._compiled(*tensors)

    @staticmethod
    def cast(tensor: Any, dtype: str) -> Any:
        return tensor.astype(dtype)

    def look(self, tensors: Sequence[Any]) -> None:
        jax.eval_shape(self._evaluated, *tensors)

    @cached_property
    def _compiled(self) -> Any:
        return jax.jit(self._evaluated)

    def _evaluated(self, *tensors: Any) -> list[Any]:
        traced = jax.make_jaxpr(lambda *given: self.function(*given))(*tensors)
        return _Evaluator(self.removal).run(traced, tensors)


class _Evaluator:
    def __init__(self, removal: Removal) -> None:
        self._removal, self._quantisers = removal, Quantisers(removal, lambda array, x: array.astype(x.dtype))

    def run(self, traced: Any, arguments: Sequence[Any]) -> list[Any]:
        jaxpr, constants = getattr(traced, "jaxpr", traced), getattr(traced, "consts", ())
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *arguments], strict=True))

        def read(variable: Any) -> Any:
            value = variable.val if isinstance(variable, core.Literal) else values[variable]
            own = variable.aval.dtype
            return value if (wide := self._widened(own)) == own else jnp.asarray(value, wide)

        for equation in jaxpr.eqns:
            values.update(zip(equation.outvars, self._apply(equation, list(map(read, equation.invars))), strict=True))
        return list(map(read, jaxpr.outvars))

    def _apply(self, equation: Any, inputs: list[Any]) -> Sequence[Any]:
        primitive, params, kinds = equation.primitive, equation.params, [each.aval.dtype for each in equation.invars]
        if primitive.name in _CALLS:
            return self.run(params.get("jaxpr") or params["call_jaxpr"], inputs)
        if inputs and _is_float(inputs[0]) and (found := self._without_rounding(equation, inputs[0])) is not None:
            return [found]
        if primitive.name in _OPAQUE:
            inputs = [jnp.asarray(x, kind) if _is_float(x) else x for x, kind in zip(inputs, kinds, strict=True)]
        else:
            # Levels that were to be integers have stayed floats, and what they meet becomes one too.
            lifted = {k for x, k in zip(inputs, kinds, strict=True) if k.name in SHORT_INTEGERS and _is_float(x)}
            wide = np.dtype(self._removal.precision)
            inputs = [jnp.asarray(x, wide) if kind in lifted else x for x, kind in zip(inputs, kinds, strict=True)]
            params = {key: self._parameter(value, bool(lifted)) for key, value in params.items()}
        results = primitive.bind(*inputs, **params)
        return results if primitive.multiple_results else [results]

    def _without_rounding(self, equation: Any, x: Any) -> Any:
        name, params, quantisers = equation.primitive.name, equation.params, self._quantisers
        if name in CENTRES and quantisers.takes_integer():
            return x + CENTRES[name] + quantisers.error(x, INTEGER)
        if name == "reduce_precision":
            kind = _FORMATS.get((params["exponent_bits"], params["mantissa_bits"]), "")
        elif name == "convert_element_type":
            kind = params["new_dtype"].name
        else:
            return None
        if kind in SHORT_INTEGERS and quantisers.takes_integer():
            return x + quantisers.error(x, INTEGER)
        if "float" not in kind or (wide := self._removal.widened(kind)) == kind:
            return None
        x = jnp.asarray(x, wide)
        return x + quantisers.error(x, kind)

    def _parameter(self, value: Any, is_lifted: bool) -> Any:
        """Dtypes are widened, and so are the bodies of loops and branches."""
        if isinstance(value, np.dtype):
            is_level = is_lifted and value.name in SHORT_INTEGERS
            return np.dtype(self._removal.precision) if is_level else self._widened(value)
        if type(value) is tuple:
            return tuple(self._parameter(each, False) for each in value)
        if not isinstance(value, core.ClosedJaxpr | core.Jaxpr):
            return value
        given = [each.aval for each in getattr(value, "jaxpr", value).invars]
        shapes = [jax.ShapeDtypeStruct(each.shape, self._widened(each.dtype)) for each in given]
        traced = jax.make_jaxpr(lambda *arguments: self.run(value, arguments))(*shapes)
        return traced if isinstance(value, core.ClosedJaxpr) else traced.jaxpr

    def _widened(self, dtype: Any) -> Any:
        return dtype if (wide := self._removal.widened(dtype.name)) == dtype.name else np.dtype(wide)


def _is_float(value: Any) -> bool:
    return jnp.issubdtype(jnp.result_type(value), jnp.floating)
