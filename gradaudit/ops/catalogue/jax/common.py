"""JAX: the core ops that it has, and the usual transformer ops."""

from functools import partial
from typing import Any

from gradaudit.ops.catalogue import formulas, portable
from gradaudit.ops.catalogue.blocks import ANY, COMPLEX, WIDE, unary, with_options
from gradaudit.ops.catalogue.jax.shorthand import named
from gradaudit.ops.catalogue.lazy import jax, jnp


def _conv2d(x: Any, kernel: Any, stride: int, padding: int, groups: int) -> Any:
    return jax.lax.conv_general_dilated(x, kernel, [stride] * 2, [(padding, padding)] * 2, feature_group_count=groups)


def _layer_norm(x: Any, gain: Any, epsilon: float) -> Any:
    return jax.nn.standardize(x, variance=x.var(-1, keepdims=True), epsilon=epsilon) * gain


def _rms_norm(x: Any, gain: Any, epsilon: float) -> Any:
    return x * jax.lax.rsqrt(jnp.mean(x * x, -1, keepdims=True) + epsilon) * gain


def _attention(query: Any, key: Any, value: Any, causal: bool) -> Any:
    return jax.nn.dot_product_attention(*(t.swapaxes(1, 2) for t in (query, key, value)), is_causal=causal)


def _cross_entropy(logits: Any, labels: Any) -> Any:
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], -1).mean()


_VECTORS = unary(min_rank=1)

OPS = [
    *named("softmax", "nn.softmax", portable.logits, reference=formulas.softmax),
    *named("relu6", "nn.relu6", unary(-2, 8, min_rank=1), reference=formulas.relu6),
    *named("elu", "nn.elu", _VECTORS, reference=formulas.elu),
    *named("selu", "nn.selu", _VECTORS, reference=formulas.selu),
    *named("conv2d", _conv2d, portable.image_and_filter),
    *named("depthwise_conv2d", _conv2d, partial(portable.image_and_filter, depthwise=True)),
    *named("rfft", "numpy.fft.rfftn", partial(portable.signal, rank=1, inverse=False), WIDE),
    *named("rfft2d", "numpy.fft.rfft2", partial(portable.signal, rank=2, inverse=False), WIDE),
    *named("irfft", "numpy.fft.irfftn", partial(portable.signal, rank=1, inverse=True), COMPLEX),
    *named("irfft2d", "numpy.fft.irfft2", partial(portable.signal, rank=2, inverse=True), COMPLEX),
    *named("layer_norm", _layer_norm, portable.normalized),
    *named("rms_norm", _rms_norm, portable.normalized),
    *named("gelu", "nn.gelu", with_options(unary(-3, 3), approximate=[False, True])),
    *named("silu", "nn.silu", unary(-4, 4)),
    *named("attention", _attention, portable.attention),
    *named("cross_entropy", _cross_entropy, portable.classified),
    *named("matmul", "numpy.matmul", portable.product, ANY),
]
