"""What every back end must do."""

import random

import numpy as np
import pytest

from gradaudit import check, frameworks
from tests.frameworks.dialects import Jax, TensorFlow, Torch
from tests.helpers import REAL_DTYPES, SMALLEST_FAULT, normal

X = normal(3, 4)
DERIVATIVES = ["reverse", "forward", "reverse-reverse", "forward-reverse", "forward-forward"]


@pytest.fixture(params=[TensorFlow, Torch, Jax], ids=lambda kind: kind.name, scope="module")
def f(request):
    pytest.importorskip(request.param.name)
    return request.param()


def verdict(f, fn, *inputs, **options):
    return check(fn, *inputs, backend=f.name, **options).verdict


@pytest.mark.parametrize(("dtype", "shape"), [*((dtype, (3, 4)) for dtype in REAL_DTYPES), ("bfloat16", (130, 80))])
def test_a_planted_fault_is_caught_in_each_dtype(f, dtype, shape):
    def sine(factor):
        return f.with_backward(f.sin, lambda x, dy: f.scale(dy * f.cos(x), factor))

    assert verdict(f, sine(1.0), normal(*shape), dtype=dtype) == "pass"
    assert verdict(f, sine(1 + SMALLEST_FAULT[dtype]), normal(*shape), dtype=dtype) == "fail"


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
def test_complex_conventions(f, dtype):
    z = X + 1j * normal(3, 4, seed=1)
    assert {verdict(f, f.sin, z, dtype=dtype, mode=mode) for mode in DERIVATIVES[:3]} == {"pass"}
    right = f.with_backward(lambda z: z * z, lambda z, dy: 2 * f.conj(z) * dy)
    wrong = f.with_backward(lambda z: z * z, lambda z, dy: 2 * (z.conj() if f.name == "jax" else z) * dy)
    assert verdict(f, right, z, dtype=dtype) == "pass"
    assert check(wrong, z, dtype=dtype, backend=f.name).diagnosis.patterns == ["conjugate"]


@pytest.mark.parametrize(
    ("mode", "dtype"), [(mode, "float64") for mode in DERIVATIVES] + [(mode, "float16") for mode in DERIVATIVES[:3]]
)
def test_every_mode(f, mode, dtype):
    def linearised(x):
        fixed = f.stop(x)
        return f.sin(fixed) + f.cos(fixed) * (x - fixed)

    # `linearised` is right at first order, and wrong at second.
    right, wrong = (f.sin, linearised) if "-" in mode else (linearised, lambda x: x * f.stop(x))
    assert [verdict(f, fn, X[0, :2], mode=mode, dtype=dtype) for fn in (right, wrong)] == ["pass", "fail"]


@pytest.mark.slow
@pytest.mark.parametrize("execution", ["graph", "dynamic", "jit"])
def test_every_execution(f, execution):
    got = [verdict(f, fn, X, dtype="float32", execution=execution) for fn in (f.sin, lambda x: x * f.stop(x))]
    assert got == (["unsupported"] * 2 if (f.name, execution) == ("jax", "dynamic") else ["pass", "fail"])


def test_values_against_a_reference(f):
    assert verdict(f, f.sin, X, mode="value", dtype="float16", reference=np.sin) == "pass"
    assert verdict(f, f.sin, X, mode="value", dtype="float16", reference=f.sin) == "pass"
    assert verdict(f, f.sin, X, mode="value", dtype="float16", reference=np.tanh) == "fail"


def test_nested_inputs_and_outputs_with_integers_and_scalars(f):
    def fn(blind):
        def apply(params, indices, scale):
            b = f.stop(params["b"]) if blind else params["b"]
            return {"picked": f.take(params["w"], indices) * scale, "pair": (f.sin(b), indices)}

        return apply

    inputs = {"w": X, "b": normal(2)}, np.array([2, 0, 2]), np.float64(1.5)
    assert verdict(f, fn(False), *inputs, dtype="float32") == "pass"
    result = check(fn(True), *inputs, dtype="float32", backend=f.name)
    assert (result.worst.input, result.worst.output) == ("params['b']", "y['pair'][0]")
    assert verdict(f, fn(True), *inputs, dtype="float32", wrt=2) == "pass"


def test_the_back_end_and_dtype_follow_from_the_tensors(f):
    result = check(lambda x: x * x, f.tensor(X.astype("float16")))
    assert (result.verdict, result.backend, result.dtype) == ("pass", f.name, "float16")


def test_kinks_raise_no_alarm(f):
    assert verdict(f, f.relu, np.array([0.0, 1.0])) == "pass"
    assert verdict(f, f.relu, np.array([0.0])) == "inconclusive"


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_randomness_is_pinned(f, dtype):
    assert verdict(f, f.dropout, X[0], dtype=dtype) == "pass"
    assert verdict(f, lambda x: f.dropout(2 * x - f.stop(x)), X[0], dtype=dtype) == "fail"


def test_the_callers_global_state_is_left_as_it_was(f):
    def state_after(action):
        f.seed(), random.seed(7), np.random.seed(7)
        f.state()
        action()
        return f.state(), random.random(), np.random.random()

    assert state_after(lambda: verdict(f, f.dropout, X)) == state_after(lambda: None)


def test_a_backward_pass_that_raises_fails_and_a_forward_pass_is_an_error(f):
    assert verdict(f, f.with_backward(f.sin, lambda x, dy: 1 // 0), X) == "fail"
    assert verdict(f, lambda x: 1 // 0, X) == "error"


def test_a_missing_gpu_is_refused(f):
    with pytest.raises(ValueError, match="gpu:99 is not available"):
        verdict(f, f.sin, X, device="gpu:99")


def test_a_missing_gpu_comes_with_the_way_to_install_for_one(f):
    if frameworks.load(f.name).context.count("gpu"):
        pytest.skip("there is a GPU")
    with pytest.raises(ValueError, match=f"sees no GPU; .*CUDA build: pip install .*{f.name}"):
        verdict(f, f.sin, X, device="cuda")
