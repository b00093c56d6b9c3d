"""A kink permits a choice, but not every choice."""

import numpy as np
import pytest

from gradaudit.model.options import Options
from tests.helpers import normal
from tests.judge.by_hand import Kernel, elementwise, judge

SIZES = pytest.mark.parametrize("rows", [3, 150], ids=["jacobian", "probe"])
DTYPES = pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])


def with_zeros(rows):
    x = normal(rows, 4)
    x[1] = 0
    return x


def leaky(slope):
    return elementwise(lambda x: np.maximum(x, x / 4), lambda x: np.where(x == 0, slope, np.where(x > 0, 1, 0.25)))


def pooling(share):
    """`share` has each entry's part of the gradient, from where its row's maxima are."""
    return Kernel(lambda x: x.max(1), lambda dy, x: dy[:, None] * share(x == x.max(1, keepdims=True)))


def _length(x):
    return np.sqrt((x * x).sum(1))


length = Kernel(_length, lambda dy, x: (dy / _length(x))[:, None] * x)


@SIZES
@DTYPES
@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_a_slope_lies_between_those_on_its_two_sides(rows, dtype, mode):
    causes = [judge(leaky(slope), with_zeros(rows), dtype, mode).result.cause for slope in (0.25, 0.6, 1, 0, 1.5, -1)]
    assert causes == ["verified"] * 3 + ["slope-at-kink"] * 3


def test_the_failure_gives_both_slopes():
    result = judge(leaky(3), [2, 0]).result
    assert result.reason == "x[1]: theoretical 3 at a kink, where the slope is between 0.25 and 1"
    assert result.diagnosis.patterns == ["slope-at-kink"]


def test_one_wrong_kink_among_many_is_found():
    x = np.zeros(5000)
    x[::2] = normal(2500)
    assert judge(leaky(np.where(np.arange(5000) == 3001, 2, 1)), x).result.worst.index == [3001]


@SIZES
def test_a_huge_output_hides_no_wrong_tie(rows):
    x = normal(rows, 4)
    x[0, 0], x[1] = 3e7, [2.5, 2.5, -1, 2.5]
    assert judge(pooling(lambda wins: wins), x).result.cause == "slope-at-kink"


@SIZES
def test_many_units_at_zero_may_add_up_to_any_slope(rows):
    first, second = normal(4, 6, seed=1), normal(6, 3, seed=2)
    network = Kernel(
        lambda x: (np.maximum(x @ first, 0) @ second).sum(1) + x.sum(1),
        lambda dy, x: dy[:, None] * ((x @ first > 0) * second.sum(1) @ first.T + 1),
    )
    assert judge(network, with_zeros(rows)).result.verdict == "pass"


@SIZES
@DTYPES
@pytest.mark.parametrize("tie", [[2.5, 2.5, -1, 2.5], [0, 0, 0, 0], [-0.5, -3, -0.5, -1]])
def test_tied_inputs_share_one_gradient(tie, rows, dtype):
    x = normal(rows, 4)
    x[1] = tie
    shared, first = (lambda wins: wins / wins.sum(1, keepdims=True)), (lambda wins: wins & (wins.cumsum(1) == 1))
    assert [judge(pooling(share), x, dtype).result.verdict for share in (shared, first)] == ["pass", "pass"]
    for share in (lambda wins: wins, lambda wins: wins & (wins.sum(1, keepdims=True) == 1)):
        result = judge(pooling(share), x, dtype).result
        assert result.cause == "slope-at-kink"
        assert "when they move together" in result.reason


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
@pytest.mark.parametrize("width", [2, 24])
def test_a_tie_that_loses_a_small_share_fails(width, dtype):
    def verdict(kept, **options):
        kernel = pooling(lambda wins: kept * wins / wins.sum(1, keepdims=True))
        return judge(kernel, [[1.5] * width + [0.25]], dtype, options=Options(**options)).result.verdict

    assert [verdict(kept) for kept in (1, 24 / 25, 1.1)] == ["pass", "fail", "fail"]
    assert [verdict(kept, rtol=0.05) for kept in (24 / 25, 1.1)] == ["pass", "fail"]


@SIZES
@DTYPES
def test_nan_at_a_kink_fails_unless_it_is_allowed(rows, dtype):
    result = judge(length, with_zeros(rows), dtype).result
    assert (result.cause, result.worst.index[0], result.diagnosis.patterns) == (
        "nan-at-kink",
        1,
        ["nan-at-kink", "nan"],
    )
    allowed = judge(length, with_zeros(rows), dtype, options=Options(allow=("nan-at-kink",))).result
    assert (allowed.verdict, [(each.name, each.accepted) for each in allowed.warnings]) == (
        "pass",
        [("nan-at-kink", True)],
    )


@SIZES
@pytest.mark.parametrize("factor", [2, np.nan])
def test_allowing_it_hides_no_fault_beside_it(rows, factor):
    wrong = length._replace(
        backward=lambda dy, x: length.backward(dy, x) * np.where(np.arange(rows) == 2, factor, 1)[:, None]
    )
    assert judge(wrong, with_zeros(rows), options=Options(allow=("nan-at-kink",))).result.cause == "wrong-gradient"


def test_a_wrong_slope_can_be_allowed():
    result = judge(leaky(0), with_zeros(3), options=Options(allow=("slope-at-kink",))).result
    assert (result.verdict, [each.name for each in result.warnings]) == ("pass", ["slope-at-kink"])


@pytest.mark.parametrize(
    "kernel",
    [
        elementwise(np.cbrt, lambda x: 1 / (3 * np.cbrt(x) ** 2)),
        elementwise(lambda x: np.where(x == 0, 0, x * np.log(abs(x))), lambda x: np.log(abs(x)) + 1),
    ],
)
@SIZES
@DTYPES
def test_an_infinite_slope_may_have_an_infinite_gradient(kernel, rows, dtype):
    assert judge(kernel, with_zeros(rows), dtype).result.verdict == "pass"
