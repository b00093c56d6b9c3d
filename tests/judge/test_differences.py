from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gradaudit.judge.differences import Differences, Direction, magnitudes
from gradaudit.judge.ladder import MARGIN


def slope(function, x, eps=2.0**-52, **options):
    point = np.array([x], float)
    with np.errstate(all="ignore"):
        value, bar = Differences(partial(map, function), point, eps, magnitudes(point)).careful(
            Direction.axis(0), **options
        )
    return value[0], bar[0]


SMOOTH = [
    (np.exp, np.exp),
    (np.sin, np.cos),
    (lambda x: np.sin(200 * x), lambda x: 200 * np.cos(200 * x)),
    (np.tanh, lambda x: np.cosh(x) ** -2.0),
    (lambda x: x**3 + 1e4, lambda x: 3 * x**2),
]


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.sampled_from(SMOOTH), st.floats(-8, 8).filter(lambda x: x == 0 or abs(x) > 1e-9))
def test_the_bar_covers_the_true_error_and_is_small(pair, x):
    value, bar = slope(pair[0], x)
    assert abs(value - pair[1](x)) <= MARGIN * bar + 1e-15
    assert bar < 1e-6 * max(1, abs(value))


@pytest.mark.parametrize(
    ("function", "x", "want"),
    [(np.log, 2e-4, 5000), (np.log, 1e-30, 1e30), (np.square, 3e12, 6e12), (np.exp, 1e-30, 1), (abs, 1e-6, 1)],
)
def test_the_ladder_finds_the_scale(function, x, want):
    assert slope(function, x)[0] == pytest.approx(want, rel=1e-7)


@pytest.mark.parametrize(("function", "x"), [(abs, 0), (lambda x: x + 1e-4 * abs(x - 1), 1), (np.sqrt, 0)])
def test_a_kink_or_an_edge_has_no_derivative(function, x):
    assert slope(function, x)[1] == np.inf


def test_float32_inside_float64_is_measured_as_noise():
    value, bar = slope(lambda x: np.sin(x.astype("float32")).astype(float), 0.7)
    assert abs(value - np.cos(0.7)) <= MARGIN * bar < 1e-3


def test_of_two_clean_slopes_the_hint_picks_one():
    def dead_zone(x):
        return x - np.clip(x, -1e-6, 1e-6)

    assert slope(dead_zone, 0, hint=0.0)[0] == 0
    assert slope(dead_zone, 0, hint=1.0)[0] == pytest.approx(1, abs=1e-3)
