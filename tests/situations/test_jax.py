"""Each op takes `faulty`, and is its own sound twin without it."""

import numpy as np
import pytest

from tests.frameworks.dialects import Jax
from tests.helpers import normal
from tests.situations.findings import QUIET, findings

jax = pytest.importorskip("jax")
jnp, with_backward = jax.numpy, Jax().with_backward
X, W = (jnp.asarray(normal(4, 3, seed=seed), "float32") for seed in range(2))


def custom(forward, backward, **options):
    """`forward` returns the result and what it saves."""
    function = jax.custom_vjp(lambda *inputs: forward(*inputs)[0])
    function.defvjp(forward, backward, **options)
    return function


def donating(function, is_donated):
    """JAX's way to write into an argument: the result takes its memory."""
    return jax.jit(function, donate_argnums=0 if is_donated else ())


def overwrites_upstream(faulty):
    multiply = donating(jnp.multiply, faulty)
    return with_backward(jnp.sin, lambda x, dy: multiply(dy, jnp.cos(x))), X


def overwrites_input(faulty):
    cosine = donating(jnp.cos, faulty)
    return with_backward(jnp.sin, lambda x, dy: dy * cosine(x)), X


def interleaved(faulty):
    latest = {}

    def forward(x):
        latest["slope"] = jnp.cos(x)
        return jnp.sin(x), latest["slope"]

    return custom(forward, lambda slope, dy: (dy * (latest["slope"] if faulty else slope),)), X


def second_backward(faulty):
    multiply = donating(jnp.multiply, faulty)
    return custom(lambda x: (jnp.sin(x), jnp.cos(x)), lambda slope, dy: (multiply(slope, dy),)), X


def frozen_input(faulty):
    def forward(x, w):
        is_needed = (x if faulty else w).perturbed
        return x.value * w.value, (x.value if is_needed else jnp.zeros_like(x.value), w.value)

    product = jax.custom_vjp(lambda x, w: x * w)
    product.defvjp(forward, lambda saved, dy: (dy * saved[1], dy * saved[0]), symbolic_zeros=True)
    return product, X, W


def unused_output(faulty):
    def backward(x, upstream):
        used = [not isinstance(dy, jax.custom_derivatives.SymbolicZero) for dy in upstream]
        if faulty and not all(used):
            return (None,)
        slopes = jnp.cos(x), 2 * x
        return (sum(dy * slope for dy, slope, is_used in zip(upstream, slopes, used, strict=True) if is_used),)

    both = jax.custom_vjp(lambda x: (jnp.sin(x), x * x))
    both.defvjp(lambda x: (both(x.value), x.value), backward, symbolic_zeros=True)
    return both, X


def checkpoint(faulty):
    sine = np.sin if faulty else jnp.sin  # numpy cannot be traced
    return with_backward(lambda x: jnp.asarray(sine(x)), lambda x, dy: dy * jnp.cos(x)), X


def upstream_scale(faulty):
    return with_backward(jnp.sin, lambda x, dy: (dy * (abs(dy) > 1e-6) if faulty else dy) * jnp.cos(x)), X


FAILURES = [overwrites_upstream, overwrites_input, interleaved, frozen_input, unused_output]


@pytest.mark.parametrize("op", [*FAILURES, second_backward, checkpoint, upstream_scale])
def test_a_fault_is_named_and_its_twin_is_quiet(op):
    name = op.__name__.replace("_", "-")
    assert findings(*op(faulty=True)) == ("fail" if op in (*FAILURES, upstream_scale) else "pass", [name])
    assert findings(*op(faulty=False)) == QUIET
    assert np.array_equal(X, normal(4, 3).astype("float32"))
