from dataclasses import dataclass

import numpy as np
import pytest

from gradaudit import check
from tests.frameworks.dialects import Jax
from tests.helpers import normal

jax = pytest.importorskip("jax")
jnp = jax.numpy
X = jnp.asarray(normal(4), "float32")


def test_a_registered_pytree_works_as_input_and_output():
    @jax.tree_util.register_dataclass
    @dataclass
    class Pair:
        left: object
        right: object

    assert check(lambda pair: Pair(pair.left * pair.right, pair.left), Pair(X, X + 1)).verdict == "pass"
    result = check(lambda pair: Pair(pair.left * jax.lax.stop_gradient(pair.right), pair.left), Pair(X, X + 1))
    assert (result.worst.input, result.worst.output) == ("pair.right", "y.left")


def test_float32_runs_with_the_float64_switch_off():
    seen = set()

    def fn(x):
        seen.add((x.dtype.name, jnp.ones(1).dtype.name))
        return jnp.sin(x)

    assert check(fn, X).oracle == "float64"
    assert seen == {("float32", "float32"), ("float64", "float64")}


def test_a_key_passes_through():
    assert check(lambda x, key: x * jax.random.normal(key, x.shape), X, jax.random.key(0)).verdict == "pass"


def test_forward_mode_on_a_custom_vjp_is_unsupported():
    fn = Jax().with_backward(jnp.sin, lambda x, dy: dy * jnp.cos(x))
    assert check(fn, X, mode="forward").verdict == "unsupported"


@pytest.mark.parametrize(("kind", "mode"), [("vjp", "reverse"), ("jvp", "reverse"), ("jvp", "forward")])
@pytest.mark.parametrize(("offset", "cause"), [(0, "verified"), (0.01, "wrong-value"), (np.nan, "wrong-value")])
def test_a_custom_rule_must_return_its_functions_value(kind, mode, offset, cause):
    sine = getattr(jax, f"custom_{kind}")(lambda x: jax.numpy.sin(x))
    if kind == "vjp":
        sine.defvjp(lambda x: (jax.numpy.sin(x) + offset, x), lambda x, dy: (dy * jax.numpy.cos(x),))
    else:
        sine.defjvp(lambda x, dx: (jax.numpy.sin(*x) + offset, dx[0] * jax.numpy.cos(*x)))
    assert check(sine, np.array([0.3, -1.2], "float32"), mode=mode, backend="jax").cause == cause
