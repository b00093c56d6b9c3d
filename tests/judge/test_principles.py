"""Whatever excuses an error is needed, and hides no fault beside it."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest

from gradaudit.checks import derivative, oracles
from gradaudit.judge import inside, judging, principles, rule
from gradaudit.judge.awkward import Awkward, awkward
from gradaudit.model.causes import Cause
from tests.helpers import ROOT, normal
from tests.judge.by_hand import Kernel, elementwise, judge
from tests.judge.kernels import (
    computing_in,
    like,
    linear,
    median,
    relu,
    sine,
    softmax,
    sqrt,
    tanh,
    tanhshrink,
    tile,
    versine,
    wave,
)

# The doubts about an oracle, and how each is switched off.
DOUBTS = {
    "narrow-inside": (inside, "narrow_inside", lambda *_: None),
    "fixed-grid": (judging, "fixed_grid", lambda *_: False),
    "other-function": (oracles.Oracles, "other_function", lambda *_: 0),
    "chance-distance": (oracles.Oracles, "_chance_distance", lambda *_: 0),
    "wrong-witness": (rule, "is_wrong_witness", lambda *_: False),
    "symmetric-input": (derivative, "symmetric_input", lambda *_: False),
}


def switch_off(name, monkeypatch):
    if name in DOUBTS:
        monkeypatch.setattr(*DOUBTS[name])
    monkeypatch.setattr(principles, "PRINCIPLES", [p for p in principles.PRINCIPLES if principles.name_of(p) != name])


class Example(NamedTuple):
    observe: Callable
    on: str
    off: str


def verdicts(on, off, *args, **options):
    return Example(lambda: judge(*args, **options).result.verdict, on, off)


def values(on, off, function, x, dtype, reference=None):
    return verdicts(on, off, Kernel(function, None), x, dtype, "value", reference=reference or function)


def noisy_sine(offset):
    """Its backward pass adds a large number and takes it away again."""
    return elementwise(np.sin, lambda x: np.cos(x) + like(x, offset(x)) - like(x, offset(x)))


def fast_wave(rate):
    """With no wider version, so that its own differences span much of a period."""

    def wide(function):
        return lambda x: function(rate * x.astype(float))

    return elementwise(wide(np.sin), wide(lambda phase: rate * np.cos(phase))).only_in("float16")


SLOPES = normal(4096)


def _cell(x):
    """Rounding the coordinate puts some points into the next cell."""
    cell, fraction = np.divmod(((x + 1) * 32).astype(float), 1)
    return cell.astype(int) % SLOPES.size, fraction


def _interpolate(x):
    cell, fraction = _cell(x)
    return (np.cumsum(SLOPES)[cell] + SLOPES[cell] * (fraction - 1)) / 32


def _interpolate_backward(dy, x):
    return dy * SLOPES[_cell(x)[0]]


def _mode(x):
    values, counts = np.unique(x, return_counts=True)
    return values[counts.argmax()]


def _geometric_backward(dy, x):
    return dy * np.array([*(x[1::-1] / (2 * np.sqrt(x[0] * x[1]))), 1])


no_witness = partial(Kernel.only_in, part="backward")
clipped_log = elementwise(np.log, lambda x: np.minimum(1 / x, np.finfo(x.dtype).max))
coarse_centre = Kernel(lambda x: x - (x.sum() + 2**22 - 2**22) / x.size, lambda dy, x: dy - dy.mean())
geometric_mean = Kernel(lambda x: np.sqrt(x[0] * x[1]) + x[2], _geometric_backward)
# The float16 next to 0.1, times ten, rounds to 1.
beside_a_pole = elementwise(lambda x: np.cbrt(10 * x - 1), lambda x: 10 / (3 * np.cbrt(10 * x - 1) ** 2))
centred_log = Kernel(np.log, lambda dy, x: dy / x + 0 * (dy / x).sum())
BASES = np.array([-1.5, 3])
powers = elementwise(lambda x: like(x, BASES) ** x, lambda x: like(x, BASES) ** x * np.log(like(x, BASES)))
# Only sums see its slope, and the witness passes those.
swamped_and_wrong_in_half = elementwise(
    lambda x: np.sin(x) + like(x, 3e13), lambda x: np.cos(x) * (1 if x.dtype == np.float64 else 2)
)
wrong_in_float64 = elementwise(np.sin, lambda x: np.cos(x) * (2 if x.dtype == np.float64 else 1))
# The second output is x itself, and autodiff gives it a slope of 0 at 0.
two_relus = Kernel(
    lambda x: np.array([np.maximum(x, 0), np.maximum(x, 0) - np.maximum(-x, 0)]),
    lambda dy, x: dy[0] * (x > 0) + dy[1] * (x != 0),
)
nan_at_four = Kernel(np.sqrt, None, lambda dx, x: np.where((x == 4) & (dx == 1), np.nan, dx * 0.5 / np.sqrt(x)))
triangle_sum = Kernel(lambda x: np.tril(x).sum(), lambda dy, x: dy * (np.tri(2) + np.tri(2).T) / 2)
other_in_float64 = wave._replace(forward=lambda x: wave.forward(x) * (1.01 if x.dtype == np.float64 else 1))
own_choice = Kernel(
    lambda x: x[int(x.dtype != np.float64)], lambda dy, x: dy * np.eye(x.size)[int(x.dtype != np.float64)]
)


def _window(x):
    return slice(2, 4) if x.dtype == np.float64 else slice(0, 2)


own_window = Kernel(
    lambda x: np.array([x[_window(x)].max(), x[4]]),
    lambda dy, x: dy[0] * np.eye(5)[_window(x)][x[_window(x)].argmax()] + dy[1] * np.eye(5)[4],
)
# The witness sums in pairs, and so has none of the running sum's noise.
exact_in_float64 = tile(20000)._replace(
    backward=lambda dy, x: dy.T.copy().sum(1) if x.dtype == np.float64 else np.cumsum(dy, 0)[-1]
)
cancelled_constants = Kernel(
    lambda x: x * (like(x, 0.1) + like(x, 0.2)) - x * like(x, 0.3) + 1,
    lambda dy, x: dy * (like(x, 0.1) + like(x, 0.2) - like(x, 0.3)),
)
eighth_power = elementwise(
    lambda x: (x * like(x, 1.0039)) ** 8, lambda x: 8 * (x * like(x, 1.0039)) ** 7 * like(x, 1.0039)
)
sawtooth = elementwise(lambda x: abs((x + 1) * 8 % 2 - 1), lambda x: np.where((x + 1) * 8 % 2 < 1, -8, 8))
straight_through = elementwise(lambda x: np.round(4 * x) / 4, np.ones_like)
five_decimals = elementwise(lambda x: np.round(x, 5), np.zeros_like)
mode = Kernel(_mode, lambda dy, x: dy * (np.arange(x.size) == np.argmax(x == _mode(x))))

# For each rule, sound kernels that get the first verdict with it, and the second without.
NEEDED = {
    "kernel-noise": {
        "a long sum": verdicts("pass", "fail", exact_in_float64, [0.3, 0.4], "float32"),
        "huge terms": verdicts("pass", "fail", noisy_sine(lambda x: 2e4 * x * x), [1.3, -1.04], "float32"),
        "a small entry": verdicts("pass", "fail", noisy_sine(lambda x: 24), [0.305, -1.04], "float16"),
    },
    "ill-conditioned": {
        "a wave": verdicts(
            "pass", "fail", wave.only_in("float32"), 30 * normal(200), "float32", reference=wave.forward
        ),
        "rounded across a kink": verdicts("inconclusive", "fail", sawtooth, [-0.044, -0.013, -0.001], "bfloat16"),
        "a value": values("pass", "fail", wave.forward, [1.3, 2.7], "float16"),
        "a value at a jump": values("inconclusive", "fail", lambda x: np.floor(10 * x), [0.1], "float16"),
    },
    "large-terms": {
        "a tail": verdicts("pass", "fail", tanh, [4.049, 2.055, -2.653], "bfloat16"),
        "a tail with no witness": verdicts("pass", "fail", no_witness(tanh, "float16"), [6.0, 0.5], "float16"),
        "near a zero": verdicts("inconclusive", "fail", tanhshrink, [2e-4, -1e-4], "float32"),
        "a gradient of zero": verdicts("pass", "fail", cancelled_constants, [0.049], "float16"),
        "a value's drift": values("pass", "fail", lambda x: np.cumsum(x)[-1], abs(normal(100000)), "float32", np.sum),
    },
    "shared-forward": {
        "a rounded weight": verdicts("pass", "fail", linear(lambda x: 1 - like(x, 0.99)), [5.78, 0.55], "bfloat16"),
        "a small one": verdicts("pass", "fail", linear(lambda x: 1 - like(x, [0, 0.99])), [0.9, -0.3], "bfloat16"),
    },
    "no-derivative": {
        "a staircase": verdicts("inconclusive", "fail", straight_through, [0.3, 0.55]),
        "a median": verdicts("pass", "fail", median, [0.5] * 51),
        "a mode": verdicts("pass", "fail", mode, [1.5, 1.5, 0.25, 1.5]),
    },
    "not-finite": {
        "dead outputs": verdicts("pass", "fail", sqrt, np.linspace(-1, 4, 300)),
        "an infinite slope": verdicts("pass", "fail", sqrt, [0, 4]),
        "one that spreads": verdicts("pass", "fail", geometric_mean, [0, 2, 1]),
        "an isolated point": verdicts("pass", "fail", powers, [2, 0.5]),
        "beside a pole": verdicts("pass", "fail", beside_a_pole, [0.1, 3], "float16"),
        "an overflow that spreads": verdicts("pass", "fail", centred_log, [1e-5, 1, 2], "float16"),
        "an overflow": verdicts("pass", "fail", elementwise(np.log, lambda x: 1 / x), [1e-5, 1], "float16"),
    },
    "blind-oracle": {
        "a flat one": verdicts("inconclusive", "fail", versine.only_in("bfloat16"), [0.0, 0.031], "bfloat16"),
        "a fast wave": verdicts("pass", "fail", fast_wave(24), normal(12), "float16"),
        "a frozen sum": verdicts("inconclusive", "fail", coarse_centre.only_in("float32"), normal(300), "float32"),
    },
    "narrow-inside": {"float32": verdicts("fail", "pass", computing_in("float32", softmax).scaled(0), normal(4))},
    "fixed-grid": {"five decimals": verdicts("inconclusive", "fail", five_decimals, 5 * normal(4))},
    "other-function": {"1% off": verdicts("pass", "fail", other_in_float64, normal(3), "float32")},
    "chance-distance": {
        "a choice": verdicts("pass", "inconclusive", own_choice, [1, 1.05], "bfloat16"),
        "one between neighbours": verdicts("pass", "inconclusive", own_choice, [1, 1.008], "bfloat16"),
        "one between ties": verdicts("pass", "inconclusive", own_choice, [1, 1, 2], "bfloat16"),
    },
    "wrong-witness": {"doubled": verdicts("pass", "inconclusive", wrong_in_float64, normal(300), "float32")},
    "symmetric-input": {"a triangle": verdicts("inconclusive", "fail", triangle_sum, [[2, 0.6], [0.6, 1]])},
}
# What the principles come to before a comparison, and in sums over many entries.
OTHERS = {
    "noise": ("inconclusive", elementwise(lambda x: np.sin(1e15 * x), np.zeros_like), [0.3, 0.7]),
    "a kink": ("inconclusive", elementwise(abs, np.sign), [0]),
    "an overflow": ("pass", clipped_log, [1e-5, 1], "float16"),
    "a biased value": ("pass", eighth_power, [1.956, -0.523], "bfloat16"),
    "a weakened fit": ("pass", Kernel(_interpolate, _interpolate_backward), abs(normal(3000)) / 2, "float16"),
    "noise in sums": ("pass", noisy_sine(lambda x: 32).only_in("bfloat16"), normal(3000), "bfloat16"),
    "a tail in sums": ("pass", tanh.only_in("bfloat16"), 2 * normal(3000), "bfloat16"),
    "an ignored input": ("pass", cancelled_constants, normal(300, seed=9), "bfloat16"),
    "another choice in the witness": ("pass", own_choice, [1, 1.005], "float16"),
    "such a witness at a tie": ("pass", own_window, [1, 1, 0.5, 1.05, 2], "bfloat16"),
    "too sensitive": ("inconclusive", tanh, [5.0], "float16"),
    "a long sum with no witness": ("pass", no_witness(tile(20000), "float32"), [0.3, 0.4], "float32"),
    "NaN beside infinite slopes": ("fail", nan_at_four, [0] * 9 + [4, 1], "float64", "forward"),
    "a smooth output beside a kink": ("fail", two_relus, [0, 1.5]),
}


@pytest.mark.parametrize(("name", "case"), [(name, case) for name, cases in NEEDED.items() for case in cases])
def test_its_example_flips_without_it(name, case, monkeypatch):
    example = NEEDED[name][case]
    assert example.observe() == example.on
    switch_off(name, monkeypatch)
    assert example.observe() == example.off


@pytest.mark.parametrize("name", OTHERS)
def test_an_awkward_kernel_gets_its_verdict(name):
    verdict, *case = OTHERS[name]
    assert judge(*case).result.verdict == verdict


@pytest.mark.parametrize(("rate", "seed", "size"), [(100, 3, 6), (100, 6, 40), (200, 3, 6), (200, 5, 40)])
def test_a_sum_over_whole_periods_raises_no_alarm_and_passes_no_fault(rate, seed, size):
    x = np.random.default_rng(seed).uniform(-1.4, 1.4, size)
    assert judge(fast_wave(rate), x, "float16").result.verdict != "fail"
    assert judge(fast_wave(rate).scaled(2), x, "float16").result.verdict != "pass"


def test_a_small_value_may_keep_the_error_of_a_term_near_1():
    assert values("", "", lambda x: np.exp(x) - 1, [-0.0123], "float32", np.expm1).observe() == "pass"


def test_a_reference_may_have_another_slope_at_a_kink():
    problem = judge(relu, [0.0, 1.5], bound=1e-6).judgement.problem
    with np.errstate(all="ignore"):
        assert not judging.by_reference(problem, lambda x, dy: dy * (x >= 0)).failure
        assert judging.by_reference(problem, lambda x, dy: 2 * dy * (x >= 0)).failure


def test_a_mask_is_held_still_so_that_its_jump_does_not_pass_for_rounding():
    """Two inputs, of which the second is compared with 1. The gradient of the first is 30% too large."""
    masked = Kernel(lambda x: np.sin(x[:1]) * (x[1] == 1), lambda dy, x: 1.3 * dy * np.cos(x[0]) * [x[1] == 1, 0])
    problem = judge(masked, [0.3, 1], "float16").judgement.problem
    with np.errstate(all="ignore"):
        assert awkward(problem).found.tolist() == [False, True]
        assert judging.by_differences(problem)[1].failure
        unheld = replace(
            problem, known={awkward.__wrapped__: Awkward(*np.zeros((2, 2), bool))}, find_witness=lambda: None
        )
        assert not judging.by_differences(unheld)[1].failure


@pytest.mark.parametrize(("output", "verdict"), [(1 - 2**-24, "pass"), (1 - 2**-18, "fail")])
def test_a_softmax_of_one_number_may_be_one_rounding_short_of_1(output, verdict):
    def y(x):
        return like(x, 1 if x.dtype == np.float64 else output) + 0 * x

    kernel = Kernel(y, lambda dy, x: y(x) * (dy - dy * y(x)))
    assert judge(kernel, 8 * normal(12), "float32").result.verdict == verdict


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.004, "fail")])
def test_tied_zeros_are_no_bias_and_hide_none(factor, verdict):
    pool = Kernel(lambda x: x.max(1), lambda dy, x: dy[:, None] * (np.arange(2) == x.argmax(1)[:, None]))
    x = [[1.9, -0.7], [0, 0], [-0.9, 0.3]]
    assert judge(computing_in("float32", pool.scaled(factor)), x, "float16").result.verdict == verdict


@pytest.mark.parametrize("ulps", [0.2, 0.55, 1.3, 5])
@pytest.mark.parametrize(("dtype", "eps"), [("bfloat16", 2**-7), ("float16", 2**-10), ("float32", 2**-23)])
def test_a_value_a_few_ulps_of_1_from_zero_raises_no_alarm_and_hides_no_fault(dtype, eps, ulps):
    def elu(negative):
        return lambda x: np.where(x < 0, negative(x), x)

    def verdict(negative):
        return judge(Kernel(elu(negative), None), [-ulps * eps], dtype, "value", reference=elu(np.expm1)).result.verdict

    assert verdict(lambda x: np.exp(x) - like(x, 1)) in ("pass", "inconclusive")
    assert verdict(lambda x: like(x, 1.2) * np.expm1(x)) == "fail"


def test_each_rule_has_an_example_and_the_manual_lists_it():
    manual = (ROOT / "docs/method.md").read_text(encoding="utf-8")
    assert set(NEEDED) == {*map(principles.name_of, principles.PRINCIPLES), *DOUBTS}
    assert set(NEEDED) <= set(re.findall(r"^(?:\| |### )`([a-z-]+)`", manual, re.MULTILINE))
    assert all(f"| `{cause}` |" in manual for cause in Cause if cause.verdict == "inconclusive")


@pytest.mark.parametrize(
    ("kernel", "x", "dtype"),
    [
        (tile(20000).scaled(1.001), [0.3, 0.4], "float32"),
        (no_witness(tile(20000).scaled(1.001), "float32"), [0.3, 0.4], "float32"),
        (noisy_sine(lambda x: 64).scaled(1.5), [0.3, -1.04], "float16"),
        (tanh.scaled(1.2), [-2.267, -4.226], "float16"),
        (tanhshrink.scaled(1.5), [0.073, 0.203, -0.576], "bfloat16"),
        (eighth_power.scaled(1.1), [1.956, -0.523], "bfloat16"),
        (sawtooth.scaled(2), [-0.044, -0.013, -0.001], "bfloat16"),
        (mode.scaled(2), [0.5, 1.5, 2.5], "float64"),
        (versine.scaled(2).only_in("bfloat16"), [0.031, 1.2], "bfloat16"),
        (softmax.scaled(1.5), [1.24, -1.47], "float16"),
        (sqrt.scaled(1.01), np.linspace(-1, 4, 300), "float64"),
        (geometric_mean.scaled(1.01), [0, 2, 1], "float64"),
        (median.scaled(1.01), [0.5, 0.7, 0.9], "float64"),
        (wave.scaled(1.5), [-1.6, -2.65], "float16"),
        (linear(lambda x: 1 - like(x, 0.99)).scaled(1.5), [5.78, 0.55], "bfloat16"),
        (tanh.scaled(1.2).only_in("bfloat16"), 2 * normal(3000), "bfloat16"),
        (coarse_centre.scaled(2).only_in("float32"), normal(300), "float32"),
        (fast_wave(24).scaled(2), normal(12), "float16"),
        (fast_wave(24).scaled(0), normal(12), "float16"),
        (elementwise(lambda x: np.maximum(x, 0), np.ones_like).only_in("float16"), [-0.5, 1.5], "float16"),
        (tanhshrink.scaled(50).only_in("float32"), [0.11], "float32"),
        (triangle_sum.scaled(2), [[2, 0.6], [0.6, 1]], "float64"),
        (wrong_in_float64.scaled(1.1), normal(300), "float32"),
        (other_in_float64.scaled(2), normal(3), "float32"),
        (own_choice.scaled(2), [1, 1.05], "bfloat16"),
        (elementwise(lambda x: 1e-20 * np.maximum(x, 0), lambda x: 1e-20 + 0 * x), [-2.5, 1.5], "float64"),
        (elementwise(lambda x: x, np.ones_like).scaled(5), [0.0], "float64"),
        (beside_a_pole.scaled(1.1), [0.1, 3], "float16"),
        (centred_log.scaled(np.nan), [1e-3, 1, 2], "float16"),
        (powers.scaled([1, np.nan]), [2, 0.5], "float64"),
        (swamped_and_wrong_in_half, normal(40), "bfloat16"),
        (sine.scaled(2), normal(300), "float32"),
        (computing_in("float32", elementwise(lambda x: x + 100, np.zeros_like)), normal(4), "float64"),
    ],
)
def test_none_hides_a_fault_beside_its_example(kernel, x, dtype):
    assert judge(kernel, x, dtype).result.verdict == "fail"
