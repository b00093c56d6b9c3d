"""Casts and quantisers, seen through in each framework."""

import ml_dtypes
import numpy as np
import pytest

from gradaudit import check
from tests.frameworks import dialects
from tests.helpers import normal

E4M3, E5M2 = "float8_e4m3fn", "float8_e5m2"
X, W = normal(6, 8).astype("float32"), normal(8, 8, seed=1).astype("float32")


@pytest.fixture(scope="module", params=["TensorFlow", "Torch", "Jax"])
def d(request):
    pytest.importorskip(request.param.lower())
    return getattr(dialects, request.param)()


def run(d, fn, *inputs, **options):
    return check(fn, *inputs, backend=d.name, **options)


def distance(result):
    """That of a pass through a quantiser."""
    assert (result.verdict, result.oracle) == ("pass", "unrounded"), result
    assert [each.name for each in result.warnings if each.name != "autocast"] == ["quantised"]
    return result.gradients["x"].relative_error


def inside(d, kind, factor=1):
    def backward(x, dy):
        return d.cast(d.cast(dy, kind) * d.cos(d.cast(x, kind)) * factor, x.dtype)

    return d.with_backward(lambda x: d.cast(d.sin(d.cast(x, kind)), x.dtype), backward)


@pytest.mark.parametrize(("dtype", "size"), [("float32", 6), ("float32", 600), ("float64", 6)])
def test_float32_inside_is_judged_to_its_own_rounding(d, dtype, size):
    sound = run(d, inside(d, "float32"), normal(size), dtype=dtype)
    assert (sound.verdict, sound.oracle) == ("pass", "widened")
    assert run(d, inside(d, "float32", 1 + 5e-6), normal(size), dtype=dtype).verdict == "fail"


def test_half_precision_in_a_branch_with_one_output(d):
    def block(change):
        return lambda x: x + change(inside(d, "bfloat16")(x))

    sound = run(d, block(lambda y: y), X[0, :1])
    assert sound.verdict == "pass" and "judged to that precision" in sound.reason
    assert run(d, block(d.stop), X[0, :1]).verdict == "fail"


def test_a_rounded_constant_costs_no_precision(d):
    def function(x, factor):
        constant = d.cast(d.cast(d.tensor(W), "bfloat16"), "float32")
        return inside(d, "float32", factor)(x) @ d.cast(constant, x.dtype)

    assert [run(d, function, X, factor).verdict for factor in (1, 1.0001)] == ["pass", "fail"]


def test_code_that_runs_only_in_its_own_dtypes(d):
    def function(x, factor):
        return inside(d, "float32", factor)(x) @ d.tensor(W)

    assert [run(d, function, X, factor).verdict for factor in (1, 1.0001)] == ["pass", "fail"]


def test_a_rounding_that_is_the_function_is_not_taken_out(d):
    def nearest(x):  # float32 has no digit left for a fraction of this sum
        return d.cast((d.cast(x, "float32") + 1.5 * 2**23) - 1.5 * 2**23, x.dtype)

    assert run(d, d.with_backward(nearest, lambda x, dy: dy), 3 * X).oracle != "widened"


def float8(d, x, kind=E4M3):
    scale = float(ml_dtypes.finfo(kind).max) / d.largest(x)
    return d.cast(d.cast(x * scale, kind), x.dtype) / scale


def linear(d, fault=None):
    def weight(like, values=W):
        return float8(d, d.cast(d.tensor(values), like.dtype))

    def backward(x, dy):
        w = weight(x, W + 0.02 * normal(8, 8, seed=2).astype("float32") if fault == "stale" else W)
        dy = d.cast(d.cast(1e-6 * dy, E5M2), dy.dtype) * 1e6 if fault == "underflow" else float8(d, dy, E5M2)
        return dy @ (w if fault == "transpose" else d.transpose(w)) * (0.99 if fault == "scale" else 1)

    return d.with_backward(lambda x: float8(d, x) @ weight(x), backward)


def test_a_float8_layer_passes_with_its_distance(d):
    assert 0.02 < distance(run(d, linear(d), X)) < 0.15


@pytest.mark.parametrize("fault", ["transpose", "scale", "stale", "underflow"])
def test_a_faulty_float8_layer_fails(d, fault):
    result = run(d, linear(d, fault), X)
    assert (result.verdict, result.oracle) == ("fail", "unrounded")
    expected = {"scale": ["factor"], "underflow": ["precision"]}
    assert result.diagnosis.patterns == expected.get(fault, result.diagnosis.patterns)


def test_a_quantiser_in_the_backward_pass_alone(d):
    def tap(factor):
        return d.with_backward(d.sin, lambda x, dy: factor * float8(d, dy, E5M2) * d.cos(x))

    assert distance(run(d, tap(1), X)) < 0.1
    assert run(d, tap(1.01), X).verdict == "fail"


def int8(d, x):
    return d.cast(d.cast(d.clip(d.round(x * 64), -128, 127), "int8"), x.dtype) / 64


def masked(d, mask):
    quantise = d.with_backward(lambda x: int8(d, x), lambda x, dy: dy * mask(x, lambda it: d.cast(it, x.dtype)))
    return lambda x: d.tanh(quantise(x)) + 0.1 * x


@pytest.mark.slow
@pytest.mark.parametrize("size", [12, 300])
def test_a_clamp_is_kept_and_its_edge_may_lie_a_step_off(d, size):
    x = np.float32([-1.992, 2.1, *1.5 * normal(size - 2)])
    assert distance(run(d, masked(d, lambda x, cast: cast(abs(x) < 127 / 64)), x)) < 0.1
    for mask in (
        lambda x, cast: cast(abs(x) > 127 / 64),
        lambda x, cast: cast(abs(x) < 100),
        lambda x, cast: cast(abs(x) < 127 / 64) * 1.05,
    ):
        assert run(d, masked(d, mask), x).verdict == "fail"


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_straight_through_by_a_stopped_difference(d, dtype):
    def layer(x, factor):
        h = d.sin(x)
        return d.tanh(factor * h + d.stop(d.round(h * 7) / 7 - factor * h)) @ d.cast(d.tensor(W), x.dtype)

    assert distance(run(d, layer, X, 1, dtype=dtype)) < 0.1
    assert run(d, layer, X, 0.9, dtype=dtype).verdict == "fail"


def interpolated(d, factor):
    def knot(x):
        """The height of the cell's left end. Its index is a long integer, as for a table."""
        return d.sin(d.cast(d.cast(x, "int64"), x.dtype))

    def forward(x):
        cell = d.round(x - 0.5)
        beyond_the_table = d.cast(x < 3.9, x.dtype)
        return knot(cell) + (x - cell) * (knot(cell + 1) - knot(cell)) + beyond_the_table

    return d.with_backward(forward, lambda x, dy: factor * dy * (knot(d.round(x + 0.5)) - knot(d.round(x - 0.5))))


def positions(size):
    return 4.2 + np.arange(size) % 7 + np.linspace(0, 0.6, size)


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "size"), [("float64", 3), ("float16", 3), ("float32", 300)])
def test_the_floor_of_an_interpolation_is_no_quantiser(d, dtype, size):
    verdicts = [run(d, interpolated(d, factor), positions(size), dtype=dtype).verdict for factor in (1, 0, 2)]
    assert verdicts == ["pass", "fail", "fail"]


@pytest.mark.slow
@pytest.mark.parametrize("quantise", [int8, float8])
def test_an_interpolation_keeps_its_floor_beside_a_quantiser(d, quantise):
    def both(x, at, factor):
        return d.tanh(x + d.stop(quantise(d, x) - x)) + interpolated(d, factor)(at)

    verdicts = [run(d, both, X[0] / 2, np.float32(positions(8)), factor).verdict for factor in (1, 0, 2)]
    assert verdicts == ["pass", "fail", "fail"]


@pytest.mark.slow
def test_an_interpolation_keeps_its_floor_among_many_quantisers(d):
    def layers(x):
        for _ in range(3):
            x = d.tanh(x + d.stop(int8(d, x) - x))
        return x

    def network(x, at, factor):
        return layers(layers(x) + interpolated(d, factor)(at) / 2)

    verdicts = [run(d, network, X[0, :3] / 2, np.float32(positions(3)), factor).verdict for factor in (1, 0)]
    assert verdicts == ["pass", "fail"]


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (0.9, "fail")])
def test_a_short_index_stays_an_integer_beside_a_quantiser(d, factor, verdict):
    def gain(x):
        table, index = d.cast(d.tensor(W[0]), x.dtype), d.cast(abs(x) * 2, "int32")
        return d.take(table, index) + d.take(table, d.cast(abs(x), "int32"))

    def layer(x):
        return d.with_backward(lambda x: gain(x) * d.round(x * 16) / 16, lambda x, dy: factor * dy * gain(x))(x)

    result = run(d, layer, X[0])
    assert (result.verdict, result.oracle) == (verdict, "unrounded")


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (0, "fail")])
def test_a_rounded_constant_is_no_quantiser(d, factor, verdict):
    def quantile(x):
        place = d.cast(d.tensor(np.float32(2.2)), x.dtype)
        share = place - d.round(place)
        return (share + 0.05) * d.with_backward(d.sin, lambda x, dy: factor * dy * d.cos(x))(x)

    assert run(d, quantile, X[0]).verdict == verdict


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (0.9, "fail")])
def test_a_quantiser_is_still_one_before_a_threshold(d, factor, verdict):
    def masked_levels(x):
        levels = factor * x + d.stop(d.round(x * 16) / 16 - factor * x)
        return levels * d.cast(levels > 0.4, x.dtype) + d.sin(x)

    assert run(d, masked_levels, np.float32(np.linspace(-1.93, 2.1, 12))).verdict == verdict


def test_no_gradient_through_a_plain_round_is_right(d):
    def plain(x):
        return d.sin(x) + d.round(4 * x)

    result = run(d, plain, X)
    assert (result.verdict, result.warnings) == ("pass", [])
    assert distance(run(d, lambda x: plain(x) + d.tanh(x + d.stop(int8(d, x / 2) * 2 - x)), X)) < 0.05


def test_a_rounded_constant_excuses_nothing(d):
    def function(x):
        return d.with_backward(d.sin, lambda x, dy: 1.02 * dy * d.cos(x))(x) * d.round(d.cast(d.tensor(3 * X), x.dtype))

    result = run(d, function, X)
    assert result.verdict == "fail" and result.diagnosis.patterns == ["factor"]


def test_a_hard_threshold_stays_inconclusive(d):
    result = run(d, d.with_backward(lambda x: d.cast(x > 0, x.dtype), lambda x, dy: dy), X)
    assert result.verdict == "inconclusive" and "gradient=" in result.reason


@pytest.mark.parametrize("kind", [E4M3, E5M2])
def test_a_float8_argument_is_a_constant_unless_it_is_asked_for(d, kind):
    def product(x, w, factor):
        return d.with_backward(d.sin, lambda x, dy: factor * dy * d.cos(x))(x @ d.cast(w, x.dtype))

    w = W.astype(kind)
    result = run(d, product, X, w, 1, dtype="float32")
    assert (result.verdict, list(result.gradients)) == ("pass", ["x"]) and "w is float8" in result.warnings[0].message
    assert run(d, product, X, w, 1.0001).verdict == "fail"
    expected = ["inconclusive"] * 2 if d.name == "tensorflow" else ["pass", "fail"]  # its tape stops at float8
    assert [run(d, product, X, w, factor, wrt="w").verdict for factor in (1, 1.1)] == expected


@pytest.mark.parametrize("kind", [E4M3, E5M2])
def test_a_float8_output_and_upstream_gradient(d, kind):
    def store(factor):
        return d.with_backward(lambda x: d.cast(7 * x, kind), lambda x, dy: factor * d.cast(dy, x.dtype))

    if d.name == "tensorflow":
        assert run(d, lambda x: (d.sin(x), store(7)(x)), X).reason.startswith(f"y[1] is {kind}")
        return
    assert distance(run(d, store(7), X, cotangent=normal(6, 8).astype(kind))) < 1e-6
    assert run(d, store(1), X).diagnosis.patterns == ["factor"]


@pytest.mark.slow
@pytest.mark.parametrize("top", [7, 7.5])
def test_a_scale_that_follows_the_largest_input(d, top):
    def layer(x, factor):
        scale = d.stop(d.largest(x)) / top
        levels = x / scale
        levels = factor * levels + d.stop(d.round(levels) - factor * levels)
        return d.tanh(d.clip(levels, -8, 7) * scale)

    assert distance(run(d, layer, abs(X), 1)) < 0.2
    assert run(d, layer, abs(X), 0.95).verdict == "fail"
