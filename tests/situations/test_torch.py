"""Each op takes `faulty`, and is its own sound twin without it."""

import random
from itertools import count

import pytest

from gradaudit import check
from tests.frameworks.dialects import Torch
from tests.helpers import normal
from tests.situations.findings import QUIET, findings

torch = pytest.importorskip("torch")
with_backward = Torch().with_backward
X, W = (torch.tensor(normal(4, 3, seed=seed), dtype=torch.float32) for seed in range(2))


def custom(forward, backward):
    """Both take `ctx` first."""
    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type("Kernel", (torch.autograd.Function,), methods).apply


def store(values, into):
    """As a kernel writes: through the pointer, with no word to autograd."""
    return into.data.copy_(values)


def packed(tensor):
    """As a kernel reads that takes no strides."""
    return tensor.as_strided(tensor.shape, torch.empty(tensor.shape).stride())


def overwrites_upstream(faulty):
    def backward(x, dy):
        return store(dy * x.cos(), dy.contiguous() if faulty else torch.empty_like(x))

    return with_backward(torch.sin, backward), X


def overwrites_input(faulty):
    return with_backward(torch.sin, lambda x, dy: dy * store(x.cos(), x if faulty else torch.empty_like(x))), X


def unwritten(faulty):
    def backward(x, dy):
        dx = (torch.empty if faulty else torch.zeros)(x.shape, dtype=x.dtype)
        dx[:2] = dy * x[:2].cos()
        return dx

    return with_backward(lambda x: x[:2].sin(), backward), X


def layout(faulty):
    return with_backward(torch.sin, lambda x, dy: packed(dy if faulty else dy.contiguous()) * x.cos()), X


def interleaved(faulty):
    latest = {}

    def forward(ctx, x):
        ctx.kept = latest if faulty else {}
        ctx.kept["slope"] = x.cos()
        return x.sin()

    return custom(forward, lambda ctx, dy: dy * ctx.kept["slope"]), X


def second_backward(faulty):
    def forward(ctx, x):
        ctx.slope = x.cos()
        return x.sin()

    return custom(forward, lambda ctx, dy: ctx.slope.mul_(dy).clone() if faulty else ctx.slope * dy), X


def frozen_input(faulty):
    def forward(ctx, x, w):
        ctx.save_for_backward(x, w)
        return x * w

    def backward(ctx, dy):
        (x, w), (needs_x, needs_w) = ctx.saved_tensors, ctx.needs_input_grad
        return dy * w if needs_x else None, dy * x if (needs_x if faulty else needs_w) else None

    return custom(forward, backward), X, W


def unused_output(faulty):
    def forward(ctx, x):
        ctx.set_materialize_grads(not faulty)
        ctx.save_for_backward(x)
        return x.sin(), x * x

    def backward(ctx, dy, dstate):
        (x,) = ctx.saved_tensors
        return dy * x.cos() + dstate * 2 * x

    return custom(forward, backward), X


def accumulation(faulty):
    def forward(ctx, x):
        ctx.save_for_backward(x)
        ctx.leaf = x if x.is_leaf else None
        return x.sin()

    def backward(ctx, dy):
        dx = dy * ctx.saved_tensors[0].cos()
        if ctx.leaf is None or ctx.leaf.grad is None:
            return dx
        ctx.leaf.grad += dx
        return dx if faulty else None

    return custom(forward, backward), X


def output_changed(faulty):
    def forward(ctx, x):
        y = x.exp()
        ctx.y = y.detach() if faulty else y.clone()
        return y

    return custom(forward, lambda ctx, dy: dy * ctx.y), X


def checkpoint(faulty):
    def noisy(x):
        return x * (random.uniform(1, 2) if faulty else 1 + torch.rand(()).item())

    return noisy, X


def autocast(faulty):
    def forward(ctx, x, w):
        ctx.save_for_backward(x, w)
        return x @ w.T

    def backward(ctx, dy):
        x, w = ctx.saved_tensors
        return dy @ w, dy.T @ x

    if not faulty:
        forward = torch.amp.custom_fwd(forward, device_type="cpu")
        backward = torch.amp.custom_bwd(backward, device_type="cpu")
    return custom(forward, backward), X, W


def upstream_scale(faulty):
    return with_backward(torch.sin, lambda x, dy: (dy.clamp(-1e3, 1e3) if faulty else dy) * x.cos()), X


FAILURES = [
    *(overwrites_upstream, overwrites_input, unwritten, layout, interleaved, second_backward, frozen_input),
    *(unused_output, accumulation, output_changed, checkpoint),
]


@pytest.mark.parametrize("op", [*FAILURES, autocast, upstream_scale])
def test_a_fault_is_named_and_its_twin_is_quiet(op):
    name = op.__name__.replace("_", "-")
    assert findings(*op(faulty=True)) == ("pass" if op is autocast else "fail", [name])
    assert findings(*op(faulty=False)) == QUIET


def test_a_failure_says_when_a_program_meets_it_and_what_fixes_it():
    result = check(*frozen_input(faulty=True))
    assert result.reason.startswith("with a gradient asked for w alone, the gradient of w[")
    assert {name: found.verdict for name, found in result.gradients.items()} == {"x": "pass", "w": "fail"}
    (hint,) = result.diagnosis.hints
    assert "fine-tuning freezes some weights" in hint
    assert "The usual fix: compute each gradient under its own condition" in hint


@pytest.mark.parametrize(
    ("words", "shape", "is_misread"),
    [
        ("transposed", (4, 3), lambda x: x.stride(1) != 1),
        ("sliced from wider rows", (4, 3), lambda x: x.stride(0) > 3),
        ("expanded along its first axis", (4, 3), lambda x: x.stride(0) == 0),
        ("permuted in its leading axes", (2, 4, 3), lambda x: 1 < x.stride(0) < x.stride(1)),
        ("in channels-last order", (2, 3, 2, 2), lambda x: x.stride(1) == 1),
    ],
)
def test_each_layout_is_tried_whatever_the_seed(words, shape, is_misread):
    fn = with_backward(torch.sin, lambda x, dy: dy * (packed(x) if is_misread(x) else x).cos())
    for seed in (0, 1):
        assert check(fn, torch.tensor(normal(*shape)), seed=seed).reason.startswith(f"with x {words},")


def test_the_callers_own_strides_are_tried():
    fn = with_backward(torch.sin, lambda x, dy: dy * (packed(x) if x.stride() == (15, 5) else x).cos())
    assert findings(fn, X) == QUIET
    assert "the caller's own strides" in check(fn, torch.tensor(normal(4, 15))[:, ::5]).reason


def test_tensors_are_not_laid_out_alike():
    def forward(ctx, x, w):
        ctx.save_for_backward(x, w)
        return x * w

    def backward(ctx, dy):
        x, w = ctx.saved_tensors
        return dy * (w.as_strided(w.shape, x.stride()) if x.stride() == (1, 4) else w), dy * x

    assert findings(custom(forward, backward), X, W) == ("fail", ["layout"])


def test_a_forward_pass_that_misreads_strides_fails():
    assert (
        "the forward pass gives other values"
        in check(with_backward(lambda x: 2 * packed(x), lambda x, dy: 2 * dy), X).reason
    )


def test_a_kernel_that_refuses_strides_gets_a_warning():
    assert findings(with_backward(lambda x: x.view(-1).sin(), lambda x, dy: dy.view_as(x) * x.cos()), X) == (
        "pass",
        ["layout"],
    )


def test_a_write_in_inference_alone_shows_under_checkpointing():
    def sine(x):
        return x.sin() if torch.is_grad_enabled() else store(x.sin(), x).clone()

    assert findings(sine, X) == ("fail", ["checkpoint"])


def test_state_that_follows_the_labels_shows_when_interleaved():
    latest = {}

    def forward(ctx, x, labels):
        latest["labels"] = labels
        return x.gather(1, labels)

    fn = custom(forward, lambda ctx, dy: (dy.new_zeros(4, 3).scatter(1, latest["labels"], dy), None))
    assert findings(fn, X, torch.tensor([[2], [0], [1], [0]])) == ("fail", ["interleaved"])


def test_a_gradient_in_a_reused_buffer_fails():
    buffers = {}

    def backward(x, dy):
        return buffers.setdefault(x.dtype, torch.empty_like(X, dtype=x.dtype)).copy_(dy * x.cos())

    assert "interleaved" in findings(with_backward(torch.sin, backward), X)[1]


def test_more_inputs_than_are_tried_alone():
    def backward(ctx, dy):
        return tuple(dy if ctx.needs_input_grad[min(i, 10)] else None for i in range(12))

    assert findings(custom(lambda ctx, *inputs: sum(inputs), backward), *[X[0] + i for i in range(12)]) == (
        "fail",
        ["frozen-input"],
    )


def test_the_callers_tensors_gradients_and_switches_are_left_as_they_were():
    x, layer, stray = X.clone().requires_grad_(), torch.nn.Linear(3, 3), torch.ones(3, requires_grad=True)
    x.grad, layer.weight.grad = torch.ones(4, 3), torch.ones(3, 3)
    kernel = overwrites_input(faulty=True)[0]

    def state():
        switches = torch.are_deterministic_algorithms_enabled(), torch.utils.deterministic.fill_uninitialized_memory
        tensors = x, x.grad, layer.weight, layer.weight.grad, layer.bias.grad, stray.grad, torch.get_rng_state()
        return repr(tensors), x._version, switches, torch.is_autocast_enabled("cpu")

    before = state()
    assert findings(lambda x: layer(kernel(x)) * stray, x) == ("fail", ["overwrites-input"])
    assert state() == before


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (2, "fail")])
def test_an_op_may_add_a_weights_gradient_to_grad_itself(factor, verdict):
    class Linear(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, w):
            ctx.save_for_backward(x, w)
            return x @ w.T

        @staticmethod
        def backward(ctx, dy):
            x, w = ctx.saved_tensors
            w.grad = factor * dy.T @ x + (0 if w.grad is None else w.grad)
            return dy @ w, None

    found, names = findings(Linear.apply, torch.tensor(normal(5, 3)), torch.tensor(normal(4, 3, seed=1)))
    assert (found, "checkpoint" in names) == (verdict, verdict == "pass")


@pytest.mark.parametrize("situation", ["layout", "upstream-scale"])
def test_a_graph_that_serves_many_upstream_gradients_hides_no_fault(situation):
    def sine(x):
        y = x.sin()
        if y.requires_grad:  # a hook leaves the graph PyTorch's own, and such a one is kept
            y.register_hook(packed_anew if situation == "layout" else lambda dy: dy.clamp(-100, 100))
        return y

    def packed_anew(dy):
        return packed(dy).clone()

    result = check(sine, X)
    assert (result.verdict, result.diagnosis.patterns) == ("fail", [situation])


@pytest.mark.parametrize("rows", [2, 300])
def test_a_fault_in_going_over_a_kept_graph_again_is_not_put_down_to_the_upstream_gradient(rows):
    def sine(x):
        y, factors = x.sin(), count(1)
        if y.requires_grad:
            y.register_hook(lambda dy: dy * next(factors))
        return y

    x = torch.tensor(normal(rows, 300), dtype=torch.float32)
    assert check(sine, x).diagnosis.patterns == ["second-backward"]
