"""Sparse and ragged tensors, differentiated with respect to their stored values."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue.blocks import WIDE, WIDE_OR_COMPLEX
from gradaudit.ops.catalogue.lazy import tf
from gradaudit.ops.catalogue.tensorflow.shorthand import named
from gradaudit.ops.definition import Op
from gradaudit.ops.draw import Draw


def _sparse(name: str, function: Callable[..., Any], other: str = "", dtypes: tuple[str, ...] = WIDE) -> list[Op]:
    """`function` of a sparse matrix and, if `other` is "dense" or "sparse", of a second matrix of that kind."""

    def sampler(draw: Draw) -> Args:
        shape = (draw.int("rows", 1, 3), draw.int("columns", 2, 3))

        def stored(name: str) -> tuple[Any, ...]:
            count = draw.int(f"{name}_stored", 1, shape[0] * shape[1])
            flat = np.sort(draw.rng(f"{name}_places").choice(shape[0] * shape[1], count, replace=False))
            return np.stack(np.unravel_index(flat, shape), -1).tolist(), draw.tensor(name, (count,)), shape

        second = [stored("b")] if other == "sparse" else [draw.tensor("b", shape, 0.5, 2)] if other else []
        return Args(stored("a"), *second)

    def target(*operands: Any) -> Any:
        return function(*(tf.SparseTensor(*item) if isinstance(item, tuple) else item for item in operands))

    return named(f"sparse.{name}", target, sampler, dtypes)


def _ragged(name: str, function: Callable[[Any], Any]) -> list[Op]:
    def sampler(draw: Draw) -> Args:
        lengths = [draw.int(f"length{row}", int(row == 0), 3) for row in range(3)]
        return Args(draw.tensor("values", (sum(lengths), *draw.choice("inner", [(), (2,)]))), lengths)

    def target(values: Any, lengths: list[int]) -> Any:
        return function(tf.RaggedTensor.from_row_lengths(values, lengths, validate=False))

    return named(f"ragged.{name}", target, sampler, WIDE)


def _through_variant(a: Any) -> Any:
    """As `tf.map_fn` and datasets carry a ragged tensor."""
    packed = tf.raw_ops.RaggedTensorToVariant(
        rt_nested_splits=[a.row_splits], rt_dense_values=a.values, batched_input=True
    )
    ranks = {"input_ragged_rank": 0, "output_ragged_rank": 1}
    return tf.raw_ops.RaggedTensorFromVariant(encoded_ragged=packed, Tvalues=a.dtype, **ranks).output_dense_values


def _filled(a: Any) -> Any:
    values = tf.reduce_sum(tf.reshape(a.values, [tf.shape(a.values)[0], -1]), 1)
    return tf.raw_ops.RaggedFillEmptyRows(
        value_rowids=a.value_rowids(), values=values, nrows=a.nrows(), default_value=values[0]
    ).output_values


OPS = [
    *_sparse("to_dense", lambda a: tf.sparse.to_dense(a)),
    *_sparse("transpose", lambda a: tf.sparse.transpose(a)),
    *_sparse("softmax", lambda a: tf.sparse.softmax(a)),
    *_sparse("reduce_sum", lambda a: tf.sparse.reduce_sum(a, -1), dtypes=WIDE_OR_COMPLEX),
    *_sparse("slice", lambda a: tf.sparse.slice(a, [0, 1], [2, 2])),
    *_sparse("fill_empty_rows", lambda a: tf.sparse.fill_empty_rows(a, 0.5)[0]),
    *_sparse("add", lambda a, b: tf.sparse.add(a, b), "sparse"),
    *_sparse("maximum", lambda a, b: tf.sparse.maximum(a, b), "sparse"),
    *_sparse("minimum", lambda a, b: tf.sparse.minimum(a, b), "sparse"),
    *_sparse("add_dense", lambda a, b: tf.sparse.add(a, b), "dense"),
    *_sparse("multiply", lambda a, b: a * b, "dense", WIDE_OR_COMPLEX),
    *_sparse("divide", lambda a, b: a / b, "dense", WIDE_OR_COMPLEX),
    *_sparse("matmul", lambda a, b: tf.sparse.sparse_dense_matmul(a, b, adjoint_b=True), "dense", WIDE_OR_COMPLEX),
    *_ragged("to_tensor", lambda a: a.to_tensor()),
    *_ragged("to_sparse", lambda a: a.to_sparse()),
    *_ragged("gather", lambda a: tf.gather(a, [2, 0, 0])),
    *_ragged("through_variant", _through_variant),
    *_ragged("fill_empty_rows", _filled),
    *_ragged("reduce_sum", lambda a: tf.reduce_sum(a, 1)),
]
