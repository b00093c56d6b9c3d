"""Each kind of unit is named when it is wrong, and nothing else is."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import gradaudit
from tests.locating.torch_parts import Own, around, batch, blamed, line_of, locate, nn, square, torch


def squaring(share):
    return Own(lambda self, x: square(x, share))


def test_a_function_is_named_with_its_path_line_and_diagnosis():
    report = locate(around(squaring(1.0), nn.Sequential(nn.Tanh(), squaring(0.5))))
    assert (report.verdict, blamed(report)) == ("fail", ["2.1: Square"])
    assert "def backward" in line_of(report.culprits[0])
    assert report.culprits[0].diagnosis.patterns == ["factor"]
    assert {result.op: result.verdict for result in report.results if result.verdict == "pass"}.keys() == {
        *("step", "0", "1: Square", "2.0", "3")
    }


def test_a_fault_far_below_the_noise_of_autocast_is_found():
    report = locate(around(squaring(0.999)), autocast=True)
    assert blamed(report) == ["1: Square"]
    assert locate(around(squaring(1.0)), autocast=True).verdict == "pass"


def without_gradients(x):
    with torch.no_grad():
        return x.norm()


@pytest.mark.parametrize(
    ("scale", "words"),
    [
        (lambda x: x.detach().norm(), "detach"),
        (lambda x: x.data.norm(), ".data"),
        (lambda x: x.norm().item(), "item"),
        (lambda x: torch.from_numpy(x.detach().numpy().copy()).norm(), "numpy"),
        (without_gradients, "x.norm()"),
    ],
)
def test_a_stopped_gradient_is_traced_to_its_line(scale, words):
    report = locate(around(Own(lambda self, x: x / scale(x))))
    assert blamed(report) == ["1"]
    assert words in line_of(report.culprits[0])
    assert "stop-gradient" in report.culprits[0].diagnosis.patterns


def no_grad_child(self, x):
    with torch.no_grad():
        h = self.inner(x)
    return x + h


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        lambda self, x: x + self.inner(x.detach()),
        lambda self, x: x + self.inner(x).detach(),
        lambda self, x: self.inner(x).detach(),
        lambda self, x: self.inner(x) @ self.inner.weight.detach(),
        no_grad_child,
    ],
)
def test_a_parent_is_named_for_its_own_code_between_its_children(code):
    assert blamed(locate(around(Own(code, inner=nn.Linear(3, 3))))) == ["1"]


@pytest.mark.slow
def test_a_fault_in_a_large_weight_is_found_in_sums():
    wide = Own(
        lambda self, x: (x @ (self.w / self.w.detach().norm(dim=0)))[:, :3], w=nn.Parameter(torch.randn(3, 20000))
    )
    (culprit,) = locate(around(wide)).culprits
    assert culprit.worst.input == "w (in sums)"


def test_a_parent_and_its_child_can_both_be_wrong():
    parent = Own(lambda self, x: self.inner(x) / x.detach().norm(), inner=squaring(0.5))
    assert sorted(blamed(locate(around(parent)))) == ["1", "1.inner: Square"]


def test_one_culprit_stands_for_all_its_calls_and_paths():
    shared = squaring(0.5)
    report = locate(around(shared, nn.Tanh(), shared, squaring(0.5)))
    assert blamed(report) == ["1: Square"]
    assert report.culprits[0].reason.endswith("the same code fails in 4")


@pytest.mark.slow
def test_a_call_with_other_options_is_audited_too():
    def loop(self, x):
        for share in (1.0, 1.0, 0.5, 1.0):
            x = square(x, share).tanh()
        return x

    assert blamed(locate(around(Own(loop)))) == ["1: Square"]


@pytest.mark.parametrize("reentrant", [False, True])
def test_a_fault_inside_a_checkpoint(reentrant):
    def code(self, x):
        return torch.utils.checkpoint.checkpoint(lambda h: self.inner(h).sin(), x, use_reentrant=reentrant)

    for share, want in [(1.0, []), (0.5, ["1.inner.1: Square"])]:
        assert blamed(locate(around(Own(code, inner=nn.Sequential(nn.Dropout(0.2), squaring(share)))))) == want


@pytest.mark.slow
def test_a_block_that_a_reentrant_checkpoint_leaves_without_a_gradient():
    def code(self, x):
        return self.head(torch.utils.checkpoint.checkpoint(self.body, x, use_reentrant=True))

    (culprit,) = locate(Own(code, body=nn.Linear(3, 3), head=nn.Linear(3, 1))).culprits
    assert "body" in culprit.reason and "checkpoint" in line_of(culprit)


@pytest.mark.parametrize(("keeps", "want"), [(True, []), (False, ["checkpoint"])])
def test_a_checkpoint_that_draws_another_mask(keeps, want):
    def code(self, x):
        return torch.utils.checkpoint.checkpoint(self.inner, x, use_reentrant=False, preserve_rng_state=keeps)

    assert blamed(locate(around(Own(code, inner=nn.Dropout(0.5))))) == want


@pytest.mark.parametrize(("kept", "want"), [(lambda x: x, []), (torch.Tensor.detach, ["1"])])
def test_a_loss_that_a_layer_keeps_and_does_not_return(kept, want):
    def code(self, x):
        self.balance = (x * kept(x)).mean()
        return x.tanh()

    model = around(Own(code))
    assert blamed(gradaudit.locate(lambda x: model(x).sum() + model[1].balance, batch())) == want


def test_a_fault_in_another_thread():
    with ThreadPoolExecutor(1) as pool:
        model = around(Own(lambda self, x: pool.submit(self.inner, x.sin()).result() * 2, inner=squaring(0.5)))
        report = locate(model)
    assert (blamed(report), report.unaudited) == (["1.inner: Square"], {})


def test_of_several_stops_the_one_that_changes_the_gradient_is_named():
    def code(self, x):
        top = x.detach().max()
        return (x - top).exp().sum().log() + top + x * x.detach()

    (culprit,) = locate(around(Own(code))).culprits
    assert "x * x.detach()" in line_of(culprit) and "top =" not in culprit.diagnosis.hints[-1]


def test_a_custom_op():
    @torch.library.custom_op("locating::cube", mutates_args=())
    def cube(x: torch.Tensor) -> torch.Tensor:
        return x**3

    def cube_backward(ctx, dy):
        return 2 * ctx.saved_tensors[0] ** 2 * dy

    cube.register_autograd(cube_backward, setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs))
    report = locate(around(Own(lambda self, x: x + cube(x))))
    assert blamed(report) == ["1: locating::cube"]
    assert "def cube_backward" in line_of(report.culprits[0])


def test_hooks_that_change_a_gradient_are_named_and_those_that_look_are_not():
    looks = []

    def halve(gradient):
        return gradient / 2

    def halve_input(module, gradients, upstream):
        return (gradients[0] / 2,)

    def hooking(self, x):
        (y := x.sin()).register_hook(halve)
        y.register_hook(looks.append)
        return y

    model = around(Own(hooking), nn.Tanh(), nn.Sigmoid())
    model[2].register_full_backward_hook(halve_input)
    model[3].register_full_backward_hook(lambda module, gradients, upstream: looks.append(module))
    model[4].weight.register_hook(lambda gradient: -gradient)
    assert sorted(blamed(locate(model))) == ["1: halve", "2: halve_input", "4: <lambda>"]
    assert len(looks) == 2  # in the real step alone


def test_a_nan_is_blamed_where_it_first_appears():
    def length(self, x):
        return x * (1 + (x * torch.tensor([[0.0], [1.0]])).square().sum(-1, keepdim=True).sqrt())

    # Its input also feeds a later, innocent layer, and so has a NaN gradient there too.
    fork = Own(lambda self, x: self.first(x) + self.second(x), first=Own(length), second=nn.Linear(3, 3))
    report = locate(around(squaring(1.0), fork))
    assert blamed(report) == ["2.first"]
    assert "sqrt" in line_of(report.culprits[0])
    assert report.culprits[0].diagnosis.patterns == ["nan"]


def test_an_overflow_under_the_real_upstream_gradient():
    steep = Own(lambda self, x: (x * 1e-30) * 1e30)
    model = around(steep, Own(lambda self, x: x * 1e12))
    assert blamed(locate(model)) == ["1"]


def test_a_loss_that_is_nan_is_blamed_on_the_first_forward_pass_to_give_one():
    report = locate(around(nn.Tanh(), Own(lambda self, x: (x - 2).log()), nn.Tanh()))
    assert blamed(report) == ["2"]
    assert "the loss itself is not finite" in report.culprits[0].reason


def test_a_backward_pass_that_raises():
    class Wide(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x + 1)
        backward = staticmethod(lambda ctx, dy: dy[:, :2])

    assert blamed(locate(around(Own(lambda self, x: Wide.apply(x))))) == ["1: Wide"]
