"""Correct gradients at awkward points."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

from gradaudit import check
from gradaudit.model.case import Case, Source
from gradaudit.ops import catalogue
from gradaudit.sweep import execute
from tests.helpers import REAL_DTYPES, normal, tapped, times

SMOOTH = {
    "near a domain edge": (tf.math.log, [2e-3, 1.0]),
    "a huge offset": (lambda x: x + 1000, [0.5, -0.25]),
    "high frequency": (lambda x: tf.sin(8 * x), [0.3, 1.1, -0.7]),
    "one NaN output": (tf.sqrt, [-1.0, 4.0]),
    "an infinite slope beside a finite one": (tf.sqrt, [0.0, 4.0]),
    "a gradient that cancels to zero": (lambda x: x / tf.abs(x), [0.37, -1.9, 0.011]),
    "a sum that cancels to zero": (lambda x: tf.reduce_sum(x - tf.reduce_mean(x)), [0.3, 1.7, -0.9]),
    "None for a true zero": (tf.round, [0.3, 1.2]),
    "float32 inside": (lambda x: tf.cast(tf.exp(tf.cast(x, tf.float32)), x.dtype), [0.3, -1.2]),
    "a kink in some entries": (tf.nn.relu6, [0.0, 6.0, 3.0]),
    "once differentiable": (tf.nn.elu, [0.0]),
}
HALF, WIDE = REAL_DTYPES[:2], REAL_DTYPES[2:]
# Each with the dtypes in which it passes. In the others there is nothing to judge, or no digit is left.
AWKWARD = {
    "a kink": (tf.abs, [0.0], []),
    "a small kink": (lambda x: tf.nn.leaky_relu(x, 0.9375), [0.0, 0.0], []),
    "a jump": (tf.floor, [3.0], []),
    "a jump far out": (tf.floor, [2048.0], []),
    "a tie": (tf.reduce_max, [0.5, 0.5, 0.5], []),
    "a tie that no single input reveals": (lambda x: tf.sort(x)[1], [0.5, 0.5, 0.5], REAL_DTYPES),
    "a wide hidden tie": (lambda x: tf.sort(x)[4], [0.5] * 9, REAL_DTYPES),
    "the tip of a cone": (tf.norm, [0.0, 0.0], []),
    "a singular product": (lambda x: tf.sqrt(x[0] * x[1]), [0.0, 2.0], []),
    "saturation": (tf.tanh, [4.0], WIDE),
    "deep saturation": (tf.sigmoid, [15.0], ["float16", *WIDE]),
    "a saturated softmax": (tf.nn.softmax, [9.0, 0.0], WIDE),
    "a confident cross-entropy": (lambda x: -tf.nn.log_softmax(x)[0], [7.4, 0.0], WIDE),
    "overflow": (tf.exp, [12.0, 100.0], ["bfloat16", *WIDE]),
    "underflow": (tf.exp, [-20.0], REAL_DTYPES),
    "a kink within rounding distance": (lambda x: tf.nn.relu(x[0] * x[1] - x[2]), [1.1, 1.3, 1.43], HALF),
    "straight through": (lambda x: x + tf.stop_gradient(tf.round(4 * x) / 4 - x), [0.3, 0.55], REAL_DTYPES),
}


@pytest.mark.parametrize("dtype", REAL_DTYPES)
@pytest.mark.parametrize("name", SMOOTH)
def test_passes(name, dtype):
    fn, x = SMOOTH[name]
    result = check(fn, np.array(x), dtype=dtype)
    assert result.verdict == "pass", result.reason


@pytest.mark.parametrize("dtype", REAL_DTYPES)
@pytest.mark.parametrize("name", AWKWARD)
def test_raises_no_alarm(name, dtype):
    fn, x, passing = AWKWARD[name]
    for mode in ("reverse", "reverse-reverse"):
        result = check(fn, np.array(x), dtype=dtype, mode=mode)
        assert result.verdict == ("pass" if dtype in passing else "inconclusive"), result.reason


def standardized(x):
    return (x - tf.reduce_mean(x)) * tf.math.rsqrt(tf.math.reduce_variance(x) + 1e-3)


@pytest.mark.parametrize(
    ("fn", "x", "dtype", "seed"),
    [
        (tf.nn.softmax, [-1.88158407, 1.22262787], "float16", 402),
        (tf.nn.softmax, [2.10810965, 5.11202197], "float16", 435),
        (tf.nn.softmax, [-0.30981975, 2.64865014], "float32", 470),
        (standardized, [1.93441596, 2.02935054], "float16", 47),
        (standardized, [1.93441596, 2.02935054], "float32", 47),
    ],
)
def test_cotangents_that_nearly_cancel_raise_no_alarm_and_hide_no_fault(fn, x, dtype, seed):
    assert check(fn, np.array(x), dtype=dtype, seed=seed).verdict == "pass"
    assert check(tapped(fn, times(1.5), dtype), np.array(x), dtype=dtype, seed=seed).verdict == "fail"


@pytest.mark.parametrize("x", [1e-30, 1e-8, 3e5, 1e15])
def test_tiny_and_huge_inputs_pass(x):
    assert {check(fn, np.array([x]), dtype="float32").verdict for fn in (tf.math.log, tf.sqrt, tf.abs)} == {"pass"}


def test_an_ill_conditioned_inverse_raises_no_alarm():
    hilbert = 1 / (np.add.outer(np.arange(4), np.arange(4)) + 1 + np.arange(4) / 50)
    assert check(tf.linalg.inv, hilbert).verdict == "pass"
    assert check(tf.linalg.inv, hilbert, dtype="float32").verdict in ("pass", "inconclusive")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_large_network_whose_units_flip_in_half_precision_passes(dtype):
    result = check(lambda x, w: tf.nn.relu(x @ w), normal(64, 64), normal(64, 64, seed=1), dtype=dtype)
    assert result.verdict == "pass", result.reason


def test_a_point_with_no_derivative_is_not_a_pass():
    result = check(tf.abs, np.zeros(3))
    assert result.verdict == "inconclusive"
    assert "no derivative" in result.reason


def test_judged_entries_are_counted():
    result = check(tf.nn.relu, np.array([0.0, 1.0, -1.0]))
    assert (result.verdict, result.judged, result.entries) == ("pass", 8, 9)


def test_a_quantiser_is_judged_by_its_rule_if_one_is_declared():
    x = np.array([0.3, -7.0, 1.2], "float32")
    quantise = tf.quantization.fake_quant_with_min_max_args
    assert check(quantise, x).oracle == "unrounded"
    assert check(quantise, x, gradient=lambda dy, x: dy * (abs(x) < 6)).verdict == "pass"
    assert check(quantise, x, gradient=lambda dy, x: dy).worst.index == [1]


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.1, "fail")])
def test_a_fused_quantiser_with_a_trained_range(factor, verdict):
    def layer(x, low, high):
        return tf.tanh(tf.quantization.fake_quant_with_min_max_vars(x, low, high))

    result = check(tapped(layer, times(factor)), normal(20).astype("float32"), np.float32(-1.1), np.float32(1.3))
    assert (result.verdict, result.oracle) == (verdict, "unrounded")


def test_an_undeclared_symmetric_matrix_is_inconclusive():
    result = check(tf.linalg.cholesky, np.array([[2.0, 0.6], [0.6, 1.0]]))
    assert result.verdict == "inconclusive"
    assert "symmetric=True" in result.reason


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_traced_random_function_is_pinned(dtype):
    dropout = lambda x: tf.nn.dropout(x, 0.5)  # noqa: E731
    assert check(dropout, normal(6), dtype=dtype, execution="graph").verdict == "pass"
    doubled = lambda x: dropout(2 * x - tf.stop_gradient(x))  # noqa: E731
    assert check(doubled, normal(6), dtype=dtype, execution="graph").verdict == "fail"


@pytest.mark.slow
def test_masks_that_differ_between_dtypes_only_at_zeros_raise_no_alarm():
    results = [check(lambda x: tf.nn.dropout(x, 0.5), np.array([0.0, 1.0]), dtype="float16", seed=s) for s in range(8)]
    assert "fail" not in {result.verdict for result in results}


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "is_wrong"), [(1, False), (1.5, True)])
def test_a_function_that_is_random_only_beside_the_point_is_pinned(factor, is_wrong):
    def leaky(x):
        return tf.where(x > 0, x, x * float(np.random.uniform(0.1, 0.4)))

    result = check(tapped(leaky, times(factor)), np.array([0.03, 2.2, 0]), dtype="bfloat16")
    assert result.verdict == ("fail" if is_wrong else "pass")


def test_a_compilers_own_random_stream_raises_no_alarm():
    def jitter(x):
        return x * tf.cast(tf.random.stateless_uniform(x.shape, [1, 2], 0.9, 1.1), x.dtype)

    assert check(jitter, normal(12) / 2, dtype="bfloat16", execution="jit").verdict == "pass"


def test_a_function_that_cannot_be_pinned_is_inconclusive_with_a_remedy():
    rng = np.random.default_rng(0)
    result = check(lambda x: x * rng.random(3), normal(3))
    assert result.verdict == "inconclusive"
    assert "does not repeat" in result.reason
    assert "stateless seed" in result.reason


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (0, "fail"), (1.5, "fail"), (-1, "fail")])
def test_two_terms_that_cancel_under_several_vectors_raise_no_alarm_and_hide_no_fault(factor, verdict):
    """A softmax over two numbers. With this seed, one entry's terms cancel under four cotangents in a row."""
    softmax = catalogue.ops()["softmax"]
    factors = np.ones((1, 2, 4))
    factors[0, 1, 1] = factor
    op = replace(softmax, target=tapped(tf.nn.softmax, lambda dx: dx * tf.constant(factors, dx.dtype)))
    case = Case("softmax", Source("softmax"), "tensorflow", "bfloat16", "reverse", "eager", seed=905, number=67)
    assert execute.run(case, op).verdict == verdict
