"""A backward pass may put the edge of a clamp up to a step from where the forward pass has it.

The entries between the two edges then miss by their whole size, and so the gradient is tested in sums.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gradaudit.checks.subject.program import Program
from gradaudit.judge.differences import Differences, Direction
from gradaudit.judge.evidence import InputReport, Pooled
from gradaudit.judge.ladder import Array
from gradaudit.judge.problem import Problem
from gradaudit.judge.status import Status
from gradaudit.judge.streams import signed
from gradaudit.judge.tolerance import ROUNDINGS

_SUMS, _ENTRIES = 12, 32  # that are measured
_SLACK = 2.0  # times what moving the edges changes
_MOST = 0.8  # of those entries


def in_sums(problem: Problem, block: int, moved: Sequence[Program]) -> InputReport | None:
    """A report on one input, if the functions with `moved` edges differ by as much as its gradient does."""
    oracles = [replace(problem.oracle, values=partial(map, each.value)) for each in moved]

    def compared(direction: Direction, weights: Array, claimed: float) -> tuple[float, float, float]:
        slope, up, down = (_slope(each, direction, weights) for each in (problem.oracle, *oracles))
        return claimed - slope, up + down - 2 * slope, slope  # a smooth change drops out, and an edge's does not

    error, change, size = np.sqrt(np.square([compared(*each) for each in _sums(problem, block)]).mean(0)).tolist()
    allowed = (
        _SLACK * change
        + (ROUNDINGS * problem.eps + problem.rtol) * size
        + problem.oracle.accuracy * float(problem.size)
    )
    if not error <= allowed or _is_biased(problem, block):
        return None
    status, unit = Status.IN_SUMS if allowed < size or not change else Status.FAINT, size or allowed
    found = Pooled("sums", error / unit, allowed / unit, 1, size + error, size)
    return InputReport(block, (), Counter({status: problem.entries(block)}), True, pooled=(found,))


def _sums(problem: Problem, block: int) -> Iterator[tuple[Direction, Array, float]]:
    """Random directions and weights, with what the gradient claims for each."""
    rng, where = problem.streams.named("edges"), problem.blocks[block]
    for _ in range(_SUMS):
        along = signed(rng, where.stop - where.start) * problem.oracle.magnitudes[where]
        vector = problem.dense_vector(block, rng)
        product = problem.subject.product(problem.x, vector)[problem.part(block)]
        along, weights = (along, vector) if problem.reverse else (vector[where], signed(rng, product.size))
        yield Direction(where, along), weights, float(product @ (along if problem.reverse else weights))


def _is_biased(problem: Problem, block: int) -> bool:
    """Whether most entries are too large, or most too small. An edge spoils a few, or many in either direction."""
    rng = problem.streams.named("edges")
    vector = problem.dense_vector(block, rng)
    product = problem.subject.product(problem.x, vector)[problem.part(block)]
    entries = rng.permutation(np.flatnonzero(product))[:_ENTRIES]
    shares = np.array([_slope(problem.oracle, *problem.line(block, vector, at)) / product[at] - 1 for at in entries])
    least = max(ROUNDINGS * problem.eps, problem.oracle.accuracy)
    return max(int(np.sum(shares > least)), int(np.sum(shares < -least))) > max(_MOST * entries.size, 2)


def _slope(oracle: Differences, direction: Direction, weights: Array) -> float:
    step = oracle.central_step
    return float(np.nansum(oracle.rise(direction, step) * weights) / (2 * step))
