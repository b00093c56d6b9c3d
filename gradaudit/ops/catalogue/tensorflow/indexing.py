"""Gather, scatter and segment ops. Indices repeat wherever the op defines what that means."""

import operator
from typing import Any

import numpy as np

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue import blocks, portable
from gradaudit.ops.catalogue.blocks import ANY, WIDE
from gradaudit.ops.catalogue.lazy import tf
from gradaudit.ops.catalogue.tensorflow.shorthand import each, named
from gradaudit.ops.definition import Sampler
from gradaudit.ops.draw import Draw


def _gather(draw: Draw) -> Args:
    shape = blocks.shape(draw)
    axis = blocks.axis(draw, len(shape))
    batch_dims = draw.int("batch_dims", 0, axis % len(shape))
    picks = draw.choice("picks", [(3,), (), (2, 2)])
    indices = draw.integers("indices", (*shape[:batch_dims], *picks), 0, shape[axis] - 1)
    return Args(draw.tensor("x", shape), indices, axis=axis, batch_dims=batch_dims)


def _places(draw: Draw, shape: tuple[int, ...], repeat: bool = True) -> tuple[Any, tuple[int, ...]]:
    """Indices into the leading axes, and the shape of what they pick."""
    depth = draw.int("depth", 1, len(shape))
    count = int(np.prod(shape[:depth]))
    flat = draw.rng("indices").choice(count, draw.int("picks", 1, 3 if repeat else min(count, 3)), repeat)
    indices = np.stack(np.unravel_index(flat, shape[:depth]), -1)
    return draw.given("indices", indices.astype("int32")), (len(flat), *shape[depth:])


def _gather_nd(draw: Draw) -> Args:
    shape = blocks.shape(draw)
    return Args(draw.tensor("x", shape), _places(draw, shape)[0])


def _scatter_nd(draw: Draw) -> Args:
    shape = blocks.shape(draw)
    indices, picked = _places(draw, shape)
    return Args(indices, draw.tensor("updates", picked), list(shape))


def _scattered(repeat: bool) -> Sampler:
    def sampler(draw: Draw) -> Args:
        shape = blocks.shape(draw)
        indices, picked = _places(draw, shape, repeat)
        return Args(draw.tensor("x", shape), indices, draw.tensor("updates", picked))

    return sampler


def _sorted_ids(draw: Draw, count: int) -> Any:
    # Without gaps: an empty segment has no maximum.
    return draw.given("ids", np.cumsum([0, *draw.rng("ids").integers(0, 2, count - 1)]).astype("int32"))


def _segments(draw: Draw) -> Args:
    x = portable.segment_data(draw)
    return Args(x, _sorted_ids(draw, x.shape[0]))


def _sparse_segments(draw: Draw) -> Args:
    x, picks = portable.segment_data(draw), draw.int("picks", 1, 4)
    indices = draw.integers("indices", (picks,), 0, x.shape[0] - 1)
    return Args(x, indices, _sorted_ids(draw, picks), num_segments=draw.choice("num_segments", [None, 5]))


def _partitions(draw: Draw) -> Args:
    x = portable.segment_data(draw)
    return Args(x, draw.integers("partitions", x.shape[:1], 0, 2), 3)


def _stitches(draw: Draw) -> Args:
    inner = draw.choice("inner", [(), (2,)])
    # Where an index repeats, the later value wins.
    indices = [[0, 2], [1, 2 if blocks.flag(draw, "overlap") else 3]]
    return Args(indices, [draw.tensor(name, (2, *inner)) for name in "xy"])


def _bags(draw: Draw) -> Args:
    table = draw.tensor("table", (3, draw.int("width", 1, 2)))
    return Args(table, draw.tensor("weights", (4,), 0.3, 2), draw.choice("combiner", ["sum", "mean", "sqrtn"]))


def _lookup_sparse(table: Any, weights: Any, combiner: str) -> Any:
    ids, weights = (tf.SparseTensor([[0, 0], [0, 1], [1, 0], [1, 1]], v, [2, 2]) for v in ([0, 2, 1, 1], weights))
    return tf.nn.embedding_lookup_sparse(table, ids, weights, combiner)


def _from_variable(sampler: Sampler) -> Sampler:
    """With a variable in the place of the first tensor."""

    def with_variable(draw: Draw) -> Args:
        table, *rest = sampler(draw).args
        return Args(tf.Variable(table.values, dtype=draw.dtype, name="table"), *rest)

    return with_variable


def _read(draw: Draw) -> Args:
    """Only a traced function reads a variable through the registered gradient."""
    return Args(tf.function(lambda x: tf.sin(x), autograph=False), *_from_variable(blocks.unary())(draw).args)


OPS = [
    *named("resource_gather", "gather", _from_variable(portable.table_and_rows), WIDE),
    *named("resource_gather_nd", "gather_nd", _from_variable(_gather_nd), WIDE),
    *named("resource_read", operator.call, _read, WIDE),
    *each("gather", _gather, ANY),
    *named("gather_v1", lambda x, indices: tf.raw_ops.Gather(params=x, indices=indices), portable.table_and_rows),
    *each("nn.embedding_lookup", blocks.with_options(portable.table_and_rows, max_norm=[None, 1.0])),
    *named("embedding_lookup_sparse", _lookup_sparse, _bags),
    *each("gather_nd", _gather_nd, ANY),
    *each("scatter_nd", _scatter_nd, ANY),
    *each("tensor_scatter_nd_add tensor_scatter_nd_sub", _scattered(True), ANY),
    *each("tensor_scatter_nd_max tensor_scatter_nd_min", _scattered(True)),
    *each("tensor_scatter_nd_update", _scattered(False), ANY),
    *named(
        "scatter_nd_non_aliasing_add",
        lambda x, indices, updates: tf.raw_ops.ScatterNdNonAliasingAdd(input=x, indices=indices, updates=updates),
        _scattered(True),
    ),
    *each("math.segment_sum math.segment_mean math.segment_prod", _segments, ANY),
    *each("math.segment_max math.segment_min", _segments),
    *each("math.unsorted_segment_sum math.unsorted_segment_prod", portable.unsorted_segments, ANY),
    *each("math.unsorted_segment_max math.unsorted_segment_min", portable.unsorted_segments),
    *each("math.unsorted_segment_mean math.unsorted_segment_sqrt_n", portable.unsorted_segments),
    *named("sparse_segment_sum", "sparse.segment_sum", _sparse_segments),
    *named("sparse_segment_mean", "sparse.segment_mean", _sparse_segments),
    *named("sparse_segment_sqrt_n", "sparse.segment_sqrt_n", _sparse_segments),
    *each("dynamic_partition", _partitions),
    *each("dynamic_stitch", _stitches),
]
