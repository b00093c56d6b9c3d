"""Sparse matrices in CSR form, differentiated with respect to their stored values."""

import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue import blocks
from gradaudit.ops.catalogue.blocks import BOTH, WIDE_OR_COMPLEX, with_options
from gradaudit.ops.catalogue.lazy import tf
from gradaudit.ops.catalogue.tensorflow.shorthand import named
from gradaudit.ops.definition import Op, Sampler
from gradaudit.ops.draw import Draw


def _square(*kinds: str) -> Sampler:
    """Each operand is "sparse" (its places, values and shape) or "dense"."""

    def sampler(draw: Draw) -> Args:
        shape = (*blocks.batch(draw), *[draw.int("n", 2, 3)] * 2)

        def operand(name: str, kind: str) -> Any:
            if kind == "dense":
                return draw.tensor(name, shape)
            is_stored = draw.rng(f"{name}_places").random(shape) < 0.5
            is_stored[..., 0, -1] = True
            return np.argwhere(is_stored).tolist(), draw.tensor(name, (int(is_stored.sum()),)), shape

        return Args(*map(operand, "ab", kinds))

    return sampler


def _csr(name: str, function: Callable[..., Any], sampler: Sampler) -> list[Op]:
    """`function` gets CSR matrices and their dtype. One that it returns is made dense."""

    def target(*operands: Any, **options: Any) -> Any:
        dtype = operands[0][1].dtype
        result = function(*(_matrix(*x) if isinstance(x, tuple) else x for x in operands), dtype, **options)
        return (
            tf.raw_ops.CSRSparseMatrixToDense(sparse_input=result, type=dtype) if result.dtype == "variant" else result
        )

    return named(f"csr.{name}", target, sampler, WIDE_OR_COMPLEX)


def _matrix(places: Any, values: Any, shape: Any) -> Any:
    """Only this private module registers the gradients, and records the shape that one of them needs."""
    sparse = importlib.import_module("tensorflow.python.ops.linalg.sparse.sparse")
    return sparse.CSRSparseMatrix(tf.SparseTensor(places, values, shape))._matrix


def _from_dense(a: Any, b: Any, dtype: Any) -> Any:
    places = tf.raw_ops.CSRSparseMatrixToSparseTensor(sparse_matrix=a, type=dtype).indices
    return tf.raw_ops.DenseToCSRSparseMatrix(dense_input=b, indices=places)


def _forms(a_is: str, b_is: str) -> dict[str, bool]:
    return {f"{form}_{name}": True for name, form in (("a", a_is), ("b", b_is)) if form != "plain"}


def _products(*kinds: str) -> Sampler:
    return with_options(_square(*kinds), a_is=["plain", "transpose", "adjoint"], b_is=["plain", "transpose", "adjoint"])


_ONE = _square("sparse")

OPS = [
    *_csr("to_dense", lambda a, dtype: a, _ONE),
    *_csr("to_sparse", lambda a, t: tf.raw_ops.CSRSparseMatrixToSparseTensor(sparse_matrix=a, type=t).values, _ONE),
    *_csr("from_dense", _from_dense, _square("sparse", "dense")),
    *_csr(
        "transpose",
        lambda a, dtype, conjugate: tf.raw_ops.SparseMatrixTranspose(input=a, type=dtype, conjugate=conjugate),
        with_options(_ONE, conjugate=BOTH),
    ),
    *_csr(
        "matmul",
        lambda a, b, _, **forms: tf.raw_ops.SparseMatrixMatMul(a=a, b=b, **_forms(**forms)),
        _products("sparse", "dense"),
    ),
    *_csr(
        "sparse_matmul",
        lambda a, b, dtype, **forms: tf.raw_ops.SparseMatrixSparseMatMul(a=a, b=b, type=dtype, **_forms(**forms)),
        _products("sparse", "sparse"),
    ),
]
