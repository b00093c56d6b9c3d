"""`locate` on a GPU, where the backward pass has a thread of its own and dropout has another generator."""

import numpy as np
import pytest

from gradaudit import locate
from tests.locating.loop_faults import assert_named, each_fault

pytestmark = pytest.mark.gpu


def culprits(report):
    return [culprit.op for culprit in report.culprits]


@each_fault
def test_a_scripts_fault_is_named_and_its_sound_form_passes(torch, cli, name, flags, words):
    sound = assert_named(cli, name, flags, words, "cuda")
    assert "nonfinite" in "".join(flags).lower().replace("-", "") or "gpu:0" in {result["device"] for result in sound}


def transformer(torch, factor, dropout=0.1):
    class Gelu(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            assert x.is_cuda
            ctx.save_for_backward(x)
            return torch.nn.functional.gelu(x)

        @staticmethod
        def backward(ctx, dy):
            return factor * torch.ops.aten.gelu_backward(dy, ctx.saved_tensors[0])

    torch.manual_seed(0)
    layer = torch.nn.TransformerEncoderLayer(32, 2, 64, dropout, lambda x: Gelu.apply(x), batch_first=True)
    return layer.cuda(), torch.randn(2, 16, 32, device="cuda")


@pytest.mark.parametrize("precision", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("factor", [1, 0.97])
def test_a_transformer_with_dropout_and_fused_attention(torch, precision, factor):
    layer, x = transformer(torch, factor)

    def step(x):
        with torch.autocast("cuda", getattr(torch, precision), enabled=precision != "float32"):
            return layer(x).float().sin().sum()

    before = torch.cuda.get_rng_state()
    report = locate(step, x)
    assert (report.verdict, culprits(report)) == (("pass", []) if factor == 1 else ("fail", ["Gelu"])), report
    assert torch.equal(before, torch.cuda.get_rng_state())


@pytest.mark.parametrize("is_reentrant", [False, True])
@pytest.mark.parametrize("keeps_masks", [False, True])
def test_a_checkpoint_that_draws_other_masks_is_named(torch, is_reentrant, keeps_masks):
    layer, x = transformer(torch, 1, dropout=0.3)
    first = torch.nn.Linear(32, 32).cuda()
    how = {"use_reentrant": is_reentrant, "preserve_rng_state": keeps_masks}
    report = locate(lambda x: torch.utils.checkpoint.checkpoint(layer, first(x), **how).sin().sum(), x)
    assert (report.verdict, culprits(report)) == (("pass", []) if keeps_masks else ("fail", ["checkpoint"])), report


def test_a_model_that_inductor_compiled_passes(torch, triton):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.GELU(), torch.nn.Dropout(0.2), torch.nn.LayerNorm(32))
    compiled = torch.compile(model.cuda())
    report = locate(lambda x: compiled(x).sin().sum(), torch.randn(8, 16, device="cuda"))
    assert report.verdict == "pass" and "torch.compile" in [result.op for result in report.results], report


def test_cudnns_layers_pass_with_their_default_tf32(torch):
    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.norm = torch.nn.Conv1d(16, 16, 3), torch.nn.BatchNorm1d(16)
            self.rnn = torch.nn.LSTM(16, 8, batch_first=True)

        def forward(self, x):
            features = self.norm(self.conv(x)).mT
            packed = torch.nn.utils.rnn.pack_padded_sequence(features, torch.tensor([6, 4]), batch_first=True)
            return self.rnn(packed)[1][0].square().sum()

    torch.manual_seed(0)
    report = locate(Net().cuda(), torch.randn(2, 16, 8, device="cuda"))
    assert report.verdict == "pass", report


def test_a_layer_on_the_cpu_beside_one_on_the_gpu(torch):
    table, head = torch.nn.Linear(3, 4), torch.nn.Linear(4, 2).cuda()
    report = locate(lambda x: head(table(x).tanh().cuda()).square().sum(), torch.randn(5, 3))
    assert report.verdict == "pass" and {result.device for result in report.results} == {"cpu", "gpu:0"}, report


@pytest.mark.parametrize("factor", [1, 0.97])
def test_jax_replays_a_rule_where_the_step_ran(jax, factor):
    sine = jax.custom_vjp(lambda x: jax.numpy.sin(x))
    sine.defvjp(lambda x: (jax.numpy.sin(x), x), lambda x, dy: (factor * dy * jax.numpy.cos(x),))
    w, x = (jax.numpy.asarray(np.random.default_rng(0).normal(size=(32, 32)), "float32") for _ in range(2))
    report = locate(lambda w: sine(x @ w).sum(), w)
    assert report.verdict == ("pass" if factor == 1 else "fail"), report
    assert {result.device for result in report.results} == {"gpu:0"}
