"""Sizes at which sums are long and single slopes are small."""

import numpy as np
import pytest
import tensorflow as tf

from gradaudit import check
from tests.helpers import audit, computing_in, layer_norm, normal, tapped, times, with_backward, without_entry


def running_total(x):
    return tf.cumsum(x)[-1]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("mode", ["reverse", "forward"])
@pytest.mark.parametrize("fn", [layer_norm, tf.nn.log_softmax])
def test_a_kernel_that_computes_in_float32_is_judged_as_one(fn, mode, dtype):
    x = normal(4, 5000)
    result = check(computing_in("float32", fn), x, dtype=dtype, mode=mode)
    assert result.verdict == "pass", result.reason
    assert result.judged > 0.9 * result.entries


@pytest.mark.slow
@pytest.mark.parametrize("fn", [layer_norm, tf.nn.relu])
def test_one_wrong_entry_in_such_a_kernel_is_named(fn):
    x = normal(64, 257)
    x[27, 62] = 1.5
    result = check(tapped(computing_in("float32", fn), without_entry(7001)), x, dtype="float16")
    assert (result.verdict, result.worst.index) == ("fail", [27, 62])


def test_a_mean_that_a_small_step_cannot_move_raises_no_alarm():
    image = np.random.default_rng(0).uniform(0, 1, (257, 3, 128))
    result = check(tf.image.per_image_standardization, image, dtype="float32")
    assert (result.verdict, result.judged) == ("pass", image.size)
    assert result.max_error <= result.tolerance < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_a_long_float32_sum_may_drift_but_not_be_wrong(seed):
    spread = with_backward(lambda b: b * tf.ones(30000, b.dtype), lambda b, dy: running_total(dy))
    assert check(spread, np.array(0.5), dtype="float32", seed=seed).verdict == "pass"
    assert check(tapped(spread, times(1 + 1e-4)), np.array(0.5), dtype="float32", seed=seed).verdict == "fail"


def test_the_value_of_a_long_sum_may_drift_but_no_other():
    def verdict(fn, reference):
        return check(fn, abs(normal(100_000)), dtype="float32", mode="value", reference=reference).verdict

    assert verdict(running_total, np.sum) == "pass"
    assert verdict(lambda x: running_total(x[1000:]), np.sum) == "fail"
    assert verdict(lambda x: tf.sin(x) * (1 + 1e-5), np.sin) == "fail"


@pytest.mark.parametrize("op", ["tile", "conv2d_transpose", "depthwise_conv2d"])
def test_large_cases_grow_only_true_sizes_and_stay_affordable(op):
    (result,) = audit(op, "float32", cases=1, seed=3, large=True)
    grown = {name: value for name, value in result.params.items() if type(value) is int and value > 100}
    assert result.verdict == "pass", result.reason
    assert 127 <= np.prod(list(grown.values())) <= 129**3
    assert not {"stride", "times0", "times1"} & grown.keys()


@pytest.mark.parametrize("fn", [layer_norm, tf.nn.softmax])
def test_a_lost_entry_is_not_excused_by_the_flatness_of_a_saturated_row(fn):
    x = normal(320, 32)
    x[3, 4] = 2.5
    result = check(tapped(computing_in("float32", fn), without_entry(100)), x, dtype="float32")
    assert (result.verdict, result.worst.index) == ("fail", [3, 4])
