"""Linear algebra. Where a factor's sign or phase is arbitrary, the op returns something that does not depend on it."""

from typing import Any

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue import matrices
from gradaudit.ops.catalogue.blocks import BOTH, WIDE, WIDE_OR_COMPLEX, along_axis, with_options
from gradaudit.ops.catalogue.jax.shorthand import each, named
from gradaudit.ops.catalogue.lazy import jax, jnp
from gradaudit.ops.draw import Draw

_ANY = WIDE_OR_COMPLEX
_POSITIVE = matrices.square(positive_definite=True)


def _eigh(a: Any) -> Any:
    values, vectors = jnp.linalg.eigh(a)
    return values, vectors * vectors[..., :1, :].conj()


def _svd(a: Any) -> Any:
    u, s, vh = jnp.linalg.svd(a, full_matrices=False)
    return s, u[..., :1] @ vh[..., :1, :]


def _qr(a: Any) -> Any:
    q, r = jnp.linalg.qr(a)
    signs = jnp.sign(jnp.diagonal(r, 0, -2, -1).real)
    return q * signs[..., None, :], r * signs[..., None]


def _raised(draw: Draw) -> Args:
    return Args(*matrices.invertible(draw).args, draw.choice("power", [2, 3, -1]))


def _one_matrix(draw: Draw) -> Any:
    """For the functions that take no batch."""
    return matrices.full_rank(draw, (draw.int("rows", 1, 3), draw.int("columns", 1, 3)))


def _one_system(draw: Draw) -> Args:
    a = _one_matrix(draw)
    return Args(a, draw.tensor("b", (a.shape[0], 2)))


def _tridiagonal(draw: Draw) -> Args:
    n = draw.int("n", 2, 4)
    lower, upper = (draw.tensor(name, (n - 1,), -0.8, 0.8) for name in ("lower", "upper"))
    return Args(lower, draw.tensor("main", (n,), 2, 4), upper, draw.tensor("b", (n, draw.int("k", 1, 2))))


def _tridiagonal_solve(lower: Any, main: Any, upper: Any, b: Any) -> Any:
    return jax.lax.linalg.tridiagonal_solve(jnp.pad(lower, (1, 0)), main, jnp.pad(upper, (0, 1)), b)


OPS = [
    *each("numpy.linalg", "det", matrices.square(), _ANY),
    *each("numpy.linalg", "inv slogdet", matrices.invertible, _ANY),
    *each("numpy.linalg", "matrix_power", _raised, _ANY),
    *each("numpy.linalg", "pinv svdvals", matrices.rectangle, _ANY),
    *each("numpy.linalg", "cholesky eigvalsh", _POSITIVE, _ANY),
    *each("numpy.linalg", "solve", matrices.system(), _ANY),
    *each("numpy.linalg", "vector_norm", with_options(along_axis((1, 5)), ord=[2, 1, 3, float("inf")]), _ANY),
    *each("numpy.linalg", "matrix_norm", with_options(matrices.rectangle, ord=["fro", "nuc", 1, 2]), _ANY),
    *named("numpy.linalg.eigh", _eigh, _POSITIVE, _ANY),
    *named("numpy.linalg.eigvals", lambda a: jnp.sin(jnp.linalg.eigvals(a)).sum(-1), matrices.invertible, _ANY),
    *named("numpy.linalg.svd", _svd, matrices.rectangle, _ANY),
    *named("numpy.linalg.qr", _qr, matrices.rectangle, _ANY),
    *named("numpy.linalg.lstsq", lambda a, b: jnp.linalg.lstsq(a, b)[0], _one_system, _ANY),
    *each("scipy.linalg", "solve_triangular", with_options(matrices.system(), lower=BOTH, trans=[0, 1, 2]), _ANY),
    *each("scipy.linalg", "lu", lambda draw: Args(_one_matrix(draw)), _ANY),
    *each("scipy.linalg", "expm", matrices.shaped("22"), ("float64",)),
    *named("lax.linalg.tridiagonal_solve", _tridiagonal_solve, _tridiagonal, WIDE),
]
