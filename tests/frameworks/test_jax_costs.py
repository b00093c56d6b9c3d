"""What makes JAX's calls cheap must change no verdict."""

import numpy as np
import pytest

from gradaudit import Args, check, frameworks
from gradaudit.checks.subject import replays
from gradaudit.checks.subject.call import Call
from gradaudit.checks.subject.program import Program
from gradaudit.model import dtypes, names
from gradaudit.model.arguments import Tensor
from tests.helpers import normal

jax = pytest.importorskip("jax")
X = normal(40)


def recompiling(x):
    """A new closure at each call, which JAX compiles as it does the body of an ODE solver's loop."""
    return jax.jit(lambda v: v * v)(x)


def is_traced(x):
    return "Dynamic" in type(getattr(x, "primal", x)).__name__


@pytest.mark.parametrize(("mode", "execution"), [("reverse", "jit"), ("forward", "eager")])
def test_a_function_that_compiles_at_each_call_is_traced_once(mode, execution):
    calls = []
    result = check(lambda x: calls.append(x) or recompiling(x), X, mode=mode, execution=execution, backend="jax")
    assert (result.verdict, result.oracle, result.judged >= X.size**2) == ("pass", "float64", True)
    assert len(calls) < X.size / 2


def test_a_function_that_compiles_once_stays_eager():
    calls = []
    assert check(lambda x: calls.append(is_traced(x)) or x * x, X, mode="forward", backend="jax").verdict == "pass"
    assert sum(calls) == 1 and len(calls) > X.size  # the one trace looks for casts, and gives no values


@pytest.fixture
def program():
    backend = frameworks.load("jax")
    with backend.context.session("cpu", False):
        yield lambda fn: Program.of(Call.bind(backend, fn, Args(Tensor.of("x", X, "float64")), "float64"), "eager")


@pytest.mark.parametrize(
    "change",
    [lambda x: 1e-9 * x, lambda x: x - X, lambda x: x if x[0] else 0],
    ids=["a little off", "right only at the point", "cannot be traced"],
)
def test_a_trace_that_is_another_function_is_no_oracle(program, change):
    eager = program(lambda x: recompiling(x) + (change(x) if is_traced(x) else 0))
    assert replays.for_oracle(eager) is eager


@pytest.mark.parametrize("factor", [1, 1 + 2**-51])
def test_a_trace_stands_in_for_the_code_under_test_only_with_the_same_bits(program, factor):
    calls = []
    subject = program(lambda x: calls.append(x) or recompiling(x) * (factor if is_traced(x) else 1))
    value, product, ones = replays.values(subject), replays.products(subject, False), np.ones(subject.y.size)
    for _ in range(2):
        product(X, ones)
    value(X)
    calls.clear()
    assert np.array_equal(value(2 * X), 4 * X * X) and np.array_equal(product(2 * X, ones), 4 * X)
    assert len(calls) == (0 if factor == 1 else 2)


@pytest.mark.parametrize("dtype", names.DTYPES)
def test_an_array_arrives_as_by_device_put(dtype):
    backend, full = frameworks.load("jax"), normal(3, 4).astype(dtypes.numpy_dtype(dtype))
    with backend.context.session("cpu", False):
        for array in (full, full.T, full[::2, ::-1], full[:0], np.array(full[0, 0]), full[0, 0]):
            got, want = backend.tensor(array), jax.device_put(array)
            assert (got.aval, got.sharding, got.committed) == (want.aval, want.sharding, want.committed)
            assert np.array_equal(np.asarray(got), array)
