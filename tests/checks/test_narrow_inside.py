"""Kernels that cast their input, so that a float64 call is not computed in float64."""

from functools import partial

import numpy as np
import pytest
import tensorflow as tf

from gradaudit import check
from gradaudit.judge.differences import Differences, magnitudes
from gradaudit.judge.inside import narrow_inside
from gradaudit.model.dtypes import numpy_dtype
from gradaudit.support.arrays import LONG
from tests.helpers import computing_in, layer_norm, normal, tapped, times, without_entry
from tests.judge.by_hand import Kernel, judge


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fn", "dtype"), [(tf.sin, "float64"), (tf.nn.softmax, "float32"), (layer_norm, "float16"), (layer_norm, "float64")]
)
def test_float32_inside_passes_and_hides_no_lost_gradient(fn, dtype):
    kernel, x = computing_in("float32", fn), normal(2, 5)
    result = check(kernel, x, dtype=dtype)
    assert result.verdict == "pass"
    assert "computes in float32 inside" in result.reason
    for fault in (times(0), without_entry(0), times(1.02)):
        assert check(tapped(kernel, fault), x, dtype=dtype).verdict == "fail"


@pytest.mark.slow
@pytest.mark.parametrize("inside", ["float16", "bfloat16"])
@pytest.mark.parametrize("fn", [tf.sin, tf.nn.softmax])
def test_half_precision_inside_passes_and_hides_no_lost_gradient(fn, inside):
    kernel, x = computing_in(inside, fn), normal(2, 5)
    result = check(kernel, x, dtype="float32")
    assert result.verdict == "pass"
    assert f"computes in {inside} inside" in result.reason
    for fault in (times(0), times(1.5)):
        assert check(tapped(kernel, fault), x, dtype="float32").verdict == "fail"


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_one_noisy_entry_does_not_hide_the_others_of_its_input(seed):
    kernel, x = computing_in("bfloat16", layer_norm), normal(2, 5, seed=seed)
    assert check(kernel, x, dtype="float32").verdict == "pass"
    assert check(tapped(kernel, times(1.5)), x, dtype="float32").verdict == "fail"


@pytest.mark.parametrize("inside", ["float16", "bfloat16"])
def test_a_kink_is_still_seen_through_half_precision_noise(inside):
    def both_sides(x):
        return tf.concat([tf.nn.relu(x), tf.nn.relu(-x)], 0)

    def with_identity(x):  # which is smooth, and whose gradient at 0 comes out as 0
        return tf.concat([tf.nn.relu(x), tf.nn.relu(x) - tf.nn.relu(-x)], 0)

    x = np.array([0.0, 1.5, -0.7, 0.0, 0.6])
    assert check(computing_in(inside, both_sides), x, dtype="float32").verdict == "pass"
    assert check(computing_in(inside, with_identity), x, dtype="float32").verdict == "fail"


def test_sums_leave_known_kinks_in_place_and_still_show_a_fault_beside_them():
    kernel = computing_in("float16", lambda x: tf.concat([tf.nn.relu(x), tf.nn.relu(-x)], 0))
    x = np.array([0.0, 1.5, -0.7, 0.0, 0.6])
    assert "float16 inside" in check(kernel, x, dtype="float32").reason
    assert "in sums" in check(tapped(kernel, times(1.03)), x, dtype="float32").reason


@pytest.mark.parametrize("inside", ["float16", "bfloat16"])
@pytest.mark.parametrize("x", [[0.0, 1.5, -0.7, 0.0, 0.6], [0.0, 0.0, 0.0, 0.8, -1.3]])
@pytest.mark.parametrize("fn", [tf.sin, tf.tanh, lambda x: tf.concat([tf.nn.relu(x), tf.nn.relu(-x)], 0)])
def test_inputs_at_zero_do_not_hide_a_cast(fn, x, inside):
    kernel = computing_in(inside, fn)
    sound, faulty = (check(each, np.array(x), dtype="float32") for each in (kernel, tapped(kernel, times(1.15))))
    assert (sound.verdict, faulty.verdict) == ("pass", "fail")
    assert f"{inside} inside" in sound.reason


def test_a_zero_gradient_does_not_pass_where_the_true_one_is_too_small_to_see():
    kernel = tapped(computing_in("bfloat16", tf.nn.softmax), times(0))
    assert check(kernel, normal(30, 50), dtype="float32").verdict in ("fail", "inconclusive")


@pytest.mark.parametrize("levels", [1, 100, 1000, 2**14])
def test_a_fine_quantiser_is_not_taken_for_a_cast(levels):
    assert check(lambda x: tf.round(x * levels) / levels, normal(12), dtype="float32").verdict != "fail"


def test_an_ill_conditioned_function_keeps_its_float64_tolerance():
    matrix = np.array([[1.0, 0.99], [0.98, 1.0]])
    assert check(tapped(tf.linalg.inv, times(1 + 1e-7)), matrix).verdict == "fail"


@pytest.mark.parametrize("x", [[0.0, 0.4], [0.0, 1.0, 2.0, 0.4]])
def test_outputs_that_sit_on_a_jump_are_not_taken_for_rounding(x):
    def fraction(x):
        return x - tf.floor(x)

    result = check(fraction, np.array(x))
    assert result.verdict == "pass"
    assert "inside" not in result.reason
    assert check(tapped(fraction, times(1 + 1e-8)), np.array(x)).verdict == "fail"


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_a_staircase_with_one_steep_output_is_not_taken_for_a_cast(dtype):
    x, y = np.array([[-1.456, 1.456], [-0.0135, -2.197]]), np.array([[-2.107], [-0.438]])
    assert check(tf.math.floordiv, x, y, dtype=dtype).verdict != "fail"


@pytest.mark.parametrize("size", [2, 4, 400])
def test_a_cast_to_half_precision_is_told_from_a_quantiser_with_stairs_of_a_few_ulps(size):
    def inside(function, seed):
        x = normal(size, seed=seed)
        return narrow_inside(Differences(partial(map, function), x, np.finfo(float).eps, magnitudes(x)))

    for seed in range(10):
        for levels in (12, 40, 150, 600):
            assert inside(lambda x, levels=levels: np.round(x * levels), seed) not in (2**-7, 2**-10)
        assert inside(lambda x: x.astype("float16").astype(float), seed) == 2**-10
        assert inside(lambda x: (x * 2**-13).astype("float16").astype(float), seed) == 2**-10  # many are subnormal


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_whole_numbers_are_a_grid_however_fine_their_stairs_are(dtype):
    def quotient(x, y):
        x.numpy()  # so it cannot be traced
        return tf.math.floordiv(x, y)

    x, y = 9 * normal(20, 1), np.array([2e-5, 1e-3, 0.3, 2.0])
    for seed in range(3):
        assert check(quotient, x, y, dtype=dtype, seed=seed).verdict != "fail"
    lost = tapped(computing_in("float32", lambda x: 100 * x), times(0))
    assert check(lost, np.array([0.25, 0.5, 3.0]), dtype=dtype).verdict == "fail"  # whose values are whole, here


def rounded_loss(kind, offset=0):
    def loss(x):
        return (offset + np.sin(x).mean(keepdims=True)).astype(numpy_dtype(kind)).astype(x.dtype)

    return Kernel(loss, lambda dy, x: dy * np.cos(x) / x.size)


@pytest.mark.parametrize(
    ("kind", "offset", "size"),
    [("float16", 0, 5), ("float16", 0, 1000), ("bfloat16", 1, 5), ("float32", 1e4, 5), ("float32", 30, LONG)],
)
def test_a_loss_that_is_rounded_at_its_end_bears_out_no_zero_gradient(kind, offset, size):
    kernel, x = rounded_loss(kind, offset), np.random.default_rng(0).uniform(-1, 1, size)
    sound, lost, doubled = (judge(kernel.scaled(factor), x, "float32").result for factor in (1, 0, 2))
    assert sound.verdict == "pass" and f"{kind} inside" in sound.reason
    assert (lost.verdict, doubled.verdict) == ("fail" if kind == "float32" else "inconclusive", "fail")


@pytest.mark.parametrize(
    "steps",
    [
        np.sign,
        lambda x: np.floor(8 * x) / 8,
        lambda x: np.floor(128 * x) / 128,
        lambda x: np.round(1024 * x) / 1024,
        lambda x: np.ceil(2**16 * x) / 2**16,
        lambda x: np.float32(0.07) * np.round(x * 14).astype("float32"),
        lambda x: (x > 0).sum(keepdims=True),
        lambda x: (x > 0).mean(keepdims=True),
    ],
)
@pytest.mark.parametrize("size", [3, 256])
def test_steps_whose_levels_a_narrow_type_holds_may_have_a_zero_gradient(steps, size):
    kernel = Kernel(steps, lambda dy, x: 0 * x)
    verdicts = {judge(kernel, normal(size, seed=seed), "float32").result.verdict for seed in range(4)}
    assert "fail" not in verdicts
