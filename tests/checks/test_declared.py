"""Constants, options and warnings: what the op or its author declares, and what is said besides the verdict."""

from collections import namedtuple

import numpy as np
import pytest

from gradaudit import assert_gradients, check
from tests.helpers import normal

torch = pytest.importorskip("torch")
F = torch.nn.functional

from tests.kernels import fused, half_only, scaling  # noqa: E402

X = torch.tensor(normal(3, 5), dtype=torch.float32)


def warned(result):
    return [notice.name for notice in result.warnings]


def with_statistics(marked):
    class Op(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            lse = x.logsumexp(-1)
            if marked:
                ctx.mark_non_differentiable(lse)
            return x.sin(), lse

        @staticmethod
        def backward(ctx, dy, _):
            return dy * ctx.saved_tensors[0].cos()

    return Op.apply


@pytest.mark.parametrize(
    "fn",
    [
        with_statistics(True),
        lambda x: [2 * y for y in with_statistics(True)(x)],
        lambda x: torch.native_layer_norm(x, (5,), None, None, 1e-5)[:2],
    ],
)
def test_an_output_that_the_op_declares_constant_is_left_out_with_a_warning(fn):
    result = check(fn, X)
    assert (result.verdict, warned(result)) == ("pass", ["constant"])
    assert "y[1]" in result.warnings[0].message


@pytest.mark.parametrize("rows", [3, 200])
@pytest.mark.parametrize("fn", [with_statistics(False), lambda x: (x.sin(), x.logsumexp(-1).detach())])
def test_a_detached_output_fails_by_name_until_it_is_left_out(fn, rows):
    x = torch.tensor(normal(rows, 5))
    result = check(fn, x)
    assert (result.verdict, result.diagnosis.patterns) == ("fail", ["detached"])
    assert "y[1] gives no gradient" in result.reason
    assert "outputs=" in result.diagnosis.hints[0]
    assert (check(fn, x, outputs=0).verdict, check(fn, x, outputs=[-1]).verdict) == ("pass", "fail")


@pytest.mark.parametrize("pack", [dict, namedtuple("Outputs", "loss accuracy")])
@pytest.mark.parametrize("chosen", ["loss", 0, "0"])
def test_outputs_go_by_name_or_position(pack, chosen):
    def fn(x):
        return pack(loss=x.square().sum(), accuracy=x.mean().detach())

    assert check(fn, X, outputs=chosen).verdict == "pass"
    with pytest.raises(ValueError, match="did you mean 'loss'"):
        check(fn, X, outputs="los")
    with pytest.raises(ValueError, match="position 2, and the function returns 2"):
        check(fn, X, outputs=2)


def test_an_input_that_needs_no_gradient_is_a_constant_only_if_it_gets_none():
    x, labels, weights = X.clone().requires_grad_(), torch.tensor([0, 1, 4]), X[0].abs()
    result = check(F.cross_entropy, x, labels, weights)
    assert (result.verdict, warned(result), list(result.gradients)) == ("pass", ["constant"], ["input"])
    assert check(fused(torch.mul, scaling(2, 1)), x, weights).worst.input == "x1"
    table = check(lambda x, table: x * table.detach(), X, weights)
    assert table.verdict == "fail"
    assert "wrt=" in table.diagnosis.hints[0]
    assert check(lambda x, table: x * table.detach(), x, weights).verdict == "pass"
    assert check(lambda x, table: x * table.detach(), x, weights, wrt="table").verdict == "fail"


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.002, "fail")])
def test_a_half_precision_output_does_not_loosen_the_others(factor, verdict):
    kernel = fused(torch.sin, scaling(factor))
    assert check(lambda x, y: (kernel(x), y.sum().half()), X, X[0]).verdict == verdict


def test_a_float8_output_is_not_dropped_in_silence():
    def fn(x):
        return x.sin(), x.to(torch.float8_e4m3fn)

    assert check(fn, X).entries == 2 * check(fn, X, outputs=0).entries
    assert check(lambda x: (x.sin(), fn(x.detach() + x)[1]), X).verdict == "fail"


@pytest.mark.parametrize("mode", ["reverse", "forward", "reverse-reverse"])
@pytest.mark.parametrize("dtype", ["bfloat16", "float64"])
def test_a_function_that_is_not_its_reference_fails(mode, dtype):
    assert check(F.gelu, X, reference=F.gelu, mode=mode, dtype=dtype).verdict == "pass"
    assert check(F.silu, X, reference=F.gelu, mode=mode, dtype=dtype).verdict == "fail"
    shifted = check(lambda x: x.sin() + 0.2, X, reference=np.sin, mode=mode, dtype=dtype)
    assert shifted.verdict == "fail"
    assert "not its reference" in shifted.reason


@pytest.mark.parametrize("rows", [3, 200])
def test_a_real_cotangent_is_judged_beside_the_random_ones(rows):
    def clipped(gradients, dy, x):
        gradients[0] = dy.clamp(-10, 10) * x.cos()

    x = torch.tensor(normal(rows, 5))
    assert check(fused(torch.sin, clipped), x).cause == "wrong-in-training"
    assert check(fused(torch.sin, clipped), x, cotangent=1000 * x).cause == "wrong-gradient"
    for cotangent in (1000 * x, 1e-6 * x.numpy(), 0 * x):
        assert check(fused(torch.sin), x, cotangent=cotangent, dtype="float16").verdict == "pass"
    with pytest.raises(ValueError, match=rf"shapes \[\[5\]\], and the differentiated outputs have \[\[{rows}, 5\]\]"):
        check(torch.sin, x, cotangent=x[0])


@pytest.mark.parametrize("rows", [3, 200])
def test_rtol_allows_a_solvers_error_and_no_more(rows):
    def solver(error):
        return fused(torch.sin, lambda gradients, dy, x: gradients[0].add_(error * dy * (7 * x).sin()))

    x = torch.tensor(normal(rows, 5))
    result = check(solver(1e-4), x)
    assert result.verdict == "fail"
    assert "rtol=" in result.diagnosis.hints[0]
    assert [check(solver(error), x, rtol=1e-3).verdict for error in (1e-4, 1e-2)] == ["pass", "fail"]


@pytest.mark.parametrize("rows", [3, 200])
def test_every_input_is_judged_after_a_failure(rows):
    def change(gradients, *_):
        gradients[0] *= 1.5
        gradients[2] *= -1

    found = check(fused(torch.addcmul, change), *(torch.tensor(normal(rows, 5, seed=s)) for s in range(3))).gradients
    assert [gradient.verdict for gradient in found.values()] == ["fail", "pass", "fail"]
    assert [gradient.relative_error for gradient in found.values()] == pytest.approx([0.5, 0, 2], rel=0.3, abs=1e-9)
    assert found["x1"].counts == {"right": 225 if rows == 3 else 1000}


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32", "float64"])
def test_the_resolution_lies_between_a_fault_that_passes_and_one_that_fails(dtype):
    resolution = check(fused(F.gelu), X, dtype=dtype).gradients["x"].resolution
    verdicts = [check(fused(F.gelu, scaling(1 + k * resolution)), X, dtype=dtype).verdict for k in (0.3, 2)]
    assert verdicts == ["pass", "fail"]


def test_a_kernel_that_is_less_accurate_than_its_baseline_fails():
    def from_rounded_output(gradients, dy, x):
        gradients[0] = dy * (1 - x.tanh().bfloat16().to(x.dtype) ** 2)

    def baseline(x):
        return x.double().tanh().to(x.dtype)

    x, sloppy = torch.tensor(normal(30, 20)) / 4 + 1.5, half_only(fused(torch.tanh, from_rounded_output))
    assert check(half_only(fused(torch.tanh)), x, dtype="bfloat16", baseline=baseline).verdict == "pass"
    result = check(sloppy, x, dtype="bfloat16", baseline=baseline)
    assert result.verdict == "fail"
    assert "more than 2 times the baseline's" in result.reason
    assert result.gradients["x"].relative_error > 4 * result.gradients["x"].baseline_error
    assert check(sloppy, x, dtype="bfloat16", baseline=baseline, within=50).verdict == "pass"
    assert "not its baseline" in check(torch.tanh, x, baseline=torch.sin).reason


@pytest.mark.parametrize("mode", ["reverse", "forward"])
@pytest.mark.parametrize("rows", [3, 200])
def test_a_small_error_in_a_formula_is_held_against_its_owner(rows, mode):
    def approximate(x):
        return x.sin() + 8e-7 * (x - x.detach())

    x = torch.tensor(normal(rows, 5), dtype=torch.float32)
    ours = check(approximate, x, baseline=torch.sin, mode=mode, rtol=1e-3)
    assert "more than 2 times the baseline's" in ours.reason
    theirs = check(torch.sin, x, baseline=approximate, mode=mode, rtol=1e-3)
    assert theirs.verdict == "pass"
    assert theirs.gradients["x"].baseline_error > 4 * theirs.gradients["x"].relative_error


def test_lost_digits_are_inconclusive_unless_they_are_allowed():
    def confident(x):
        return -x.log_softmax(0)[0]

    x = torch.tensor([7.4, 0.0])
    assert check(confident, x, dtype="float16").cause == "lost-digits"
    allowed = check(confident, x, dtype="float16", allow="lost-digits")
    assert (allowed.verdict, warned(allowed)) == ("pass", ["lost-digits"])
    assert check(torch.sigmoid, torch.tensor([6.5, 0.3]), dtype="bfloat16").verdict == "pass"


@pytest.mark.parametrize("rows", [3, 200])
def test_nan_at_a_kink_fails_and_an_infinite_slope_does_not(rows):
    x = torch.tensor(normal(rows, 5))
    x[1] = 0
    with pytest.raises(AssertionError, match="nan-at-kink"):
        assert_gradients(lambda x: x.square().sum(-1).sqrt(), x)
    assert_gradients(lambda x: x.square().sum(-1).sqrt(), x, allow="nan-at-kink")
    assert check(lambda x: x.norm(dim=-1), x).verdict == check(lambda x: x.abs().sqrt(), x).verdict == "pass"


@pytest.mark.parametrize("dtype", ["float64", "float32", "bfloat16"])
@pytest.mark.parametrize("rows", [2, 100])
def test_a_hard_gumbel_softmax_raises_no_alarm(dtype, rows):
    result = check(lambda x: F.gumbel_softmax(x, hard=True), torch.tensor(normal(rows, 4)), dtype=dtype)
    assert result.verdict == "inconclusive"


@pytest.mark.parametrize("dtype", ["float64", "bfloat16"])
def test_ties_in_a_mode_raise_no_alarm(dtype):
    x = torch.tensor([[1.5, 1.5, 0.25, 1.5], [0.5, 2.0, 2.0, -1.0], [0.1, 0.2, 0.3, 0.4]])
    assert check(lambda x: x.mode().values, x, dtype=dtype).verdict == "pass"


@pytest.mark.parametrize(("shape", "decimals", "dtype"), [((40, 10), 3, "bfloat16"), ((5,), 5, "float64")])
def test_the_zero_gradient_of_a_fine_quantiser_raises_no_alarm(shape, decimals, dtype):
    x = torch.tensor(np.random.default_rng(0).uniform(-9, 9, shape))
    assert check(lambda x: x.round(decimals=decimals), x, dtype=dtype).verdict == "inconclusive"


def test_a_layer_norm_over_one_number_raises_no_alarm():
    """Its weight's gradient is the rounding error of a product, which opposite points share out between them."""
    for seed in range(20):
        x, weight, bias = torch.tensor(5 * normal(3, 1, seed=seed), dtype=torch.float32)
        result = check(lambda x, w, b: torch.layer_norm(x, (1,), w, b), x, weight, bias, seed=seed)
        assert result.verdict == "pass", result.reason


def test_a_tail_that_float64_rounds_away_raises_no_alarm():
    result = check(torch.special.ndtr, torch.tensor([-8.0536, 0.4711], dtype=torch.float64))
    assert result.verdict == "pass", result.reason


def test_a_coordinate_that_rounds_across_a_pixel_raises_no_alarm():
    def sample(image, grid):
        return F.grid_sample(image, grid, align_corners=True)

    image, grid = torch.tensor(normal(1, 1, 3, 3)), torch.tensor([[[[-0.001, 0.4], [0.3, 0.6]]]])
    assert check(sample, image, grid, dtype="bfloat16").verdict == "pass"
    assert check(lambda a, b: sample(a, 2 * b - b.detach()), image, grid, dtype="bfloat16").verdict == "fail"


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.01, "fail")])
def test_sums_in_random_order_raise_no_alarm(factor, verdict):
    rng = np.random.default_rng(0)

    def total(x):
        terms = x.detach().numpy()[rng.permutation(len(x))]
        return x.sum(0) * factor + (torch.tensor(np.cumsum(terms, 0)[-1]) - x.sum(0) * factor).detach()

    assert check(total, torch.tensor(normal(20000, 2)), dtype="float32").verdict == verdict
