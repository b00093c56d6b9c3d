"""Planted faults are caught, located and named."""

import re

import numpy as np
import pytest
import tensorflow as tf

from gradaudit import check
from tests.helpers import REAL_DTYPES, ROOT, SMALLEST_FAULT, normal, tapped, times, with_backward, without_entry


@pytest.mark.parametrize("dtype", REAL_DTYPES)
@pytest.mark.parametrize(("shape", "method"), [((3, 5), "jacobian"), ((40, 50), "probe")])
@pytest.mark.parametrize("everywhere", [False, True])
def test_the_smallest_fault_is_caught_and_the_true_gradient_passes(dtype, shape, method, everywhere):
    x = normal(*shape)
    good = check(tf.tanh, x, dtype=dtype)
    assert (good.verdict, good.method) == ("pass", method)
    assert good.judged + good.gradients["x"].counts.get("faint", 0) == good.entries < 1.01 * good.judged
    assert good.max_error <= good.tolerance
    bad = check(tapped(tf.tanh, times(1 + SMALLEST_FAULT[dtype]), None if everywhere else dtype), x, dtype=dtype)
    assert (bad.verdict, bad.worst.input) == ("fail", "x")
    assert bad.max_error > bad.tolerance


@pytest.mark.parametrize("only", ["float16", None])
def test_one_wrong_entry_among_many_is_named(only):
    x = normal(150, 200) / 2
    result = check(tapped(tf.sin, without_entry(77 * 200 + 123), only), x, dtype="float16")
    assert (result.verdict, result.worst.index, result.worst.theoretical) == ("fail", [77, 123], 0)
    assert "x[77, 123]" in result.reason


@pytest.mark.slow
def test_one_wrong_entry_is_found_among_kinks_and_a_scalar_loss():
    x = normal(3000)
    x[::5], x[1234] = 0, 1
    loss = lambda x: tf.reduce_sum(tf.nn.relu(x))  # noqa: E731
    assert check(loss, x).verdict == "pass"
    assert check(tapped(loss, without_entry(1234)), x).worst.index == [1234]


def test_one_wrong_entry_is_named_in_forward_mode():
    mask = np.arange(2000) == 1500
    result = check(lambda x: tf.where(mask, tf.stop_gradient(x), x) * 2, normal(2000), mode="forward")
    assert (result.verdict, result.worst.index, result.worst.output_index) == ("fail", [1500], [1500])


def test_a_sum_accumulated_in_half_precision_fails():
    def backward(x, dy):
        return tf.cumsum(dy)[-1:]

    assert check(with_backward(lambda x: tf.tile(x, [2000]), backward), np.ones(1), dtype="bfloat16").verdict == "fail"


def test_an_overflow_inside_the_backward_pass_is_not_taken_for_saturation():
    arctangent = with_backward(tf.atan, lambda x, dy: dy / (1 + x * x))
    assert check(arctangent, np.array([200.0]), dtype="float16").verdict == "pass"
    assert check(arctangent, np.array([300.0]), dtype="float16").verdict == "fail"


@pytest.mark.slow
def test_a_bug_at_an_exact_zero_or_tie_is_not_excused():
    at_zero = with_backward(tf.sin, lambda x, dy: dy * tf.cos(x) * tf.abs(tf.sign(x)))
    at_tie = with_backward(tf.reduce_logsumexp, lambda x, dy: dy * (tf.nn.softmax(x) if x[0] != x[1] else x * [1, 0]))
    for dtype in REAL_DTYPES:
        assert check(at_zero, np.array([0.3, 0.0]), dtype=dtype).worst.index == [1]
        assert check(at_tie, np.array([1.0, 1.0]), dtype=dtype).verdict == "fail"


def test_a_kink_does_not_hide_a_bug_beside_it():
    result = check(tapped(tf.nn.relu, times(1.1)), np.array([0.0, 1.0, 0.0, -1.0]), dtype="float16")
    assert (result.verdict, result.worst.index) == ("fail", [1])


def test_a_wrong_gradient_where_the_function_is_flat_fails():
    assert check(with_backward(tf.nn.relu, lambda x, dy: dy), np.array([-0.01])).verdict == "fail"


def lose_last_columns(g):
    return tf.concat([g[:, :-2], 0 * g[:, -2:]], 1)


@pytest.mark.parametrize(
    ("change", "pattern", "words"),
    [
        (times(3.3), "factor", "3.3 times"),
        (times(1 / 6), "factor", "1/6, and 6 is the size of axis 0 of x"),
        (times(6), "factor", "a sum in place of a mean"),
        (times(-1), "sign", "sign flipped"),
        (tf.zeros_like, "zero", "all zeros"),
        (lambda g: None, "missing", "is None"),
        (lambda g: g * np.nan, "nan", "NaN"),
        (tf.transpose, "transpose", "transposed"),
        (lose_last_columns, "tail", "from index 4 along axis 1"),
        (without_entry(-1), "tail", "from index 35 of the flattened"),
        (tf.abs, "nonlinear", "not linear in the cotangent"),
    ],
)
def test_the_pattern_is_named(change, pattern, words):
    diagnosis = check(tapped(tf.exp, change), normal(6, 6) / 3, dtype="float32").diagnosis
    assert diagnosis.patterns == [pattern]
    assert words in diagnosis.hints[0]


def test_a_missing_conjugate_is_named():
    square = with_backward(lambda z: z * z, lambda z, dy: 2 * z * dy)
    assert check(square, normal(3) + 1j * normal(3, seed=1)).diagnosis.patterns == ["conjugate"]


def test_nothing_is_said_where_there_is_no_pattern():
    result = check(with_backward(tf.sin, lambda x, dy: dy * tf.cos(1.7 * x + 0.3)), normal(4, 5))
    assert (result.verdict, result.diagnosis.patterns) == ("fail", [])
    assert len(result.diagnosis.entries) == 4
    assert result.diagnosis.heat_map.theoretical != result.diagnosis.heat_map.numerical


def test_the_example_in_the_manual_gives_what_it_says():
    page, names = (ROOT / "docs/method.md").read_text(encoding="utf-8"), {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    result = names["result"]
    assert f"`{result.verdict}`, with {result.judged} of {result.entries} entries judged: `{result.reason}`" in page
    assert f"which is {result.tolerance:.2g}." in page


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("size", [4, 400])
def test_a_gradient_that_scatters_does_not_pass_for_ill_conditioning(size, dtype):
    rng = np.random.default_rng(0)
    noisy = check(
        np.sin, normal(size), dtype=dtype, backward=lambda dy, x: dy * (np.cos(x) + rng.normal(0, 0.01, size))
    )
    assert noisy.verdict == "fail"
