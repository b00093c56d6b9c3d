"""A gradient that was computed another way, against the one that is known to be right."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gradaudit.judge import tolerance
from gradaudit.judge.evidence import Ruling, Spot
from gradaudit.judge.function import Product
from gradaudit.judge.ladder import Array, Estimate
from gradaudit.judge.problem import Problem
from gradaudit.judge.rule import rule
from gradaudit.judge.screening import screened
from gradaudit.support.arrays import largest, pieces


class Side(NamedTuple):
    product: Product
    here: Array  # its value at the problem's point


def departure(
    problem: Problem, vector: Array, got: Side, want: Side, blocks: Iterable[int], usual: Array
) -> Spot | None:
    """An entry that rounding cannot explain. `usual` is a gradient whose size stands in for one that cancels."""
    for block in blocks if got.here is not want.here else ():
        where = problem.blocks[block]
        if (got.here[where] == want.here[where]).all():
            continue
        least = float(largest(usual[where]))
        if _is_rounding(problem, got.here[where], want.here[where], min(least, float(largest(vector)))):
            continue
        ruling = _ruling(problem, vector, got, want, block, least)
        if not (at := ruling.failure):
            continue
        # Neither side is exact. A small entry that only one of them has may be that one's residue of a true zero.
        is_small = Spot(ruling, *at).error <= tolerance.by_largest(problem, ruling.evidence)[at]
        if not is_small or _ruling(problem, vector, want, got, block, least).failure:
            return Spot(ruling, *at)
    return None


def _is_rounding(problem: Problem, got: Array, want: Array, terms: float) -> bool:
    """Whether each entry is within both of its tolerances for certain, as it is when only a sum's order has changed."""
    most, floor = tolerance.ROUNDINGS * problem.eps, 0 if problem.is_half else terms
    is_close = ((abs(a - b) <= most * np.maximum(abs(b), floor)).all() for a, b in pieces(got, want, widen=False))
    return problem.bound is None and all(is_close)


def _ruling(problem: Problem, vector: Array, got: Side, want: Side, block: int, least: float) -> Ruling:
    where = problem.blocks[block]
    subject, witness = (
        problem.subject.with_product(got.product, problem.eps),
        problem.subject.with_product(want.product, 0),
    )
    pair = replace(problem, subject=subject, find_witness=lambda *_: witness)
    truth = Estimate(want.here[None, where], np.zeros(1))
    compared = vector[None], got.here[None, where], truth, np.maximum(tolerance.scale_of(pair, truth), least)
    return rule(pair, screened(pair, block, *compared, source="reference"))
