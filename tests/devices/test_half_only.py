"""Kernels that refuse all but half precision, in the words of real ones."""

import runpy

import pytest

import gradaudit
from tests.helpers import audit, normal, verdicts

torch = pytest.importorskip("torch")
HALF = (torch.float16, torch.bfloat16)


def refusing(message, accepted=HALF):
    def kernel(x):
        if x.dtype not in accepted:
            raise RuntimeError(message.format(x.dtype))
        return x.sin()

    return kernel


def verdict(fn, dtype="float32"):
    return gradaudit.check(fn, normal(2), dtype=dtype, backend="torch").verdict


@pytest.mark.parametrize(
    "message",
    [
        "FlashAttention only support fp16 and bf16 data type",
        "`fa2F` is not supported because:\n    dtype={} (supported: {{torch.bfloat16, torch.float16}})",
        "Expected query, key and value to all be of dtype: {{Half, BFloat16}}. Got Query dtype: float",
        "No available kernel. Aborting execution.",
        "inputs must be float16 or bfloat16",
        "at 3:4:\n    tl.static_assert(x.dtype == tl.float16)\n    ^",
        "half precision only",
    ],
)
def test_a_kernel_that_says_half_only_is_unsupported_in_other_dtypes(message):
    assert verdict(refusing(message)) == verdict(refusing(message), "float64") == "unsupported"


@pytest.mark.parametrize(
    ("condition", "expected"),
    [("x.dtype in [\n        torch.float16,\n        torch.bfloat16,\n    ]", "unsupported"), ("x.ndim == 2", "error")],
)
def test_a_bare_assert_speaks_through_its_source(tmp_path, condition, expected):
    # In a file of its own, because pytest gives the asserts in this one a message.
    (tmp_path / "kernel.py").write_text(f"def kernel(x):\n    assert {condition}\n    return x.sin()\n")
    assert verdict(runpy.run_path(str(tmp_path / "kernel.py"), {"torch": torch})["kernel"]) == expected


def test_fused_attention_that_refuses_for_another_reason_is_an_error():
    def attention(x):
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.FLASH_ATTENTION):
            return torch.nn.functional.scaled_dot_product_attention(x[None], x[None], x[None])

    with pytest.warns(UserWarning):
        assert verdict(attention) == "error"  # it lacks an axis, in any dtype


def test_a_kernel_for_one_half_dtype_is_unsupported_in_the_other():
    kernel = refusing("x must be bfloat16, got {}", [torch.bfloat16])
    op = gradaudit.op(kernel, name="kernel", backend="torch")(lambda draw: gradaudit.Args(draw.tensor("x", (2,))))
    assert [verdicts(audit(op, dtype, cases=1)) for dtype in ("float16", "bfloat16")] == [{"unsupported"}, {"pass"}]


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_wrapper_that_hands_the_kernel_the_wrong_dtype_is_an_error(dtype):
    kernel = refusing("Only support fp16 and bf16")
    assert verdict(lambda x: kernel(x.float()), dtype) == "error"


@pytest.mark.parametrize(
    "bug",
    [
        lambda x: x @ torch.ones(2, 2, dtype=torch.float16),
        lambda x: x.dot(x.half()),
        lambda x: torch.nn.functional.conv1d(x[None], torch.ones(1, 1, 1, dtype=torch.float16)),
        lambda x: torch.nn.functional.scaled_dot_product_attention(x[None], x[None].half(), x[None].half()),
        lambda x: x.lerp(x.half(), 0.5),
        lambda x: x.bfloat16().lerp(x, 0.5),
        lambda x: torch.nn.functional.layer_norm(x, (2,), x.bfloat16()),
        lambda x: x.index_put((torch.tensor([0]),), x[:1].half()),
        refusing("the length must be twice that of the first half"),
    ],
)
def test_code_that_only_happens_to_run_in_half_precision_is_an_error(bug):
    assert verdict(bug) == "error"
