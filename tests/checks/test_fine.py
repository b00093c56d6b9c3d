"""Faults in a gradient's small entries, faults as small as its rounding, and kernels for half precision alone."""

import numpy as np
import pytest

from gradaudit import check
from tests.helpers import normal

torch = pytest.importorskip("torch")
F = torch.nn.functional

from tests.kernels import fused, half_only, scaling  # noqa: E402

HALF = ["bfloat16", "float16"]
WORDS = 5003


def cross_entropy(logits, labels):
    return F.cross_entropy(logits, labels, reduction="none", label_smoothing=0.05)


def attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


def without_softmax(gradients, dy, logits, labels):
    gradients[0] -= logits.softmax(-1) * dy[:, None]


def without_smoothing(gradients, dy, logits, labels):
    gradients[0] += 0.05 / WORDS * dy[:, None]


def without_diagonal(gradients, dy, q, k, v):
    future = torch.ones(q.shape[-2], q.shape[-2]).triu(1) > 0
    gradients[2] = (q @ k.mT / q.shape[-1] ** 0.5).masked_fill(future, -torch.inf).softmax(-1).tril(-1).mT @ dy


LOGITS, QKV = [normal(3, WORDS), np.array([5, 70, 4000])], [normal(2, 129, 16, seed=seed) for seed in range(3)]
SMALL = {
    "no softmax term": (cross_entropy, LOGITS, without_softmax),
    "no smoothing term": (cross_entropy, LOGITS, without_smoothing),
    "a tile in the middle": (cross_entropy, LOGITS, lambda gradients, *_: gradients[0][:, 128:132].zero_()),
    "late keys": (attention, QKV, lambda gradients, *_: gradients[1][:, -3:-1].mul_(0.5)),
    "a Jacobian's small entry": (torch.exp, [np.array([7, -3, 0.2])], lambda gradients, *_: gradients[0][1].neg_()),
}


def run(kernel, inputs, dtype, **options):
    return check(kernel, *inputs, dtype=dtype, backend="torch", **options)


@pytest.mark.parametrize("dtype", HALF)
@pytest.mark.parametrize("name", SMALL)
def test_a_fault_in_small_entries_fails_in_one_dtype_or_in_all(name, dtype):
    function, inputs, fault = SMALL[name]
    assert run(fused(function), inputs, dtype).verdict == "pass"
    assert [run(fused(function, fault, only), inputs, dtype).verdict for only in (None, dtype)] == ["fail"] * 2


@pytest.mark.parametrize("only", [None, "bfloat16"])
def test_it_fails_with_float32_inside_too(only):
    assert run(fused(cross_entropy, inside=torch.float32), LOGITS, "bfloat16").verdict == "pass"
    assert run(fused(cross_entropy, without_softmax, only, torch.float32), LOGITS, "bfloat16").verdict == "fail"


def test_the_failure_has_the_right_value():
    kernel = fused(torch.exp, lambda gradients, *_: gradients[0][1].zero_())
    worst = run(kernel, [np.array([7.0, -3.0])], "bfloat16").worst
    assert (worst.index, worst.theoretical, worst.numerical) == ([1], 0, pytest.approx(np.exp(-3)))


@pytest.mark.parametrize("dtype", [*HALF, "float32"])
@pytest.mark.parametrize(
    "function",
    [
        torch.tanh,
        torch.sigmoid,
        F.tanhshrink,
        lambda x: x.softmax(-1),
        lambda x: (100 * x).logsumexp(-1),
        lambda x: (x * x.new_tensor(1.0039) / 4) ** 8,
        lambda x: F.interpolate(x[None, None], size=(13, 17), mode="bilinear").tanh(),
        lambda x: F.interpolate(x[None, None], scale_factor=1.7, mode="bicubic"),
    ],
)
def test_rounding_in_small_entries_is_no_fault(function, dtype):
    assert run(function, [3 * normal(20, 40)], dtype).verdict == "pass"


@pytest.mark.parametrize(("dtype", "rows"), [("float16", 5), ("bfloat16", 5), ("bfloat16", 80), ("float32", 80)])
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b, labels: F.cosine_embedding_loss(a, b, labels, margin=-0.5),
        lambda a, b, mask: (a @ b.T).masked_fill(mask == 1, -100).softmax(-1),
    ],
)
def test_labels_and_masks_in_floats_excuse_no_fault_in_other_inputs(function, rows, dtype):
    def planted(a, b, labels):
        return function(fused(torch.clone, scaling(1.3))(a), b, labels)

    inputs = [normal(rows, 5), normal(rows, 5, seed=1), np.resize([1.0, -1.0, -1.0], rows)]
    assert run(function, inputs, dtype).verdict != "fail"
    assert run(planted, inputs, dtype).verdict == "fail"


@pytest.mark.parametrize(("dtype", "fault"), [("float16", 0.003), ("bfloat16", 0.025)])
@pytest.mark.parametrize("shape", [(3, 7), (40, 50)])
@pytest.mark.parametrize("everywhere", [False, True])
@pytest.mark.parametrize("inside", [None, torch.float32])
@pytest.mark.parametrize("function", [F.gelu, lambda x: x.softmax(-1)])
def test_a_bias_of_three_roundings_fails(dtype, fault, shape, everywhere, inside, function):
    result = run(fused(function, scaling(1 + fault), None if everywhere else dtype, inside), [normal(*shape)], dtype)
    assert result.verdict == "fail"
    assert "too large on average" in result.reason
    assert result.diagnosis.patterns[0] == "factor"
    assert result.gradients["x"].relative_error == pytest.approx(fault, rel=0.25)


@pytest.mark.parametrize(
    ("function", "x"),
    [
        pytest.param(torch.frac, 9 * normal(20, 20), id="rounded points land on jumps"),
        pytest.param(lambda x: (x * x.new_tensor([3.3, -3.3])).sum(), [1.01, 1], id="the value cancels"),
    ],
)
def test_a_bias_in_the_formula_is_found_where_the_dtype_hides_it(function, x):
    for factor, verdict in ((1, "pass"), (1.04, "fail")):
        tap = fused(torch.clone, scaling(factor))
        assert run(lambda x, tap=tap: function(tap(x)), [np.array(x)], "bfloat16").verdict == verdict


@pytest.mark.slow
@pytest.mark.parametrize("dtype", HALF)
@pytest.mark.parametrize("mode", ["reverse", "forward"])
def test_a_sound_kernel_for_half_precision_alone_passes(dtype, mode):
    result = run(half_only(lambda q, k, v: (q @ k.mT / 4).softmax(-1) @ v), QKV, dtype, mode=mode)
    assert (result.verdict, result.oracle) == ("pass", dtype)
    assert all(gradient.resolution < 0.25 for gradient in result.gradients.values())


@pytest.mark.slow
@pytest.mark.parametrize("dtype", HALF)
def test_a_wrong_mask_fails_in_half_precision_alone(dtype):
    result = run(half_only(fused(attention, without_diagonal)), QKV, dtype)
    assert [gradient.verdict for gradient in result.gradients.values()] == ["pass", "pass", "fail"]
    assert 0.2 < result.gradients["x2"].relative_error < 0.6


def test_a_sample_alone_is_inconclusive_until_there_is_a_reference():
    def mean(x):
        return x.sin().mean() + 30

    x = [normal(60, 70)]
    alone = run(half_only(fused(mean)), x, "bfloat16")
    assert alone.verdict == "inconclusive"
    assert "reference=" in alone.reason
    assert run(half_only(fused(mean)), x, "bfloat16", reference=mean).verdict == "pass"


def test_a_reference_in_numpy_judges_a_large_half_precision_kernel():
    def tile_lost(gradients, *_):
        gradients[0][8:16].zero_()

    results = [
        run(half_only(fused(torch.sin, f)), [normal(90, 70)], "bfloat16", reference=np.sin) for f in (None, tile_lost)
    ]
    assert [result.verdict for result in results] == ["pass", "fail"]


def test_a_huge_output_hides_no_fault_in_another_input():
    wrong = fused(torch.sin, scaling(2))
    assert run(lambda x, y: (x.exp(), wrong(y)), [np.array([100.0]), normal(3)], "float64").verdict == "fail"


REGIONS = {
    "the last row lost": lambda gradients, *_: gradients[0][-1].zero_(),
    "the last column negated": lambda gradients, *_: gradients[0][:, -1].neg_(),
    "the first column halved": lambda gradients, *_: gradients[0][:, 0].mul_(0.5),
    "a tenth too large": scaling(1.1),
}


@pytest.mark.parametrize("shape", [(5, 12), (131, 67)])
@pytest.mark.parametrize("function", [F.gelu, torch.exp, lambda x: F.layer_norm(x, x.shape[-1:])])
def test_a_wrong_row_column_or_factor_fails_in_bfloat16_alone(function, shape):
    faults = {"none": None, **REGIONS}
    found = {
        name: run(half_only(fused(function, f)), [normal(*shape)], "bfloat16").verdict for name, f in faults.items()
    }
    assert found == {"none": "pass"} | dict.fromkeys(REGIONS, "fail")


def test_a_lost_row_fails_where_its_inputs_cancel_under_one_sign():
    kernel = half_only(fused(lambda x: (x * x).mean(-1), lambda gradients, *_: gradients[0][-1].zero_()))
    x = normal(128, 96)
    x[-1, 48:] = -x[-1, :48]
    assert run(kernel, [x], "bfloat16").verdict == "fail"


def test_such_a_failure_names_the_column():
    kernel = half_only(fused(torch.sin, REGIONS["the last column negated"]))
    assert "in sums over index 128 of axis 1" in run(kernel, [normal(257, 129)], "bfloat16").reason


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("cell", [None, torch.nn.GRUCell, torch.nn.LSTMCell], ids=["glu", "gru", "lstm"])
def test_a_gate_that_rounds_to_1_raises_no_alarm_and_hides_no_fault(cell, seed):
    torch.manual_seed(seed)
    gated, x = cell(6, 4) if cell else F.glu, [9 * normal(3, 6, seed=seed)]
    tap = fused(torch.clone, scaling(1.25))
    assert run(gated, x, "bfloat16").verdict == "pass"
    assert run(lambda x: gated(tap(x)), x, "bfloat16").verdict == "fail"


@pytest.mark.parametrize(("length", "size"), [(37, 91), (200, 177), (3000, 4111)])
def test_interpolation_weights_that_float32_rounds_raise_no_alarm_and_hide_no_fault(length, size):
    def resized(x):
        return F.interpolate(x, size=size, mode="linear")

    x, tap = (
        [normal(1, 1, length)],
        fused(torch.clone, lambda gradients, *_: gradients[0][..., 20].mul_(1.1), "float32"),
    )
    assert run(resized, x, "float32").verdict == "pass"
    assert run(lambda x: resized(tap(x)), x, "float32").verdict == "fail"
