"""Choosing the method, and the probe of many inputs at once."""

import numpy as np
import pytest
import tensorflow as tf

import gradaudit
from gradaudit import check
from tests.helpers import audit, normal, tapped, times, without_entry


@pytest.mark.parametrize(
    ("size", "given", "used"), [(6, None, "jacobian"), (6, " Probe", "probe"), (260, "jacobian", "jacobian")]
)
def test_the_method_is_the_one_asked_for_and_finds_a_wrong_entry(size, given, used):
    x = np.linspace(-1, 1, size)
    sound, faulty = (check(fn, x, method=given) for fn in (tf.sin, tapped(tf.sin, without_entry(4))))
    assert (sound.verdict, sound.method, faulty.method) == ("pass", used, used)
    assert (faulty.verdict, faulty.worst.index) == ("fail", [4])


def test_a_definition_chooses_its_method_and_a_case_overrules_it():
    op = gradaudit.op(tf.sin, method="probe")(lambda draw: gradaudit.Args(draw.tensor("x", [3])))
    assert audit(op, "float32", cases=1)[0].method == "probe"
    assert audit(op, "float32", cases=1, method="jacobian")[0].method == "jacobian"


def test_an_unknown_method_and_a_jacobian_past_the_limit_are_refused():
    with pytest.raises(ValueError, match="did you mean 'probe'"):
        check(tf.sin, normal(3), method="prob")
    with pytest.raises(ValueError, match="up to 4,096 input and output numbers, and this case has 5,000"):
        check(tf.sin, normal(5000), method="jacobian")


class TestManyInputs:
    @staticmethod
    def checked(count, dtype, change=None):
        """The result, and how many forward calls it took."""
        calls = []

        def total(weights):
            calls.append(1)
            first = tapped(tf.identity, change)(weights["w11"]) if change else weights["w11"]
            return tf.reduce_sum(tf.sin(tf.concat(list({**weights, "w11": first}.values()), 0)))

        weights = {f"w{number}": normal(4, seed=number) / 2 for number in range(count)}
        return check(total, weights, dtype=dtype, method="probe"), len(calls)

    @pytest.mark.parametrize("dtype", ["float32", "float64"])
    def test_more_inputs_take_hardly_more_calls(self, dtype):
        (few, short), (many, long) = self.checked(20, dtype), self.checked(60, dtype)
        assert (few.verdict, many.verdict, many.judged) == ("pass", "pass", 240)
        assert long - short < 10

    @pytest.mark.parametrize(
        ("dtype", "change"), [("float16", without_entry(2)), ("float32", times(1 + 1e-4)), ("float64", times(1 + 1e-8))]
    )
    def test_the_one_wrong_input_among_them_is_named(self, dtype, change):
        result, _ = self.checked(24, dtype, change)
        wrong = [name for name, gradient in result.gradients.items() if gradient.verdict != "pass"]
        assert result.verdict == "fail" and len(wrong) == 1 and "w11" in wrong[0]


def test_one_forward_pass_serves_every_row_unless_the_backward_pass_is_hand_written():
    torch = pytest.importorskip("torch")
    calls = []

    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.slope = x.cos()
            return x.sin()

        @staticmethod
        def backward(ctx, dy):
            return ctx.slope.mul_(dy)  # as fused kernels do

    def recorded(fn):
        calls.clear()
        result = check(lambda x: calls.append(x.requires_grad) or fn(x), torch.linspace(0, 1, 100).double())
        return result, sum(calls)

    (own, few), (fused, many) = recorded(torch.sin), recorded(Sine.apply)
    assert own.verdict == "pass" and few < 50
    assert fused.gradients["x"].counts == {"right": 10_000} and many > 100
