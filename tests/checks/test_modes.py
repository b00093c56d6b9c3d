"""Each mode and execution catches a fault that the others cannot see."""

from dataclasses import replace

import numpy as np
import pytest
import tensorflow as tf

import gradaudit
from gradaudit import Args, Invalid, check, frameworks
from gradaudit.checks.entry import examine
from gradaudit.checks.subject.call import Call
from gradaudit.model.arguments import Tensor
from gradaudit.ops import catalogue
from tests.helpers import audit, normal, verdicts, with_backward

X = np.array([0.4, -0.9, 1.3])
DERIVATIVES = ["reverse", "forward", "reverse-reverse", "forward-reverse", "forward-forward"]


def failing(fn, modes=DERIVATIVES):
    results = {mode: check(fn, X, mode=mode) for mode in modes}
    assert verdicts(results.values()) <= {"pass", "fail"}
    return [mode for mode, result in results.items() if result.verdict == "fail"]


def half_blind(fn):
    """`fn` with half its derivative for forward mode, which ignores a custom gradient."""
    return lambda x: (fn(x) + tf.stop_gradient(fn(x))) / 2


@pytest.mark.slow
def test_a_correct_function_passes_in_every_mode():
    assert failing(tf.sin) == []
    z = X + 1j * X[::-1]
    assert {check(lambda z: tf.abs(z) * tf.math.real(z), z, mode=mode).verdict for mode in DERIVATIVES} == {"pass"}


def test_modes_compose_to_third_order():
    def verdict(fn, mode):
        call = Call.bind(frameworks.load("tensorflow"), fn, Args(Tensor.of("x", X, "float64")), "float64")
        return examine(call, mode, "eager", None).result.verdict

    cosine = with_backward(tf.cos, lambda x, dy: -dy * tf.stop_gradient(tf.sin(x)))
    sine = with_backward(tf.sin, lambda x, dy: dy * cosine(x))
    assert verdict(tf.sin, "reverse-forward-reverse") == "pass"
    assert [verdict(sine, "-".join(["reverse"] * order)) for order in (2, 3)] == ["pass", "fail"]


def test_only_value_sees_an_offset():
    shifted = lambda x: tf.sin(x) + 0.01  # noqa: E731
    assert failing(shifted) == []
    assert check(shifted, X, mode="value", reference=np.sin).verdict == "fail"
    assert check(tf.sin, X, mode="value", reference=np.sin).verdict == "pass"


def test_only_reverse_sees_a_wrong_custom_gradient():
    wrong = with_backward(tf.sin, lambda x, dy: dy * (tf.cos(x) + 0.1))
    assert failing(wrong, ["reverse", "forward", "forward-forward"]) == ["reverse"]
    # The offset has no derivative, so second order sees it only by checking the first against the truth.
    assert check(wrong, X, mode="reverse-reverse").reason.startswith("already at first order")


def test_only_forward_sees_a_wrong_tangent():
    fn = with_backward(half_blind(tf.sin), lambda x, dy: dy * tf.cos(x))
    assert failing(fn, DERIVATIVES[:4]) == ["forward"]


def test_only_reverse_reverse_sees_a_wrong_gradient_of_the_gradient():
    cosine = with_backward(tf.cos, lambda x, dy: dy * tf.sin(x))
    assert failing(with_backward(tf.sin, lambda x, dy: dy * cosine(x))) == ["reverse-reverse"]


@pytest.mark.slow
def test_only_forward_reverse_sees_a_wrong_tangent_of_the_gradient():
    cosine = with_backward(half_blind(tf.cos), lambda x, dy: -dy * tf.sin(x))
    assert failing(with_backward(tf.sin, lambda x, dy: dy * cosine(x))) == ["forward-reverse"]


@pytest.mark.slow
def test_only_forward_forward_sees_a_linearised_function():
    def linearised(x):
        fixed = tf.stop_gradient(x)
        return tf.sin(fixed) + tf.cos(fixed) * (x - fixed)

    assert failing(with_backward(linearised, lambda x, dy: dy * tf.cos(x))) == ["forward-forward"]


def test_second_order_covers_the_upstream_gradient():
    result = check(with_backward(tf.sin, lambda x, dy: tf.stop_gradient(dy) * tf.cos(x)), X, mode="reverse-reverse")
    assert (result.verdict, result.worst.input) == ("fail", "upstream dy")


def sampler(draw):
    return Args(draw.tensor("x", (3,)))


def test_only_rejects_sees_an_accepted_input():
    matrix = Invalid("a matrix", lambda draw: Args(draw.tensor("x", (2, 2))), ValueError, "rank")

    def careful(x):
        if x.shape.rank != 1:
            raise ValueError("rank must be 1")
        return tf.sin(x)

    def rejects(target, invalid=matrix):
        return audit(gradaudit.op(target, invalid=[invalid])(sampler), "float32", "rejects", cases=1)[0]

    assert rejects(careful).verdict == "pass"
    assert (rejects(tf.sin).verdict, "was accepted" in rejects(tf.sin).reason) == ("fail", True)
    assert rejects(careful, replace(matrix, raises=KeyError)).verdict == "fail"


@pytest.mark.parametrize(
    ("is_wrong", "caught_by"),
    [
        (lambda x: tf.executing_eagerly(), ["eager"]),
        (lambda x: not tf.executing_eagerly(), ["graph", "dynamic", "jit"]),
        (lambda x: x.shape[0] is None, ["dynamic"]),
        (lambda x: tf.__internal__.get_enclosing_xla_context() is not None, ["jit"]),
    ],
)
def test_each_execution_runs_its_own_way(is_wrong, caught_by):
    fn = with_backward(tf.sin, lambda x, dy: dy * tf.cos(x) * (2 if is_wrong(x) else 1))
    results = {e: check(fn, X, dtype="float32", execution=e).verdict for e in ("eager", "graph", "dynamic", "jit")}
    assert results == {execution: "fail" if execution in caught_by else "pass" for execution in results}


def test_python_control_flow_works_when_traced():
    def branching(x):
        if tf.reduce_sum(x) > 0:
            return x * x
        return -x

    assert check(branching, X, execution="graph").verdict == "pass"


def test_a_lacking_kernel_or_gradient_is_unsupported_and_a_broken_one_fails():
    assert check(tf.nn.lrn, normal(1, 1, 1, 3), dtype="float64").verdict == "unsupported"
    assert check(tf.signal.rfft3d, normal(2, 2, 2)).verdict == "unsupported"
    assert check(tf.nn.lrn, normal(1, 1, 1, 3), dtype="float32", mode="reverse-reverse").verdict == "unsupported"
    broken = check(with_backward(tf.sin, lambda x, dy: {}["key"]), X)
    assert (broken.verdict, "KeyError" in broken.reason, "test_modes.py" in broken.reason) == ("fail", True, True)
    assert check(lambda x: tf.reshape(x, [7]), X).verdict == "error"


def test_a_reference_in_the_framework_has_its_gradient_compared():
    def rounded(slope):
        return with_backward(tf.round, lambda x, dy: slope * dy)

    assert check(rounded(1), X, reference=rounded(1)).verdict == "pass"
    for ours, theirs in ((2, 1), (1, 2)):
        result = check(rounded(ours), X, reference=rounded(theirs))
        assert (result.verdict, result.oracle) == ("fail", "reference gradient")


def test_a_reference_may_choose_otherwise_at_a_kink():
    assert check(tf.nn.relu, np.array([0.0, 1.0]), reference=lambda x: tf.maximum(x, 0)).verdict == "pass"


@pytest.mark.slow
def test_a_declared_symmetric_matrix_is_judged():
    op = catalogue.ops()["cholesky"]
    assert verdicts(audit(op, "float32")) == {"pass"}
    assert verdicts(audit(replace(op, target=half_blind(tf.linalg.cholesky)), "float32")) == {"fail"}


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["reverse-reverse-reverse", "Forward_Reverse_Reverse"])
def test_modes_compose_to_any_order(mode):
    bent = with_backward(tf.sin, lambda x, dy: dy * (tf.cos(x) + (x - tf.stop_gradient(x)) ** 2))
    x = normal(2)
    assert check(bent, x, mode="reverse-reverse").verdict == "pass"
    assert check(tf.sin, x, mode=mode).verdict == "pass"
    assert check(bent, x, mode=mode).verdict == "fail"
    with pytest.raises(ValueError, match="of order 7, and the limit is 6"):
        check(tf.sin, x, mode="-".join(["reverse"] * 7))
