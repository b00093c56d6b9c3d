"""A gradient that was computed another way, against the one that is known to be right."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradaudit.numerics.evidence import Spot
from gradaudit.numerics.ladder import Array, Estimate
from gradaudit.numerics.problem import Problem, Product, Witness
from gradaudit.numerics.ruling import exclusions, tolerance
from gradaudit.numerics.ruling.rule import rule


class Side(NamedTuple):
    product: Product
    here: Array  # its value at the problem's point


def departure(
    problem: Problem, vector: Array, got: Side, want: Side, blocks: Iterable[int], usual: Array
) -> Spot | None:
    """An entry that rounding cannot explain. `usual` is a gradient whose size stands in for one that cancels."""
    for block in blocks:
        where = problem.blocks[block]
        if np.array_equal(got.here[where], want.here[where]):
            continue
        pair = replace(problem, subject=got.product, find_witness=lambda: Witness(want.product, 0))
        truth = Estimate(want.here[None, where], np.zeros(1))
        scale = np.maximum(tolerance.scale_of(pair, truth), tolerance.largest(usual[where]))
        compared = vector[None], got.here[None, where], truth, scale
        ruling = rule(pair, exclusions.screened(pair, block, *compared, source="reference"))
        if ruling.failure:
            return Spot(ruling, *ruling.failure)
    return None
