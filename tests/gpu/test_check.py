"""`check` on a GPU, in this process."""

import numpy as np
import pytest

from gradaudit import check, compute_gradient, frameworks
from tests.devices.test_device_arrays import count_transfers
from tests.frameworks.dialects import Jax, Torch
from tests.gpu.conftest import on_a_gpu
from tests.helpers import REAL_DTYPES, SMALLEST_FAULT, normal

pytestmark = pytest.mark.gpu


def outcome(*arguments, **options):
    result = check(*arguments, **options)
    return result.verdict, result.device


@pytest.mark.parametrize("dtype", REAL_DTYPES)
def test_a_planted_fault_is_caught(f, dtype):
    def verdict(factor):
        sine = f.with_backward(f.sin, lambda x, dy: f.scale(dy * f.cos(x), factor))
        return check(sine, normal(3, 4), dtype=dtype, backend=f.name, device="gpu").verdict

    assert (verdict(1.0), verdict(1 + 2 * SMALLEST_FAULT[dtype])) == ("pass", "fail")


@pytest.mark.parametrize("tf32", [False, True])
def test_a_matmul_passes_with_and_without_tf32(f, tf32):
    result = check(lambda x: x @ x, normal(128, 128), dtype="float32", backend=f.name, device="gpu", tf32=tf32)
    assert result.verdict == "pass", result
    assert tf32 or result.gradients["x"].relative_error < 1e-5


def test_the_path_for_cuda_is_the_one_that_is_audited(torch):
    def dispatching(x):
        return x * x.detach() if x.is_cuda else x * x

    x = torch.tensor(normal(4), device="cuda")
    assert outcome(dispatching, x) == ("fail", "gpu:0")
    assert outcome(dispatching, x, device="cpu") == outcome(dispatching, x.cpu()) == ("pass", "cpu")
    assert outcome(dispatching, x.cpu(), device=x.device) == ("fail", "gpu:0")
    with torch.device("cuda"):
        assert outcome(dispatching, normal(4), backend="torch") == ("fail", "gpu:0")
    (theoretical,), (numerical,) = compute_gradient(dispatching, [x])
    np.testing.assert_allclose(2 * theoretical, numerical, atol=1e-8)
    with pytest.raises(ValueError, match="is on gpu:0 and y is on cpu:0"):
        check(lambda x, y: x * y, x, x.cpu())


def test_jax_runs_where_its_arrays_are(jax):
    x = normal(4).astype("float32")
    gpu, cpu = jax.devices("gpu")[0], jax.devices("cpu")[0]
    assert outcome(jax.numpy.sin, jax.numpy.asarray(x)) == outcome(jax.numpy.sin, x, device=gpu) == ("pass", "gpu:0")
    assert outcome(jax.numpy.sin, jax.device_put(x, cpu)) == ("pass", "cpu")
    assert outcome(jax.numpy.sin, jax.device_put(x, gpu), execution="jit") == ("pass", "gpu:0")


def test_weights_and_buffers_are_copied_and_left_where_they_were(torch):
    class Masked(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x).masked_fill(self.mask, 0).index_select(1, self.order)

    module = Masked(3, 3)
    module.register_buffer("mask", torch.tensor([True, False, False]))
    module.register_buffer("order", torch.tensor([2, 0, 1]))
    assert outcome(module, normal(2, 3), device="cuda") == ("pass", "gpu")
    assert all(tensor.is_cpu for tensor in module.state_dict().values())
    assert outcome(module.cuda(), normal(2, 3)) == ("pass", "gpu:0")
    assert outcome(module, normal(2, 3), device="cpu") == ("pass", "cpu")


def test_lengths_stay_on_the_host(torch):
    def first(x, lengths):
        assert lengths.is_cpu
        return x[: int(lengths[0])].sin()

    assert outcome(first, torch.tensor(normal(4), device="cuda"), torch.tensor([3])) == ("pass", "gpu:0")


def test_a_program_that_uses_tf32_is_audited_without_it(torch):
    x, w = (torch.tensor(normal(*shape), device="cuda").float() for shape in [(2, 32, 8, 8), (32, 32, 3, 3)])
    matmul, before = torch.backends.cuda.matmul, torch.backends.cuda.matmul.fp32_precision
    matmul.fp32_precision = "tf32"
    try:
        results = check(torch.nn.functional.conv2d, x, w), check(torch.matmul, w.view(96, 96), w.view(96, 96) + 1)
        assert (matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision) == ("tf32", "tf32")
    finally:
        matmul.fp32_precision = before
    assert [result.verdict for result in results] == ["pass", "pass"]
    assert all(each.relative_error < 1e-5 for result in results for each in result.gradients.values())


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_atomics_raise_no_alarm(torch, dtype):
    rows = torch.arange(512, device="cuda") % 16

    def pooled(x):
        return x.new_zeros(16, 8).index_add(0, rows, x).index_select(0, rows)

    assert outcome(pooled, torch.tensor(normal(512, 8), device="cuda"), dtype=dtype) == ("pass", "gpu:0")


def test_jaxs_atomics_raise_no_alarm(jax):
    rows, x = np.arange(512) % 16, jax.numpy.asarray(normal(512, 8), "float32")
    assert outcome(lambda x: jax.ops.segment_sum(x, rows, 16)[rows], x) == ("pass", "gpu:0")


@pytest.mark.filterwarnings("ignore::UserWarning")  # PyTorch's reasons for refusing each kernel
def test_flash_attention_is_judged_in_half_precision_and_unsupported_in_float32(torch):
    if torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("flash attention needs Ampere")

    def attention(q, k, v):
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
            return torch.nn.functional.scaled_dot_product_attention(q.contiguous(), k.contiguous(), v.contiguous())

    def plain(q, k, v):
        return (q @ k.mT / 4).softmax(-1) @ v

    qkv = [torch.tensor(normal(1, 2, 8, 16, seed=seed), device="cuda") for seed in range(3)]
    assert outcome(attention, *qkv, dtype="float32") == ("unsupported", "gpu:0")
    assert outcome(attention, *qkv, dtype="float16", reference=plain) == ("pass", "gpu:0")


def scaled_gradient(torch, x, factor):
    return x.detach() + (x * factor - (x * factor).detach())


@pytest.mark.parametrize("dtype", REAL_DTYPES)
def test_dropout_keeps_the_float64_oracle(torch, dtype):
    def verdict(factor):
        result = check(
            lambda x: torch.nn.functional.dropout(scaled_gradient(torch, x, factor).sin(), 0.3), x, dtype=dtype
        )
        return result.verdict, result.oracle

    x = torch.tensor(normal(64, 64), device="cuda")
    assert [verdict(1), verdict(1 + 2 * SMALLEST_FAULT[dtype])] == [("pass", "float64"), ("fail", "float64")]


def test_a_tensor_that_the_code_makes_is_where_it_would_be(torch):
    def packed(x):
        lengths = torch.tensor([3, 2])
        return torch.nn.utils.rnn.pack_padded_sequence(x, lengths).data.sin() * torch.tensor(2.0).numpy().item()

    x = torch.tensor(normal(3, 2, 4))
    assert outcome(packed, x.cuda()) == ("pass", "gpu:0")
    assert outcome(packed, x, device="gpu") == ("pass", "gpu")
    assert outcome(lambda x: x * torch.arange(4), x.cuda()) == ("error", "gpu:0")  # as it would be in training
    with torch.device("cuda"):
        assert outcome(lambda x: x * torch.arange(4), x.cuda()) == ("pass", "gpu:0")


@pytest.mark.filterwarnings("ignore::UserWarning")  # that the weights are not in one block
def test_a_cudnn_rnn_passes_in_training_and_is_unsupported_in_eval_mode(torch):
    torch.manual_seed(0)
    rnn, x = torch.nn.GRU(4, 4).cuda(), torch.randn(3, 2, 4, device="cuda")
    assert (check(rnn, x).verdict, check(rnn.eval(), x).verdict) == ("pass", "unsupported")


@pytest.mark.parametrize("kind", [Torch, Jax], ids=lambda kind: kind.name)
def test_a_large_check_stays_on_the_gpu_and_names_a_wrong_column(kind, monkeypatch):
    on_a_gpu(kind.name)
    f, backend = kind(), frameworks.load(kind.name)
    x, mask = normal(backend.context.keeps_from // 256, 1024).astype("float32"), np.ones(1024, "float32")
    brought = count_transfers(monkeypatch, backend)
    assert check(f.sin, x, dtype="bfloat16", backend=f.name, device="gpu").verdict == "pass"
    assert brought["numbers"] < 0.01 * x.size
    mask[77] = 0
    with backend.context.session("gpu", False):
        mask = backend.tensor(mask)
    sine = f.with_backward(f.sin, lambda x, dy: dy * f.cos(x) * f.cast(mask, x.dtype))
    result = check(sine, x, dtype="float32", backend=f.name, device="gpu")
    assert (result.verdict, result.worst.index[1]) == ("fail", 77)
