"""Normalisation."""

from typing import Any

import numpy as np

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue import blocks
from gradaudit.ops.catalogue.lazy import tf
from gradaudit.ops.catalogue.tensorflow.shorthand import each, named
from gradaudit.ops.definition import Op, op
from gradaudit.ops.draw import Draw


def _lrn(x: np.ndarray, depth_radius: int, bias: float, alpha: float, beta: float) -> np.ndarray:
    squares = x * x
    sums = squares.copy()
    for offset in range(1, depth_radius + 1):
        sums[..., offset:] += squares[..., :-offset]
        sums[..., :-offset] += squares[..., offset:]
    return x / (bias + alpha * sums) ** beta


@op(
    "tensorflow:nn.local_response_normalization",
    reference=_lrn,  # there is no float64 kernel to take differences of
    dtypes=["float16", "bfloat16", "float32"],
    fixed=[{"n": 4, "h": 4, "w": 4, "depth": 4, "x": 0, "depth_radius": 2, "bias": 1, "alpha": 0, "beta": 1}],
    tags=["core"],
)
def lrn(draw: Draw) -> Args:
    n, h, w = (draw.int(name, 1, 4) for name in "nhw")
    depth = draw.int("depth", 2, 5)
    # cuDNN needs a radius of at most 7 and a beta of at least 0.01.
    return Args(
        draw.tensor("x", (n, h, w, depth), low=0, high=1),
        depth_radius=draw.int("depth_radius", 1, min(7, depth - 1)),
        bias=draw.float("bias", 1, 2),
        alpha=draw.float("alpha", 0, 2),
        beta=draw.float("beta", 0.01, 2.01),
    )


def _batch_norm(draw: Draw) -> Args:
    shape = blocks.shape(draw, 1, 2)
    statistics = draw.tensor("mean", shape[-1:]), draw.tensor("variance", shape[-1:], 0.2, 2)
    return Args(draw.tensor("x", shape), *statistics, *(draw.tensor(n, shape[-1:]) for n in ("offset", "scale")), 0.125)


def _fused(version: str) -> list[Op]:
    def target(x: Any, scale: Any, offset: Any, mean: Any, variance: Any, training: bool) -> Any:
        statistics = {"mean": mean, "variance": variance, "epsilon": 0.125, "is_training": training}
        # The other outputs are running statistics, which carry no gradient by design.
        return getattr(tf.raw_ops, f"FusedBatchNorm{version}")(x=x, scale=scale, offset=offset, **statistics)[0]

    def sampler(draw: Draw) -> Args:
        channels = (draw.int("channels", 1, 2),)
        x = draw.tensor("x", (draw.int("batch", 1, 2), 2, draw.int("w", 1, 2), *channels))
        scale, offset = (draw.tensor(name, channels, dtype="float32") for name in ("scale", "offset"))
        statistics = (draw.tensor(name, channels, 0.5, 2, dtype="float32", wrt=False) for name in ("mean", "variance"))
        return Args(x, scale, offset, *statistics, blocks.flag(draw, "training"))

    dtypes = ("float16", "bfloat16", "float32") if version else ("float32",)
    return named(f"fused_batch_norm_{version.lower() or 'v1'}", target, sampler, dtypes)


def _dropout(draw: Draw) -> Args:
    return Args(draw.tensor("x", blocks.shape(draw, last=(2, 6))), draw.choice("rate", [0.5, 0.25, 0.0]))


OPS = [
    *each("nn.batch_normalization", _batch_norm),
    *(op for version in ("", "V2", "V3") for op in _fused(version)),
    *each("math.l2_normalize", blocks.along_axis((1, 4)), blocks.ANY),
    *each("nn.dropout", _dropout),
]
