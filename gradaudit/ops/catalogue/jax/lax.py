"""jax.lax: scans, windows, scatters and control flow."""

from typing import Any

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue import blocks, matrices, portable
from gradaudit.ops.catalogue.blocks import ANY, BOTH, WIDE, unary, with_options
from gradaudit.ops.catalogue.jax.shorthand import each, named
from gradaudit.ops.catalogue.lazy import jax, jnp
from gradaudit.ops.draw import Draw


def _scanned(draw: Draw) -> Args:
    shape = blocks.shape(draw, last=(1, 5))
    return Args(draw.tensor("x", shape), draw.choice("axis", range(len(shape))), blocks.flag(draw, "reverse"))


def _clamped(draw: Draw) -> Args:
    x, low, high = portable.clipped(draw).args
    return Args(low, x, high)


def _pool(x: Any, by: str, window: int, stride: int, padding: str) -> Any:
    start = -float("inf") if by == "max" else 0.0
    return jax.lax.reduce_window(x, start, getattr(jax.lax, by), (1, window), (1, stride), padding)


def _scattered(draw: Draw) -> Args:
    x, rows = portable.table_and_rows(draw).args
    return Args(x, rows, draw.tensor("updates", (*rows.shape, *x.shape[1:])))


def _updated(draw: Draw) -> Args:
    length = draw.int("n", 2, 5)
    update = draw.tensor("update", (draw.int("m", 1, length),))
    return Args(draw.tensor("x", (length,)), update, [draw.int("start", -1, length)])


def _transposed(x: Any, kernel: Any, stride: int, padding: str) -> Any:
    return jax.lax.conv_transpose(x[None], kernel, [stride], padding)


# At the top level, so that JAX compiles each loop once for a shape.
def _step(carry: Any, row: Any) -> Any:
    return jnp.tanh(carry) * row + row, carry * row


def _body(_: Any, state: Any) -> Any:
    return jnp.sin(state[0]) * state[1], state[1]


_ROWS = matrices.shaped("3j")
_WINDOWS = with_options(
    matrices.shaped("i4"), by=["max", "add"], window=[2, 3], stride=[1, 2], padding=["VALID", "SAME"]
)

OPS = [
    *each("lax", "rsqrt", unary(0.1, 4), ANY),
    *each("lax", "logistic", unary(-4, 4), ANY),
    *each("lax", "integer_pow", with_options(unary(), y=[2, 0, 1, 3]), ANY),
    *each("lax", "complex", matrices.shaped("ij", "ij"), WIDE),
    *each("lax", "clamp", _clamped),
    *each("lax", "cummax cummin cumlogsumexp", _scanned),
    *each("lax", "top_k", portable.ranked),
    *each("lax", "pad", with_options(matrices.shaped("i", ""), padding_config=[[(1, 0, 1)], [(-1, 2, 0)]]), WIDE),
    *each("lax", "dynamic_update_slice", _updated, WIDE),
    *each("ops", "segment_sum", portable.unsorted_segments, ANY),
    *each("ops", "segment_max", portable.unsorted_segments),
    *named("lax.scatter_add", lambda x, rows, updates: x.at[rows].add(updates), _scattered, ANY),
    *named("lax.scatter_max", lambda x, rows, updates: x.at[rows].max(updates), _scattered),
    *named("lax.scatter", lambda x, rows, updates: x.at[rows].set(updates), _scattered, WIDE),
    *named("lax.reduce_window", _pool, _WINDOWS),
    *named(
        "lax.conv_transpose",
        _transposed,
        with_options(matrices.shaped("w2", "k21"), stride=[1, 2], padding=["VALID", "SAME"]),
    ),
    *named(
        "lax.scan", lambda x, reverse: jax.lax.scan(_step, x[0], x, reverse=reverse), with_options(_ROWS, reverse=BOTH)
    ),
    *named("lax.associative_scan", lambda x: jax.lax.associative_scan(jnp.multiply, x), _ROWS),
    *named("lax.fori_loop", lambda x: jax.lax.fori_loop(0, 3, _body, (x, x))[0], _ROWS),
    *named("lax.cond", lambda x, on: jax.lax.cond(on, jnp.sin, jnp.square, x), with_options(_ROWS, on=BOTH), WIDE),
]
