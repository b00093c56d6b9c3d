"""Linear algebra. Where a factor's sign or phase is arbitrary, the op returns something that does not depend on it."""

from typing import Any

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue import blocks, matrices
from gradaudit.ops.catalogue.blocks import ANY, BOTH, WIDE, WIDE_OR_COMPLEX, with_options
from gradaudit.ops.catalogue.lazy import tf
from gradaudit.ops.catalogue.tensorflow.shorthand import each, named
from gradaudit.ops.definition import Sampler
from gradaudit.ops.draw import Draw
from gradaudit.support.errors import UsageError

_ALIGNMENTS = ["RIGHT_LEFT", "LEFT_RIGHT"]


def _rootable(draw: Draw) -> Args:
    args = matrices.invertible(draw)
    if args.args[0].shape[-1] > 100:
        raise UsageError("sqrtm's backward pass solves a system of n**4 numbers, so n is limited to 100")
    return args


def _product(draw: Draw) -> Args:
    m, k, n = (draw.int(name, 1, 3) for name in "mkn")
    batches: Any = draw.choice("batches", [[(), ()], [(2,), (2,)], [(2,), ()], [(1,), (2,)]])
    forms = [draw.choice(f"{name}_is", ["plain", "transpose", "adjoint"]) for name in "ab"]
    shapes = [shape if form == "plain" else shape[::-1] for shape, form in zip([(m, k), (k, n)], forms, strict=True)]
    tensors = [draw.tensor(name, (*batch, *shape)) for name, batch, shape in zip("ab", batches, shapes, strict=True)]
    return Args(*tensors, **{f"{form}_{name}": True for name, form in zip("ab", forms, strict=True) if form != "plain"})


def _set_diag(draw: Draw) -> Args:
    batch, n, band = blocks.batch(draw), draw.int("n", 2, 3), blocks.flag(draw, "band")
    diagonal = draw.tensor("diagonal", (*batch, 2, n) if band else (*batch, n))
    k = (0, 1) if band else 0
    return Args(draw.tensor("a", (*batch, n, n + 1)), diagonal, k=k, align=draw.choice("align", _ALIGNMENTS))


def _diagonals(draw: Draw) -> Args:
    k = draw.choice("k", [0, 1, -1, (-1, 0)])
    shape = (*blocks.batch(draw), *([2] if isinstance(k, tuple) else []), draw.int("n", 2, 3))
    return Args(draw.tensor("a", shape), k=k, align=draw.choice("align", _ALIGNMENTS))


def _banded(bands: int, main: int) -> Sampler:
    def sampler(draw: Draw) -> Args:
        batch, n = blocks.batch(draw), draw.int("n", 2, 4)
        values = draw.tensor("off_diagonal", (*batch, bands, n), -0.8, 0.8).values
        values[..., main, :] += 3
        return Args(draw.given("bands", values), draw.tensor("b", (*batch, n, draw.int("k", 1, 2))))

    return sampler


def _eigh(a: Any) -> Any:
    values, vectors = tf.linalg.eigh(a)
    return tf.math.real(values), vectors * tf.math.conj(vectors[..., :1, :])


def _svd(a: Any, full_matrices: bool) -> Any:
    s, u, v = tf.linalg.svd(a, full_matrices=full_matrices)
    return s, tf.matmul(u[..., :1], v[..., :1], adjoint_b=True)


def _eig(a: Any) -> Any:
    """A function of the matrix through its eigenpairs, which hides their order and scale."""
    values, vectors = tf.linalg.eig(a)
    return tf.matmul(vectors * tf.sin(values)[..., None, :], tf.linalg.inv(vectors))


def _qr(a: Any) -> Any:
    q, r = tf.linalg.qr(a)
    signs = tf.stop_gradient(tf.cast(tf.sign(tf.math.real(tf.linalg.diag_part(r))), a.dtype))
    return q * signs[..., None, :], r * signs[..., None]


def _cholesky_solve(draw: Draw) -> Args:
    n = draw.int("n", 1, 3)
    return Args(matrices.full_rank(draw, (n, n)), draw.tensor("b", (n, 2)))


_POSITIVE = matrices.square(positive_definite=True)

OPS = [
    *each("matmul", _product, ANY),
    *each("linalg.matvec", matrices.shaped("hij", "hj"), ANY),
    *each("einsum", matrices.einsum, ANY),
    *each("tensordot", with_options(matrices.shaped("ij", "jk"), axes=[1, 0]), ANY),
    *each("linalg.cross", matrices.shaped("i3", "i3")),
    *named("batch_matmul_v1", lambda a, b: tf.raw_ops.BatchMatMul(x=a, y=b), matrices.shaped("2ij", "2jk"), ANY),
    *named(
        "batch_matmul_v3", lambda a, b: tf.raw_ops.BatchMatMulV3(x=a, y=b, Tout=a.dtype), matrices.shaped("2ij", "jk")
    ),
    *named("sparse_matmul", lambda a, b: tf.raw_ops.SparseMatMul(a=a, b=b), matrices.shaped("ij", "jk"), ("float32",)),
    *each("linalg.trace linalg.adjoint", matrices.matrix, ANY),
    *each("linalg.band_part", with_options(matrices.matrix, num_lower=[0, -1, 1], num_upper=[0, -1, 1])),
    *each("linalg.diag", _diagonals),
    *each("linalg.diag_part", with_options(matrices.shaped("h33"), k=[0, 1, (-1, 1)], align=_ALIGNMENTS)),
    *each("linalg.set_diag", _set_diag),
    *each("linalg.tensor_diag", matrices.shaped("ij")),
    *each("linalg.tensor_diag_part", matrices.shaped("ii")),
    *named("matrix_diag_v1", lambda a: tf.raw_ops.MatrixDiag(diagonal=a), matrices.shaped("ij")),
    *named("matrix_diag_part_v1", lambda a: tf.raw_ops.MatrixDiagPart(input=a), matrices.shaped("hij")),
    *named(
        "matrix_set_diag_v1", lambda a, b: tf.raw_ops.MatrixSetDiag(input=a, diagonal=b), matrices.shaped("ii", "i")
    ),
    *each("linalg.det", matrices.square(), WIDE_OR_COMPLEX),
    *each("linalg.slogdet", matrices.invertible, WIDE_OR_COMPLEX),
    *each("linalg.sqrtm", _rootable, WIDE_OR_COMPLEX),
    *named("matrix_inverse", "linalg.inv", with_options(matrices.invertible, adjoint=BOTH), WIDE_OR_COMPLEX),
    *each("linalg.expm", matrices.shaped("22"), ("float64",)),
    *each("linalg.pinv", matrices.rectangle, WIDE),
    *each("linalg.cholesky linalg.logdet", _POSITIVE, WIDE_OR_COMPLEX),
    *each("linalg.eigvalsh", matrices.square(symmetric=True), WIDE_OR_COMPLEX),
    *named("eigh", _eigh, _POSITIVE, WIDE_OR_COMPLEX),
    *named("eig", _eig, matrices.invertible, WIDE_OR_COMPLEX),
    *named("svd", _svd, with_options(matrices.rectangle, full_matrices=BOTH), WIDE_OR_COMPLEX),
    *named("singular_values", lambda a: tf.linalg.svd(a, compute_uv=False), matrices.matrix, WIDE_OR_COMPLEX),
    *named("qr", _qr, matrices.rectangle, WIDE_OR_COMPLEX),
    *each("linalg.solve", with_options(matrices.system(), adjoint=BOTH), WIDE_OR_COMPLEX),
    *each("linalg.triangular_solve", with_options(matrices.system(), lower=BOTH, adjoint=BOTH), WIDE_OR_COMPLEX),
    *each("linalg.lstsq", with_options(matrices.system(square=False), l2_regularizer=[0.0, 0.5]), WIDE_OR_COMPLEX),
    *each("linalg.cholesky_solve", _cholesky_solve, WIDE_OR_COMPLEX),
    *each("linalg.tridiagonal_solve linalg.tridiagonal_matmul", _banded(3, 1), WIDE_OR_COMPLEX),
    *each("linalg.banded_triangular_solve", with_options(_banded(2, 0), adjoint=BOTH), WIDE_OR_COMPLEX),
]
