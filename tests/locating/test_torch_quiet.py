"""Sound models raise no alarm, and are left as they were."""

import copy
import random
import time

import numpy as np
import pytest

import gradaudit
from tests.locating.torch_parts import Own, around, batch, blamed, locate, nn, square, torch


class Cache:
    def __init__(self):
        self.seen = []


def caching(self, x, *, cache, gain):
    cache.seen.append(x)
    return torch.stack(cache.seen).sum(0) * gain


def with_cache(self, x):
    cache = Cache()
    return self.inner(self.inner(x, cache=cache, gain=2).sin(), cache=cache, gain=3)


def logging(self, x):
    self.peak = x.detach().abs().max().item()
    self.meter(x.detach())
    return x.sin()


def penalised(self, x):
    (slope,) = torch.autograd.grad((y := self.inner(x)).sum(), x, create_graph=True)
    return y + slope


def masked_nan(self, x):
    return self.root(torch.where(x > 100, x, 0.0)) + x


SOUND = {
    "dropout and batch norm": lambda: nn.Sequential(nn.Dropout(0.3), nn.BatchNorm1d(3), nn.ReLU(inplace=True)),
    "its own random numbers": lambda: Own(lambda self, x: x * torch.randn_like(x) * random.random()),
    "a detached maximum": lambda: Own(lambda self, x: self.softmax(x - x.max().detach()), softmax=nn.Softmax(-1)),
    "a detach for logging": lambda: Own(logging, meter=nn.Tanh()),
    "a cache and keywords": lambda: Own(with_cache, inner=Own(caching)),
    "a gradient in the forward pass": lambda: Own(penalised, inner=nn.Tanh()),
    "a NaN that is masked": lambda: Own(masked_nan, root=Own(lambda self, x: x.sqrt())),
    "a cast and a plain tensor": lambda: Own(lambda self, x: (x.float() @ self.mix).type_as(x), mix=torch.eye(3)),
    "a lazy layer": lambda: nn.LazyLinear(3),
    "a recurrent layer": lambda: Own(lambda self, x: self.gru(x)[0], gru=nn.GRU(3, 3)),
    "attention": lambda: nn.TransformerEncoderLayer(3, 1, 4),
    "a compiled layer": lambda: torch.compile(nn.Linear(3, 3), backend="aot_eager"),
}


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_model_passes(name):
    torch.manual_seed(0)
    report = locate(around(SOUND[name]()))
    assert (report.verdict, report.unaudited) == ("pass", {}), report


def test_tied_weights_and_a_padding_row():
    torch.manual_seed(0)
    model = Own(lambda self, ids: self.table(ids) @ self.table.weight.T, table=nn.Embedding(4, 3, padding_idx=0))
    nn.init.normal_(model.table.weight)
    report = gradaudit.locate(lambda ids: model(ids).square().mean(), torch.tensor([0, 1, 3]))
    assert report.verdict == "pass"
    assert {name for result in report.results for name in result.gradients} >= {"table.weight", "weight"}


def test_the_frameworks_own_stop_gradient_is_no_culprit():
    torch.manual_seed(0)
    report = locate(around(nn.utils.spectral_norm(nn.Linear(3, 3))))
    assert report.verdict == "pass"
    assert "by design" in report.unaudited["1"]


def test_the_model_its_gradients_and_the_generators_are_as_they_were():
    def counting(self, x):
        self.calls += 1
        self.history.append(np.random.rand() + random.random())
        return square(x, 1.0)

    model = around(nn.BatchNorm1d(3), nn.Dropout(0.5), Own(counting, calls=0, history=[]))
    model[0].weight.grad = gradient = torch.ones(3, 3)
    before, generators = copy.deepcopy(model.state_dict()), (torch.get_rng_state(), random.getstate())
    numpy_key, call = np.random.get_state()[1:3], nn.Module.__call__
    assert locate(model).verdict == "pass"
    assert all(torch.equal(tensor, before[name]) for name, tensor in model.state_dict().items())
    assert model[0].weight.grad is gradient and gradient.eq(1).all() and model[0].bias.grad is None
    assert (model[3].calls, model[3].history) == (0, [])
    assert torch.equal(torch.get_rng_state(), generators[0]) and random.getstate() == generators[1]
    np.testing.assert_equal(np.random.get_state()[1:3], numpy_key)
    assert nn.Module.__call__ is call


def test_what_a_forward_pass_writes_into_is_as_it_was():
    def drawing(self, x):
        self.seen.add_(1)
        return x * torch.rand(3, generator=self.generator)

    table = nn.Embedding(2**19, 3, max_norm=0.1, padding_idx=0)
    model = nn.Sequential(table, Own(drawing, seen=torch.zeros(1), generator=torch.Generator()))
    weight, state = table.weight.detach().clone(), model[1].generator.get_state()
    assert gradaudit.locate(lambda ids: model(ids).square().sum(), torch.tensor([0, 2]), only="1").verdict == "pass"
    assert torch.equal(table.weight, weight) and model[1].seen == 0
    assert torch.equal(model[1].generator.get_state(), state)


def test_a_layer_is_run_again_with_the_attention_kernel_that_the_step_chose():
    def attending(self, x):
        is_flash.add(torch.backends.cuda.flash_sdp_enabled())
        return nn.functional.scaled_dot_product_attention(x, x, x)

    def step(x):
        with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):
            return model(x).sum()

    is_flash, model = set(), around(Own(attending))
    assert (gradaudit.locate(step, batch()).verdict, is_flash) == ("pass", {False})


def test_an_intended_stop_can_be_known():
    model = around(Own(lambda self, x: x * x.detach()))
    report = locate(model, known={"1": "a target"})
    assert (report.verdict, report.culprits) == ("pass", [])
    assert [result.known for result in report.results if result.verdict == "fail"] == ["a target"]


def test_a_budget_goes_to_the_likeliest_units_and_the_rest_is_reported():
    def slow(self, x):
        time.sleep(0.05 if x.dtype == torch.float64 else 0)
        return x.sin()

    model = around(*(Own(slow) for _ in range(20)), Own(lambda self, x: square(x, 0.5)))
    report = locate(model, budget=2)
    assert blamed(report) == ["21: Square"]
    assert report.unaudited["0"] == "the budget ran out"
    assert locate(around(), budget=1e-9).verdict == "inconclusive"


def test_only_some_units():
    model = around(nn.Sequential(nn.Tanh(), nn.Sigmoid()))
    assert [result.op for result in locate(model, only="1").results] == ["1.0", "1.1"]
    with pytest.raises(ValueError, match="unknown unit 'tanh'"):
        locate(model, only="tanh")


def test_inputs_are_differentiated_where_there_is_no_weight():
    assert blamed(gradaudit.locate(lambda x: square(x, 0.5).sum(), batch())) == ["Square"]


@pytest.mark.parametrize(
    ("step", "options", "words"),
    [
        (3, {}, "must be a function"),
        (lambda x: 3, {}, "must return its loss"),
        (torch.sum, {"budget": 0}, "positive number"),
        (torch.sum, {"known": ["x"]}, "known takes a dict"),
    ],
)
def test_bad_arguments_are_named(step, options, words):
    with pytest.raises(ValueError, match=words):
        gradaudit.locate(step, batch(), **options)
