"""Pooling."""

from typing import Any

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue.blocks import WIDE, with_options
from gradaudit.ops.catalogue.lazy import tf
from gradaudit.ops.catalogue.tensorflow.shorthand import each, named
from gradaudit.ops.definition import Sampler
from gradaudit.ops.draw import Draw


def _pooled(axes: str) -> Sampler:
    def sampler(draw: Draw) -> Args:
        window = [draw.int(f"window_{axis}", 1, 2) for axis in axes]
        sizes = [draw.int(axis, size, 4 if len(axes) < 3 else 2) for axis, size in zip(axes, window, strict=True)]
        x = draw.tensor("x", (1, *sizes, draw.int("channels", 1, 2)))
        strides = [draw.int(f"stride_{axis}", 1, 2) for axis in axes]
        return Args(x, [1, *window, 1], [1, *strides, 1], draw.choice("padding", ["VALID", "SAME"]))

    return sampler


def _max_pool_v2(x: Any, window: list[int], strides: list[int], padding: str) -> Any:
    return tf.raw_ops.MaxPoolV2(input=x, ksize=window, strides=strides, padding=padding)


def _fractional(draw: Draw) -> Args:
    x = draw.tensor("x", (1, draw.int("h", 3, 5), draw.int("w", 3, 4), 1))
    return Args(x, [1, 1.5, 1.5, 1], seed=draw.int("seed", 1, 9))


OPS = [
    *each("nn.max_pool1d nn.avg_pool1d", _pooled("w")),
    *each("nn.max_pool2d nn.avg_pool2d", _pooled("hw")),
    *each("nn.max_pool3d nn.avg_pool3d", _pooled("dhw")),
    *each("nn.max_pool_with_argmax", with_options(_pooled("hw"), include_batch_in_index=[False, True])),
    *named("max_pool_v2", _max_pool_v2, _pooled("hw")),
    *each(
        "nn.fractional_max_pool nn.fractional_avg_pool",
        with_options(_fractional, pseudo_random=[False, True], overlapping=[False, True]),
        WIDE,
    ),
]
