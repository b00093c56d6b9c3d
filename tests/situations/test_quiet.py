"""Sound ops that look like faulty ones in some situation."""

import pytest

from gradaudit import check
from tests.situations.findings import QUIET, findings
from tests.situations.test_torch import W, X, custom, store, torch, with_backward

F = torch.nn.functional


def declared_write(x):
    def forward(ctx, x):
        ctx.mark_dirty(x)
        ctx.slope = x.cos()
        store(x.sin(), x)
        return x

    return custom(forward, lambda ctx, dy: dy * ctx.slope)(x)


def by_offsets(x, offsets):
    sizes = offsets.diff().tolist()
    return torch.stack([part.sum(0) for part in x[: offsets[-1]].split([offsets[0], *sizes])])


def own_generator():
    generator = torch.Generator()
    return lambda x: x * (1 + torch.rand(x.shape, generator=generator))


SOUND = {
    "a write that is declared": (declared_write, X),
    "an in-place op of the framework": (lambda x: x.mul_(2).sin_(), X),
    "a module's running statistics": (torch.nn.BatchNorm1d(3), X),
    "an output that autograd saves": (torch.exp, X),
    "views that autograd protects": (lambda x: x.unbind(0), X),
    "dropout, which deals its mask in the order of memory": (lambda x: F.dropout(x, 0.5), X),
    "a generator that checkpointing does not know": (own_generator(), X),
    "sorted offsets": (by_offsets, X, torch.tensor([1, 2, 3, 4])),
    "a matrix that must stay positive definite": (lambda a: torch.linalg.cholesky(a + a.T), X.T @ X),
    "a matrix that must not have repeated rows": (torch.linalg.inv, X[:3]),
    "half precision, where a scaled gradient overflows": (lambda x, w: (50 * x @ w.T).tanh(), X.half() / 50, W.half()),
    "outputs of very different sizes": (lambda x: (1e-6 * x.sin(), 1e6 * x.cos()), X),
    "outputs of different precisions": (lambda x: (x.sin(), (x * x).bfloat16()), X),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_op_is_quiet(name):
    assert findings(*SOUND[name]) == QUIET


def test_a_forward_pass_may_update_statistics_that_it_is_given():
    def normalise(x, mean, variance):
        store(0.9 * mean + 0.1 * x.detach().mean(0), mean)
        return x * variance

    assert findings(normalise, X, torch.zeros(3), torch.ones(3), wrt=0) == QUIET


def test_an_op_of_the_framework_that_is_defined_by_memory_does_not_fail():
    assert findings(lambda x: x.as_strided((2, 2), (1, 2)).sin(), X) == ("pass", ["layout"])


def test_a_small_entry_does_not_hide_that_an_op_is_defined_by_memory():
    x = torch.tensor([[0.1, -7, 2.6], [-6, 3, 1], [2, 5, -4]], dtype=torch.bfloat16)
    assert findings(lambda x: x.as_strided((2, 2), (1, 2)).clone(), x)[0] == "pass"


def test_reentrant_checkpointing_may_need_its_input_to_have_a_gradient():
    layer = torch.nn.Linear(3, 2)
    verdict, names = findings(lambda x: torch.utils.checkpoint.checkpoint(layer, x, use_reentrant=True), X)
    assert (verdict, names) == ("pass", ["frozen-input"])


@pytest.mark.parametrize("needs_x", [False, True])
def test_a_backward_pass_may_ask_autograd_for_all_weights_but_not_for_a_frozen_input(needs_x):
    layer = torch.nn.Linear(3, 2)

    def forward(ctx, x, *weights):
        ctx.x = x.detach().requires_grad_(x.requires_grad or not needs_x)
        return layer(x)

    def backward(ctx, dy):
        with torch.enable_grad():
            return torch.autograd.grad(layer(ctx.x), [ctx.x, *layer.parameters()], dy)

    adjoint = custom(forward, backward)
    assert findings(lambda x: adjoint(x, *layer.parameters()), X) == ("fail" if needs_x else "pass", ["frozen-input"])


def test_a_lack_of_memory_is_no_failure():
    def forward(ctx, x, w):
        if ctx.needs_input_grad == (False, True):
            torch.empty(2**60)
        return x + w

    result = check(custom(forward, lambda ctx, dy: (dy, dy)), X, W)
    assert (result.verdict, [notice.name for notice in result.warnings]) == ("pass", ["frozen-input"])
    assert "memory ran out" in result.warnings[0].message


def test_a_gradient_that_is_wrong_already_is_not_blamed_on_a_situation():
    assert findings(with_backward(torch.sin, lambda x, dy: store(2 * dy * x.cos(), dy)), X) == ("fail", ["factor"])


def test_a_kernel_that_is_float32_inside_may_round_otherwise_in_another_layout():
    def centred(x):  # sums in the order of memory, as a strided kernel does
        x = x.float()
        total = sum(x.unbind(-1) if x.is_contiguous() else x.unbind(-1)[::-1])
        return (x - total[..., None] / x.shape[-1]).double()

    x = torch.randn(4, 8, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    assert findings(with_backward(centred, lambda x, dy: dy - dy.mean(-1, keepdim=True)), x) == QUIET


def test_rows_of_an_expanded_input_whose_large_gradients_cancel():
    weight = torch.tensor([3.75], dtype=torch.bfloat16)
    for seed in range(4):
        x = torch.tensor([[0.3125], [-2.25]], dtype=torch.bfloat16)
        assert check(lambda x, w: F.batch_norm(x, None, None, w, None, True), x, weight, seed=seed).verdict in (
            "pass",
            "inconclusive",
        )


def test_rows_of_an_expanded_input_that_trade_their_gradients():
    def largest(x):
        return x.flip(0).max(0).values if x.stride(0) == 0 else x.max(0).values

    assert findings(largest, X) == QUIET
