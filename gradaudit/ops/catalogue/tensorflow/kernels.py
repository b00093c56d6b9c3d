"""Kernels that no high-level function reaches on a CPU: older versions, fused cells, and gradient ops themselves."""

from collections.abc import Callable
from typing import Any

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue import blocks, matrices
from gradaudit.ops.catalogue.blocks import ANY, REAL, WIDE, unary
from gradaudit.ops.catalogue.lazy import tf
from gradaudit.ops.catalogue.matrices import shaped
from gradaudit.ops.catalogue.tensorflow.shorthand import named
from gradaudit.ops.definition import Op, Sampler
from gradaudit.ops.draw import Draw


def _raw(name: str, inputs: str, sampler: Sampler, dtypes: tuple[str, ...] = WIDE, **fixed: Any) -> list[Op]:
    """The kernel of that name, with the sampler's tensors under the keywords in `inputs`."""

    def target(*tensors: Any, **options: Any) -> Any:
        return getattr(tf.raw_ops, name)(**dict(zip(inputs.split(), tensors, strict=True)), **options, **fixed)

    return named(f"raw.{name}", target, sampler, dtypes)


def _upstream_and_output(low: float, high: float) -> Sampler:
    def sampler(draw: Draw) -> Args:
        shape = blocks.shape(draw)
        return Args(draw.tensor("dy", shape), draw.tensor("y", shape, low, high))

    return sampler


def _pool_twice(name: str, rank: int) -> list[Op]:
    window = {"ksize": [1, *[2] * rank, 1], "strides": [1] * (rank + 2), "padding": "VALID"}

    def target(x: Any, ddx: Any) -> Any:
        pooled = tf.nn.max_pool(x, **window)
        return getattr(tf.raw_ops, name)(orig_input=x, orig_output=pooled, grad=ddx, **window)

    def sampler(draw: Draw) -> Args:
        shape = (1, *[2] * (rank - 1), draw.int("w", 2, 4), 1)
        return Args(draw.tensor("x", shape, wrt=False), draw.tensor("ddx", shape))

    return named(f"raw.{name}", target, sampler, ("float32",))


def _cells(draw: Draw) -> Args:
    steps, batch, width, cells = (draw.int(name, 1, 2) for name in ("steps", "batch", "width", "cells"))
    shapes = {"x": (steps, batch, width), "cs_prev": (batch, cells), "h_prev": (batch, cells)}
    shapes |= {"w": (width + cells, 4 * cells), "wci": (cells,), "wcf": (cells,), "wco": (cells,), "b": (4 * cells,)}
    tensors = {name: draw.tensor(name, shape, -1, 1) for name, shape in shapes.items()}
    options = {"use_peephole": blocks.flag(draw, "use_peephole"), "cell_clip": draw.choice("cell_clip", [-1.0, 0.5])}
    return Args(**tensors, seq_len_max=steps, **options)


def _lstm(name: str) -> Callable[..., Any]:
    def target(**arguments: Any) -> Any:
        result = getattr(tf.raw_ops, name)(**arguments)
        return result.cs, result.h  # the gates are returned for the backward pass alone

    return target


def _shifted(images: Any) -> Any:
    shift = [[1.0, 0, 1, 0, 1, 0, 0, 0]]
    return tf.raw_ops.ImageProjectiveTransformV2(
        images=images, transforms=shift, output_shape=[2, 3], interpolation="BILINEAR"
    )


OPS = [
    *_raw("EluGrad", "gradients outputs", _upstream_and_output(-0.9, 2), REAL),
    *_raw("SeluGrad", "gradients outputs", _upstream_and_output(-1.5, 2), REAL),
    *_raw("InvGrad", "dy y", _upstream_and_output(0.3, 3), ANY),
    *_pool_twice("MaxPoolGradGrad", 2),
    *_pool_twice("MaxPool3DGradGrad", 3),
    *named("raw.BlockLSTM", _lstm("BlockLSTM"), _cells, ("float16", "float32")),
    *named("raw.BlockLSTMV2", _lstm("BlockLSTMV2"), _cells, ("float16", "float32")),
    *_raw("BatchToSpace", "input", shaped("4ij1"), crops=[[0, 0], [0, 1]], block_size=2),
    *_raw("CheckNumericsV2", "tensor", unary(), message="x"),
    *_raw("DebugIdentityV2", "input", unary()),
    *_raw("PlaceholderWithDefault", "input", unary(), shape=None),
    *_raw("Print", "input", unary(), data=[0], first_n=0),
    *_raw("Reverse", "tensor", shaped("ij"), dims=[False, True]),
    *_raw("ResizeNearestNeighbor", "images", shaped("1ij1"), size=[3, 2]),
    *_raw("MatrixSetDiagV2", "input diagonal", shaped("ii", "i"), k=0),
    *_raw("MatrixDiagV2", "diagonal", shaped("ij"), k=1, num_rows=-1, num_cols=-1, padding_value=0),
    *_raw("MatrixDiagPartV2", "input", shaped("i3"), k=1, padding_value=0),
    *_raw("MatrixSolveLs", "matrix rhs", matrices.system(square=False), l2_regularizer=0.5),
    *named("raw.Concat", lambda a, b: tf.raw_ops.Concat(concat_dim=0, values=[a, b]), shaped("ij", "kj"), WIDE),
    *named("raw.ImageProjectiveTransformV2", _shifted, shaped("1231"), WIDE),
]
