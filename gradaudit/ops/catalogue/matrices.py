"""Samplers for linear algebra, in any framework."""

from typing import Any

import numpy as np

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue import blocks
from gradaudit.ops.definition import Sampler
from gradaudit.ops.draw import Draw


def matrix(draw: Draw) -> Args:
    return Args(draw.tensor("a", (*blocks.batch(draw), draw.int("rows", 1, 3), draw.int("columns", 1, 3))))


def square(**options: Any) -> Sampler:
    return lambda draw: Args(draw.tensor("a", (*blocks.batch(draw), *[draw.int("n", 1, 3)] * 2), **options))


def full_rank(draw: Draw, shape: tuple[int, ...]) -> Any:
    """Random, with a heavy diagonal that keeps it far from singular."""
    values = draw.tensor("off_diagonal", shape, -0.8, 0.8).values
    return draw.given("a", values + (3 + np.arange(shape[-1])) * np.eye(shape[-2], shape[-1]))


def invertible(draw: Draw) -> Args:
    return Args(full_rank(draw, (*blocks.batch(draw), *[draw.int("n", 1, 3)] * 2)))


def rectangle(draw: Draw) -> Args:
    return Args(full_rank(draw, (*blocks.batch(draw), draw.int("rows", 1, 3), draw.int("columns", 1, 3))))


def system(square: bool = True) -> Sampler:
    def sampler(draw: Draw) -> Args:
        batch, rows = blocks.batch(draw), draw.int("n", 1, 3)
        a = full_rank(draw, (*batch, rows, rows if square else draw.int("columns", 1, 3)))
        return Args(a, draw.tensor("b", (*batch, rows, draw.int("k", 1, 2))))

    return sampler


def shaped(*shapes: str) -> Sampler:
    """Tensors whose axes are named by letters, or sized by digits."""

    def sampler(draw: Draw) -> Args:
        sizes = {c: int(c) if c.isdigit() else draw.int(c, 1, 3) for c in sorted(set("".join(shapes)))}
        return Args(*(draw.tensor("abc"[i], [sizes[c] for c in shape]) for i, shape in enumerate(shapes)))

    return sampler


def einsum(draw: Draw) -> Args:
    equations = ["ij,jk->ik", "ij->j", "ii->i", "ii->", "hij,hjk->hik", "ij,ij->", "i,j->ij", "iij,j->i", "ij,k->k"]
    equation = draw.choice("equation", equations)
    return Args(equation, *shaped(*equation.partition("->")[0].split(","))(draw).args)
