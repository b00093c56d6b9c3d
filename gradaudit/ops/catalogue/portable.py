"""Samplers that serve more than one framework."""

from typing import Any

import numpy as np

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue import blocks
from gradaudit.ops.draw import Draw


def logits(draw: Draw) -> Args:
    shape = blocks.shape(draw, last=(1, 6))
    return Args(draw.tensor("x", shape, -4, 4), blocks.axis(draw, len(shape)))


def normalized(draw: Draw) -> Args:
    """Rows, a gain and an epsilon."""
    shape = blocks.shape(draw, last=(2, 8))
    return Args(draw.tensor("x", shape), draw.tensor("gain", shape[-1:]), draw.choice("epsilon", [2.0**-10, 2.0**-16]))


def attention(draw: Draw) -> Args:
    """Query, key and value as [batch, heads, length, width], and whether the mask is causal."""
    shape = (1, draw.int("heads", 1, 2), draw.int("length", 1, 3), draw.int("width", 1, 4))
    return Args(*(draw.tensor(name, shape) for name in ("query", "key", "value")), blocks.flag(draw, "causal"))


def classified(draw: Draw) -> Args:
    """Logits and the class of each row."""
    rows, classes = draw.int("rows", 1, 4), draw.int("classes", 2, 6)
    return Args(
        draw.tensor("logits", (rows, classes), -4, 4), draw.integers("labels", (rows,), 0, classes - 1, dtype="int64")
    )


def product(draw: Draw) -> Args:
    m, k, n = (draw.int(name, 1, 4) for name in "mkn")
    return Args(draw.tensor("a", (*blocks.batch(draw), m, k)), draw.tensor("b", (k, n)))


def image_and_filter(draw: Draw, depthwise: bool = False) -> Args:
    """In NCHW and OIHW order, then the stride, the padding and the number of groups."""
    channels, filters, window = draw.int("channels", 1, 2), draw.int("filters", 1, 2), draw.int("window", 1, 2)
    x = draw.tensor("x", (draw.int("batch", 1, 2), channels, *(draw.int(n, window, window + 2) for n in "hw")))
    kernel = draw.tensor("filter", (*((filters * channels, 1) if depthwise else (filters, channels)), window, window))
    return Args(x, kernel, draw.int("stride", 1, 2), draw.int("padding", 0, 1), channels if depthwise else 1)


def signal(draw: Draw, rank: int, inverse: bool) -> Args:
    """A real signal or its half spectrum, and the transform's lengths."""
    lengths = [draw.int(f"length{axis}", 2, (7, 4)[rank - 1]) for axis in range(rank)]
    shape = (*blocks.batch(draw), *lengths[:-1], lengths[-1] // 2 + 1 if inverse else lengths[-1])
    return Args(draw.tensor("x", shape), lengths)


def quotient(draw: Draw) -> Args:
    left, right = blocks.broadcastable(draw)
    low, high = (-3, -0.3) if blocks.flag(draw, "negative") else (0.3, 3)
    return Args(draw.tensor("x", left), draw.tensor("y", right, low, high))


def power(draw: Draw) -> Args:
    left, right = blocks.broadcastable(draw)
    if blocks.flag(draw, "whole_exponent"):
        return Args(draw.tensor("x", left), draw.given("y", draw.rng("y").integers(0, 4, right) * 1.0, wrt=False))
    return Args(draw.tensor("x", left, 0, 3), draw.tensor("y", right, -1, 3))


def clipped(draw: Draw) -> Args:
    shape = blocks.shape(draw)
    bounds = shape if blocks.flag(draw, "bounds_per_element") else ()
    return Args(draw.tensor("x", shape), draw.tensor("low", bounds, -1, 0), draw.tensor("high", bounds, 0.25, 1))


def reduced(draw: Draw) -> Args:
    shape = blocks.shape(draw, last=(1, 5))
    over = draw.choice("over", ["one", "all", "two"][: 2 + (len(shape) > 1)])
    axis = blocks.axis(draw, len(shape)) if over == "one" else None if over == "all" else (0, -1)
    return Args(draw.tensor("x", shape), axis=axis, keepdims=blocks.flag(draw, "keepdims"))


def spread(draw: Draw) -> Args:
    """At least two entries along the axis, or the result is the same kink for every input."""
    shape = blocks.shape(draw, last=(2, 5))
    return Args(draw.tensor("x", shape), axis=draw.choice("axis", [-1, len(shape) - 1, None]))


def ranked(draw: Draw) -> Args:
    shape = blocks.shape(draw, last=(1, 6))
    return Args(draw.tensor("x", shape), draw.int("k", 1, shape[-1]))


def zeta(draw: Draw) -> Args:
    left, right = blocks.broadcastable(draw)
    return Args(draw.tensor("x", left, 1.5, 4), draw.tensor("q", right, 0.5, 3))


def betainc(draw: Draw) -> Args:
    shape = blocks.shape(draw, 0, 2)
    a, b = (draw.tensor(name, shape, 0.5, 4, wrt=blocks.flag(draw, f"wrt_{name}")) for name in "ab")
    return Args(a, b, draw.tensor("x", shape, 0.05, 0.95))


def joined(draw: Draw) -> Args:
    shape = blocks.shape(draw)
    return Args([draw.tensor(f"x{i}", shape) for i in range(draw.int("parts", 1, 3))], blocks.axis(draw, len(shape)))


def selected(draw: Draw) -> Args:
    left, right = blocks.broadcastable(draw)
    mask = draw.integers("mask", np.broadcast_shapes(left, right), 0, 1, dtype="bool")
    return Args(mask, draw.tensor("x", left), draw.tensor("y", right))


def table_and_rows(draw: Draw) -> Args:
    shape = blocks.shape(draw)
    return Args(draw.tensor("x", shape), draw.integers("indices", (draw.int("picks", 1, 4),), 0, shape[0] - 1))


def segment_data(draw: Draw) -> Any:
    return draw.tensor("x", (draw.int("rows", 1, 5), *draw.choice("inner", [(), (2,), (2, 2)])))


def unsorted_segments(draw: Draw) -> Args:
    x, count = segment_data(draw), draw.int("segments", 1, 3)
    ids = draw.rng("ids").permutation(x.shape[0]) % count
    if x.shape[0] > count and blocks.flag(draw, "drop_one"):
        ids[np.flatnonzero(ids == 0)[0]] = -1  # a negative id leaves its row out
    return Args(x, draw.given("ids", ids.astype("int32")), min(count, x.shape[0]))
