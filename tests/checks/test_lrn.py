from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

import gradaudit
from gradaudit.ops import catalogue
from tests.helpers import audit, tapped, times, verdicts


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "pattern"), [(0.5, "factor"), (0, "zero"), (1.03, "factor"), (0.97, "factor")])
def test_a_wrong_float16_gradient_fails_in_every_case(factor, pattern):
    target = tapped(tf.nn.local_response_normalization, times(factor), only="float16")
    results = audit(replace(catalogue.ops()["lrn"], target=target), "float16", cases=6)
    assert verdicts(results) == {"fail"}
    assert results[1].diagnosis.patterns == [pattern, "precision"]


def test_float32_is_accurate_and_judged_by_the_reference():
    results = audit("lrn", "float32", cases=20)
    assert {(result.verdict, result.oracle) for result in results} == {("pass", "reference")}
    assert max(result.max_error for result in results) < 1e-5


def test_the_first_case_is_the_fixed_one():
    (result,) = audit("lrn", "float16", cases=1)
    assert result.shapes == {"x": [4, 4, 4, 4]}
    assert [result.params[name] for name in ("depth_radius", "bias", "alpha", "beta")] == [2, 1, 0, 1]
    (jacobian,), _ = gradaudit.compute_gradient(lambda x: tf.reduce_sum(tf.nn.lrn(x, 2, 1, 0, 1)), [tf.zeros([4] * 4)])
    assert np.array_equal(jacobian, np.ones((1, 256)))


def test_a_tolerance_that_would_accept_zero_is_no_pass():
    results = audit("lrn", "float16", tolerance=2.0)
    assert verdicts(results) == {"inconclusive"}
    assert "zero gradient" in results[0].reason


def test_a_reference_that_disagrees_fails_in_both_modes_and_is_not_the_oracle():
    op = catalogue.ops()["lrn"]
    wrong = replace(op, reference=lambda *args, **kwargs: 1.5 * op.reference(*args, **kwargs))
    assert audit(wrong, "float16", "value")[1].verdict == "fail"
    assert {(result.verdict, result.oracle) for result in audit(wrong, "float16")[1:]} == {("fail", "float32")}


@pytest.mark.slow
def test_hundreds_of_correct_cases_raise_no_alarm():
    results = [r for seed in range(10) for r in audit("lrn", ("float16", "float32")[seed % 2], cases=20, seed=seed)]
    assert len(results) == 200
    assert verdicts(results) == {"pass"}
    assert max(result.max_error for result in results) < 0.005
    assert max(result.tolerance for result in results) < 0.05
