"""PyTorch: the core ops that it has, and the usual transformer ops."""

from functools import partial
from typing import Any

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue import blocks, formulas, portable
from gradaudit.ops.catalogue.blocks import ANY, COMPLEX, REAL, WIDE, unary, with_options
from gradaudit.ops.catalogue.lazy import torch
from gradaudit.ops.definition import Op, Sampler, op
from gradaudit.ops.draw import Draw


def _op(name: str, target: Any, sampler: Sampler, dtypes: tuple[str, ...] = REAL, **traits: Any) -> Op:
    target = f"torch:{target}" if isinstance(target, str) else target
    return op(target, name=f"torch.{name}", dtypes=dtypes, **traits)(sampler)


def _conv2d(x: Any, kernel: Any, stride: int, padding: int, groups: int) -> Any:
    return torch.conv2d(x, kernel, stride=stride, padding=padding, groups=groups)


def _attention(query: Any, key: Any, value: Any, causal: bool) -> Any:
    return torch.nn.functional.scaled_dot_product_attention(query, key, value, is_causal=causal)


def _lrn(draw: Draw) -> Args:
    x = draw.tensor("x", (draw.int("n", 1, 2), draw.int("depth", 2, 5), draw.int("w", 1, 4)), 0, 1)
    return Args(
        x, draw.int("size", 1, 5), draw.float("alpha", 0, 2), draw.float("beta", 0.01, 2), draw.float("k", 1, 2)
    )


def _resampled(draw: Draw) -> Args:
    data = draw.tensor("data", (1, draw.int("channels", 1, 2), draw.int("height", 2, 3), draw.int("width", 2, 3)))
    grid = draw.tensor("grid", (1, 1, draw.int("points", 1, 4), 2), -1.4, 1.4)
    return Args(data, grid, align_corners=blocks.flag(draw, "align_corners"))


def _fake_quant(x: Any, top: int) -> Any:
    return torch.fake_quantize_per_tensor_affine(x, 0.125, 8, 0, top)


def _straight_through(dy: Any, x: Any, top: int) -> Any:
    level = (x / 0.125).round() + 8
    return dy * ((level >= 0) & (level <= top))


_VECTORS = unary(min_rank=1)

OPS = [
    _op("lrn", "nn.functional.local_response_norm", _lrn),
    _op("fake_quant", _fake_quant, with_options(_VECTORS, top=[15, 255]), ("float32",), gradient=_straight_through),
    _op("softmax", "softmax", portable.logits, reference=formulas.softmax),
    _op("relu6", "nn.functional.relu6", unary(-2, 8, min_rank=1), reference=formulas.relu6),
    _op("elu", "nn.functional.elu", _VECTORS, reference=formulas.elu),
    _op("selu", "nn.functional.selu", _VECTORS, reference=formulas.selu),
    _op("conv2d", _conv2d, portable.image_and_filter),
    _op("depthwise_conv2d", _conv2d, partial(portable.image_and_filter, depthwise=True)),
    _op("rrelu", "nn.functional.rrelu", with_options(_VECTORS, training=[False, True])),
    _op("resampler", "nn.functional.grid_sample", _resampled),
    _op("rfft", "fft.rfftn", partial(portable.signal, rank=1, inverse=False), WIDE),
    _op("rfft2d", "fft.rfft2", partial(portable.signal, rank=2, inverse=False), WIDE),
    _op("irfft", "fft.irfftn", partial(portable.signal, rank=1, inverse=True), COMPLEX),
    _op("irfft2d", "fft.irfft2", partial(portable.signal, rank=2, inverse=True), COMPLEX),
    _op("layer_norm", lambda x, gain, eps: torch.layer_norm(x, gain.shape, gain, None, eps), portable.normalized),
    _op("rms_norm", lambda x, gain, eps: torch.rms_norm(x, gain.shape, gain, eps), portable.normalized),
    _op("gelu", "nn.functional.gelu", with_options(unary(-3, 3), approximate=["none", "tanh"])),
    _op("silu", "nn.functional.silu", unary(-4, 4)),
    _op("attention", _attention, portable.attention),
    _op(
        "cross_entropy", "nn.functional.cross_entropy", with_options(portable.classified, label_smoothing=[0.0, 0.125])
    ),
    _op("matmul", "matmul", portable.product, ANY),
]
