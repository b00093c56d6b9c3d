import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradaudit.model import dtypes
from gradaudit.ops.draw import Draw, Ledger
from gradaudit.support.errors import UsageError
from gradaudit.support.seeds import stable_seed
from tests.helpers import REAL_DTYPES


def draw(number=0, dtype="float32", **pins):
    return Draw(f"0/op/{number}", dtype, Ledger(pins, {}))


def test_a_new_draw_leaves_the_others_as_they_were():
    longer = draw()
    longer.int("extra", 0, 99)
    assert np.array_equal(longer.tensor("x", (5,)).values, draw().tensor("x", (5,)).values)


def test_seeds_are_the_same_in_every_release():
    assert stable_seed("0/lrn/0", "x") == 17236681241476641217


def test_sizes_favour_the_bounds_and_odd_numbers():
    sizes = np.array([draw(number).int("n", 2, 100) for number in range(600)])
    assert (sizes.min(), sizes.max()) == (2, 100)
    assert min(np.mean(sizes == 2), np.mean(sizes == 100)) > 0.1
    assert np.mean(sizes[(sizes > 2) & (sizes < 100)] % 2) > 0.55


@settings(derandomize=True, deadline=None, database=None)
@given(st.integers(0, 999), st.sampled_from(REAL_DTYPES), st.floats(-4, 4), st.floats(0.1, 2))
def test_draws_are_exact_in_the_dtype_and_within_their_bounds(number, dtype, low, width):
    source = draw(number, dtype)
    values = np.append(source.tensor("x", (50,), low, low + width).values, source.float("a", low, low + width))
    assert np.array_equal(values, dtypes.rounded(values, dtype))
    assert low <= values.min() <= values.max() <= low + width
    assert values[-1] == np.float32(values[-1])


def test_some_cases_plant_zeros_and_ties_where_the_bounds_allow():
    tensors = [draw(number, "float64").tensor("x", (8,)).values for number in range(60)]
    assert 5 < sum((x == 0).any() for x in tensors) < 25
    assert 5 < sum(np.unique(x[x != 0]).size < np.count_nonzero(x) for x in tensors) < 25
    assert draw(planted="zeros").tensor("x", (8,), 1, 2).values.min() >= 1


def test_matrices_are_symmetric_and_positive_definite():
    a = draw(dtype="complex64").tensor("a", (2, 3, 3), positive_definite=True).values
    assert np.array_equal(a, a.conj().swapaxes(1, 2))
    assert np.linalg.eigvalsh(a).min() > 0.9


def test_pins_go_beyond_the_range_and_may_be_typed_loosely():
    source = draw(n=" 4096 ", padding="same", strides="1, 2", x="0.5")
    assert source.int("n", 1, 4) == 4096
    assert source.choice("padding", ["VALID", "SAME"]) == "SAME"
    assert source.choice("strides", [(1, 1), (1, 2)]) == (1, 2)
    assert source.tensor("x", (2,)).values.tolist() == [0.5, 0.5]


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: draw().int("n", 3, 1), "empty range"),
        (lambda: draw(n="1.5").int("n", 1, 3), "takes an integer"),
        (lambda: draw(p="SAM").choice("p", ["VALID", "SAME"]), "did you mean 'SAME'"),
        (lambda: draw().tensor("x", (10**6, 10**6)), "limit of 134,217,728"),
        (lambda: draw().tensor("x", 3), "sequence of sizes"),
        (lambda: [d.int("n", 1, 2) for d in [draw()] * 2], "is taken"),
    ],
)
def test_mistakes_are_named(mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake()
