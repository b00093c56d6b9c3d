"""The parts that many samplers are built from. Shapes are small, so that every case gets full Jacobians."""

from collections.abc import Callable
from typing import Any

from gradaudit.model import names
from gradaudit.model.arguments import Args
from gradaudit.ops.definition import Sampler
from gradaudit.ops.draw import Draw

REAL = names.REAL_DTYPES
ANY = names.DTYPES
WIDE = ("float32", "float64")
COMPLEX = ("complex64", "complex128")
WIDE_OR_COMPLEX = (*WIDE, *COMPLEX)
KINDS = ("float16", "float32", "complex128")  # one of each width and kind, for ops that do no arithmetic
BOTH = [False, True]


def shape(draw: Draw, min_rank: int = 1, max_rank: int = 3, last: tuple[int, int] = (1, 4)) -> tuple[int, ...]:
    rank = draw.choice("rank", range(min_rank, max_rank + 1))
    leading = [draw.int(f"d{axis}", 1, 3 if rank < 3 else 2) for axis in range(rank - 1)]
    return (*leading, draw.int("n", *last)) if rank else ()


def batch(draw: Draw) -> tuple[int, ...]:
    """No leading axis, or one."""
    return (draw.int("batch", 1, 2),) if draw.choice("batched", [False, True]) else ()


def axis(draw: Draw, rank: int, name: str = "axis") -> int:
    return draw.choice(name, [*range(rank), *range(-rank, 0)])


def flag(draw: Draw, name: str) -> bool:
    return draw.choice(name, BOTH)


def broadcastable(draw: Draw) -> tuple[tuple[int, ...], tuple[int, ...]]:
    full = shape(draw)
    kind = draw.choice("broadcast", ["none", "scalar", "leading", "inner", "both"])
    other = {"none": full, "scalar": (), "leading": full[1:], "inner": (*full[:-1], 1), "both": (*full[:-1], 1)}[kind]
    if kind == "both":
        full = (1,) * (len(full) - 1) + full[-1:]
    return (other, full) if flag(draw, "swap") else (full, other)


def unary(low: float | None = None, high: float | None = None, min_rank: int = 0, **options: Any) -> Sampler:
    return lambda draw: Args(draw.tensor("x", shape(draw, min_rank), low, high, **options))


def along_axis(last: tuple[int, int]) -> Sampler:
    """A tensor, and one of its axes as the keyword `axis`."""

    def sampler(draw: Draw) -> Args:
        sizes = shape(draw, last=last)
        return Args(draw.tensor("x", sizes), axis=axis(draw, len(sizes)))

    return sampler


def binary(x: tuple[float, float] | tuple[()] = (), y: tuple[float, float] | tuple[()] = (), **options: Any) -> Sampler:
    def sampler(draw: Draw) -> Args:
        left, right = broadcastable(draw)
        return Args(draw.tensor("x", left, *x, **options), draw.tensor("y", right, *y, **options))

    return sampler


def with_options(sampler: Sampler, **options: Callable[[Draw, str], Any] | list[Any]) -> Sampler:
    """`sampler` with keyword arguments, each drawn from a list or by a function of the draw and its name."""

    def extended(draw: Draw) -> Args:
        base = sampler(draw)
        drawn = {name: draw.choice(name, o) if isinstance(o, list) else o(draw, name) for name, o in options.items()}
        return Args(*base.args, **base.kwargs, **drawn)

    return extended


def between(low: float, high: float) -> Callable[[Draw, str], float]:
    return lambda draw, name: draw.float(name, low, high)
