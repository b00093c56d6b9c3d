import copy

import pytest

from gradaudit import check
from tests.frameworks.dialects import Torch
from tests.helpers import normal

torch = pytest.importorskip("torch")
with_backward = Torch().with_backward
X = torch.tensor(normal(4, 3), dtype=torch.float32)


class Gain(torch.nn.Module):
    def __init__(self, error):
        super().__init__()
        self.gain = torch.nn.Parameter(torch.tensor([0.5, -1.0, 2.0]))
        self.tap = with_backward(torch.clone, lambda x, dy: error * dy)

    def forward(self, x):
        return x * self.tap(self.gain)


@pytest.mark.parametrize("dtype", [None, torch.bfloat16])
def test_a_module_has_its_parameters_audited_and_is_left_as_it_was(dtype):
    def model(error):
        return torch.nn.Sequential(torch.nn.BatchNorm1d(3), Gain(error), torch.nn.Dropout(0.3))

    good = model(1.0)
    before = copy.deepcopy(good.state_dict())
    assert check(good, X, dtype=dtype).verdict == "pass"
    assert all(torch.equal(before[name], value) for name, value in good.state_dict().items())
    assert all(parameter.grad is None for parameter in good.parameters())
    assert check(model(1.3), X, dtype=dtype).worst.input == "1.gain"


def test_a_parameter_passed_as_an_input_is_swapped_into_its_module():
    module = Gain(2.0)
    assert check(lambda _: module(torch.ones(3)), module.gain).verdict == "fail"


def test_a_function_may_write_into_its_input():
    before = X.clone()
    assert check(lambda x: x.mul_(2).sin_(), X).verdict == "pass"
    assert torch.equal(X, before)


def test_what_a_function_does_not_offer_is_unsupported():
    class Once(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin()

        @staticmethod
        @torch.autograd.function.once_differentiable
        def backward(ctx, dy):
            return dy * ctx.saved_tensors[0].cos()

    modes = ["reverse", "forward", "reverse-reverse", "forward-forward"]
    assert [check(Once.apply, X, mode=mode).verdict for mode in modes] == ["pass", *["unsupported"] * 3]


def test_it_works_under_no_grad():
    with torch.no_grad():
        assert check(torch.sin, X).verdict == "pass"
        assert not torch.is_grad_enabled()


def test_reverse_mode_between_two_forward_modes():
    assert check(torch.sin, torch.tensor([0.5, -1.25]), mode="forward-reverse-forward").verdict == "pass"


def test_an_unused_output_whose_share_dwarfs_the_others():
    for seed in range(4):
        x = torch.tensor(30 * normal(5, 5, seed=seed), dtype=torch.bfloat16)
        assert check(lambda x: torch.var_mean(x, 1), x, seed=seed).verdict == "pass"


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.1, "fail")])
def test_a_large_op_may_write_into_its_input(factor, verdict):
    x = torch.linspace(-1, 1, 2**16, dtype=torch.float64)
    before = x.clone()
    assert check(lambda x: x.mul_(2).sin() + (factor - 1) * x.detach(), x).verdict == verdict
    assert torch.equal(x, before)
