"""Ops that move entries about: shapes, slices, padding and selection."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue import blocks, portable
from gradaudit.ops.catalogue.blocks import KINDS, unary, with_options
from gradaudit.ops.catalogue.lazy import tf
from gradaudit.ops.catalogue.tensorflow.shorthand import each, named
from gradaudit.ops.definition import Sampler
from gradaudit.ops.draw import Draw

Shape = tuple[int, ...]


def _with(arguments: Callable[[Draw, Shape], list[Any]], min_rank: int = 1) -> Sampler:
    """A tensor, then arguments that depend on its shape."""

    def sampler(draw: Draw) -> Args:
        shape = blocks.shape(draw, min_rank)
        return Args(draw.tensor("x", shape), *arguments(draw, shape))

    return sampler


def _axis(draw: Draw, shape: Shape) -> list[Any]:
    return [blocks.axis(draw, len(shape))]


def _permutation(draw: Draw, shape: Shape) -> list[Any]:
    order = draw.rng("order").permutation(len(shape))
    return [(order - len(shape) * blocks.flag(draw, "negative")).tolist(), blocks.flag(draw, "conjugate")]


def _window(draw: Draw, shape: Shape) -> list[Any]:
    begin = [draw.int(f"begin{i}", 0, n - 1) for i, n in enumerate(shape)]
    return [begin, [draw.choice(f"size{i}", [1, -1]) for i in range(len(shape))]]


def _paddings(draw: Draw, shape: Shape) -> list[Any]:
    mode = draw.choice("mode", ["CONSTANT", "REFLECT", "SYMMETRIC"])
    widths = [
        [draw.int(f"{side}{i}", 0, min(n - (mode == "REFLECT"), 2)) for side in "lr"] for i, n in enumerate(shape)
    ]
    fills = mode == "CONSTANT" and blocks.flag(draw, "with_value")
    return [widths, mode, draw.tensor("value", ()) if fills else 0]


def _repeats(draw: Draw, shape: Shape) -> list[Any]:
    axis = blocks.axis(draw, len(shape))
    return [draw.rng("repeats").integers(1, 3, shape[axis]).tolist(), axis]


def _split(draw: Draw) -> Args:
    sizes = [draw.int("first", 0, 2), draw.int("second", 1, 2)]
    how = draw.choice("how", ["evenly", "by sizes", "with -1"])
    x = draw.tensor("x", (*blocks.batch(draw), 2 * sizes[1] if how == "evenly" else sum(sizes)))
    return Args(x, {"evenly": 2, "by sizes": sizes, "with -1": [sizes[0], -1]}[how], -1)


def _indexed(x: Any, index: str) -> Any:
    return x[_INDICES[index]]


_INDICES = {"0": 0, "-1": -1, "::-1": np.s_[::-1], "::2": np.s_[::2], "...,-1:": np.s_[..., -1:], "None": None}


def _selected_rows(draw: Draw) -> Args:
    shape = blocks.shape(draw)
    mask = draw.integers("mask", shape[:1] if blocks.flag(draw, "by_row") else shape, 0, 1, dtype="bool")
    return Args(mask, draw.tensor("x", shape), draw.tensor("y", shape))


def _blocks(shape: Shape, *arguments: Any) -> Sampler:
    return lambda draw: Args(draw.tensor("x", (shape[0] * draw.int("batch", 1, 2), *shape[1:])), *arguments)


def _sequences(draw: Draw) -> Args:
    batch, steps = draw.int("batch", 1, 3), draw.int("steps", 1, 4)
    return Args(draw.tensor("x", (batch, steps)), draw.integers("lengths", (batch,), 0, steps), 1, 0)


def _assigned(x: Any, value: Any) -> Any:
    return tf.raw_ops.TensorStridedSliceUpdate(input=x, begin=[0], end=[1], strides=[1], value=value)


def _assignment(draw: Draw) -> Args:
    shape = blocks.shape(draw)
    value = (1, *shape[1:]) if not blocks.flag(draw, "broadcast") else ()
    return Args(draw.tensor("x", shape), draw.tensor("value", value))


_NO_CROP = [[0, 0], [0, 0]]

OPS = [
    *each("identity squeeze", unary(), KINDS),
    *named("identity_n", lambda x, y: tf.identity_n([x, y]), blocks.binary(), KINDS),
    *named("check_numerics", lambda x: tf.debugging.check_numerics(x, "x"), unary()),
    *each("ensure_shape", _with(lambda draw, shape: [shape]), KINDS),
    *each("reshape", _with(lambda draw, shape: [draw.choice("to", [[-1], [1, -1], [-1, 1, 1]])]), KINDS),
    *each("expand_dims", _with(_axis), KINDS),
    *each("unstack", _with(lambda draw, shape: [shape[axis := blocks.axis(draw, len(shape))], axis]), KINDS),
    *each("transpose", _with(_permutation), KINDS),
    *each("reverse", _with(lambda draw, shape: [_axis(draw, shape)]), KINDS),
    *each("roll", _with(lambda draw, shape: [draw.int("shift", -3, 3), *_axis(draw, shape)]), KINDS),
    *each("tile", _with(lambda draw, shape: [[draw.int(f"times{i}", 1, 2) for i in range(len(shape))]], 0), KINDS),
    *each("broadcast_to", _with(lambda draw, shape: [[2, *(max(n, 2) for n in shape)]], 0), KINDS),
    *each("repeat", _with(_repeats), KINDS),
    *each("slice", _with(_window), KINDS),
    *each("pad", _with(_paddings), KINDS),
    *each("boolean_mask", _with(lambda draw, shape: [draw.integers("mask", shape[:1], 0, 1, dtype="bool")]), KINDS),
    *each("concat stack", portable.joined, KINDS),
    *each("split", _split, KINDS),
    *each("fill", lambda draw: Args(list(blocks.shape(draw)), draw.tensor("value", ())), KINDS),
    *each("meshgrid", lambda draw: Args(*(draw.tensor(x, (draw.int(f"n{x}", 1, 3),)) for x in "xy")), KINDS),
    *each("linspace", lambda draw: Args(draw.tensor("start", ()), draw.tensor("stop", ()), draw.int("n", 1, 5))),
    *each("where", portable.selected, KINDS),
    *named("select", lambda c, x, y: tf.raw_ops.Select(condition=c, x=x, y=y), _selected_rows, KINDS),
    *named("strided_slice", _indexed, with_options(unary(min_rank=1), index=list(_INDICES)), KINDS),
    *named("strided_slice_update", _assigned, _assignment, KINDS),
    *each("reverse_sequence", _sequences, KINDS),
    *each("nn.space_to_depth", _blocks((1, 2, 4, 1), 2), KINDS),
    *each("nn.depth_to_space", _blocks((1, 1, 2, 4), 2), KINDS),
    *each("space_to_batch_nd", _blocks((1, 3, 2, 1), [2, 2], [[1, 0], [0, 0]]), KINDS[:2]),
    *each("batch_to_space", _blocks((4, 1, 2, 1), [2, 2], [[0, 0], [0, 1]]), KINDS[:2]),
    *named(
        "space_to_batch_v1",
        lambda x: tf.raw_ops.SpaceToBatch(input=x, paddings=_NO_CROP, block_size=2),
        _blocks((1, 2, 2, 1)),
        KINDS[:2],
    ),
]
