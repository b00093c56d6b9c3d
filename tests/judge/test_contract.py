"""The contract at the top of the judge's loop, clause by clause."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradaudit.judge import principles, rule
from gradaudit.judge.status import Status
from tests.helpers import REAL_DTYPES, normal
from tests.judge.by_hand import Kernel, elementwise, judge
from tests.judge.hazards import FAULTS, HAZARDS, SMOOTH, SPOIL_A_LOSS, beside
from tests.judge.kernels import computing_in, like, sine, softmax, tanh

SEEDED = settings(derandomize=True, deadline=None, database=None, max_examples=8)
SHAPES = [(hazard, loss) for hazard, loss in product(HAZARDS, (False, True)) if not (loss and hazard in SPOIL_A_LOSS)]


def with_factors(kernel, factors):
    return kernel._replace(backward=lambda dy, x: kernel.backward(dy, x) * like(x, factors))


@pytest.mark.slow
@pytest.mark.parametrize("size", [10, 300], ids=["jacobian", "probe"])
@pytest.mark.parametrize(("hazard", "as_loss"), SHAPES)
@SEEDED
@given(
    smooth=st.sampled_from(list(SMOOTH)),
    fault=st.sampled_from(list(FAULTS)),
    dtype=st.sampled_from(REAL_DTYPES),
    start=st.integers(0, 7),
    seed=st.integers(0, 99),
)
def test_a_hazard_changes_no_verdict(hazard, as_loss, size, smooth, fault, dtype, start, seed):
    for factor, verdict in ((1, "pass"), (FAULTS[fault], "fail")):
        kernel, x = beside(SMOOTH[smooth], hazard, size, as_loss, factor, slice(start, start + 3))
        result = judge(kernel, x, dtype, seed=seed).result
        assert result.verdict == verdict, result.reason
    assert start <= result.worst.index[0] < start + 3


@pytest.mark.parametrize(("size", "dtype"), [(10, "float64"), (10, "float16"), (600, "float32")])
@pytest.mark.parametrize("hazard", HAZARDS)
def test_nor_does_it_in_forward_mode(hazard, size, dtype):
    for factor, verdict in ((1, "pass"), (2, "fail"), (np.nan, "fail")):
        result = judge(*beside(sine, hazard, size, False, factor, slice(2, 5)), dtype, "forward").result
        assert result.verdict == verdict, result.reason


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [tanh, computing_in("float32", softmax), sine.only_in("float16")])
@pytest.mark.parametrize("size", [12, 300])
@SEEDED
@given(seed=st.integers(0, 99), factor=st.sampled_from([0, 2, np.nan]))
def test_an_entry_is_right_only_if_another_value_would_have_failed(kernel, size, seed, factor):
    """The smallest such entry is the hardest."""
    x = 3 * normal(size, seed=seed)
    ruling = judge(kernel, x, "float16", seed=seed).judgement.outcome.rulings()[0].whole()
    is_right = (ruling.status == Status.RIGHT) & (abs(ruling.numerical) > 1e-6)
    factors = np.ones(size)
    factors[np.where(is_right, abs(ruling.numerical), np.inf).min(0).argmin()] = factor
    if is_right.any():
        assert judge(with_factors(kernel, factors), x, "float16", seed=seed).result.verdict == "fail"


@pytest.mark.parametrize("amount", [np.nan, np.inf])
def test_a_measurement_that_fails_explains_nothing(amount, monkeypatch):
    def broken(miss, rng):
        yield amount

    monkeypatch.setattr(principles, "PRINCIPLES", [broken, *principles.PRINCIPLES])
    assert judge(sine.scaled(2), normal(3)).result.verdict == "fail"


def test_a_miss_that_the_budget_skips_is_no_pass(monkeypatch):
    monkeypatch.setattr(rule, "_BUDGET", 0)
    result = judge(with_factors(sine, [1, 2, 1]), normal(3)).result
    assert (result.verdict, result.cause, result.judged) == ("inconclusive", "unexamined", 8)


@pytest.mark.parametrize("only", ["bfloat16", None])
@pytest.mark.parametrize("saturated", [8, 40])
def test_a_small_entry_is_examined_however_many_others_miss(saturated, only):
    x = np.array([0.1, 2, *np.linspace(3.2, 4, saturated)])
    halved = tanh._replace(
        backward=lambda dy, x: (
            tanh.backward(dy, x) * np.where((np.arange(x.size) == 1) & (only in (None, x.dtype.name)), 0.5, 1)
        )
    )
    assert judge(tanh, x, "bfloat16").result.verdict == "pass"
    assert judge(halved, x, "bfloat16").result.worst.index == [1]


@pytest.mark.parametrize(("inside", "dtype"), [("float32", "float32"), ("float32", "bfloat16"), ("float32", "float64")])
@pytest.mark.parametrize("term", [np.ones_like, np.sign], ids=["of one sign", "of the input's sign"])
def test_a_term_that_no_single_entry_shows_is_judged_in_sums(term, inside, dtype):
    def kernel(share):
        def forward(x):
            return 4 * np.sin(x[0]) + (term(x) * x)[1:].sum() / like(x, x.size) + 30

        def backward(dy, x):
            return dy * np.concatenate([4 * np.cos(x[:1]), share * term(x)[1:] / x.size])

        return computing_in(inside, Kernel(forward, backward))

    x = np.concatenate([[0.5], normal(60_000)])
    sound = judge(kernel(1), x, dtype).result
    assert sound.verdict == "pass"
    assert sound.judged < 100 < sound.gradients["x"].counts["in-sums"]
    assert judge(kernel(0), x, dtype).result.verdict == "fail"


@pytest.mark.parametrize("size", [6, 400])
def test_what_sums_cannot_vouch_for_either_is_inconclusive(size):
    swamped = Kernel(lambda x: np.sin(x) + like(x, 1e20) * (np.arange(size) > 0), sine.backward)
    result = judge(swamped, normal(size)).result
    assert (result.verdict, result.cause) == ("inconclusive", "too-faint")


@pytest.mark.parametrize("size", [20, 500])
@pytest.mark.parametrize(("dtype", "start"), [("bfloat16", 1.5), ("float16", 2.6), ("float32", 7)])
@pytest.mark.parametrize("factor", [-1, 0, 2])
def test_an_error_in_a_tail_that_float64_shows_too_is_a_fault(factor, dtype, start, size):
    x = np.linspace(start, start + 1.5, size)
    wrong = elementwise(np.tanh, lambda x: (1 - np.tanh(x) ** 2) * np.where(x > start + 1.2, factor, 1))
    assert judge(tanh, x, dtype).result.verdict != "fail"
    assert judge(wrong, x, dtype).result.verdict == "fail"
