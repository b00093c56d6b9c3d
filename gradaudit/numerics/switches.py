"""Labels and masks that are given as floats. The function compares them, so it jumps as soon as they move."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cache
from typing import Any

from gradaudit.numerics.ladder import Array
from gradaudit.numerics.problem import Problem


def held_switches(problem: Problem, block: int) -> Problem:
    """The problem for one input, with the others that are switches kept in place at every point that is tried.

    Rounding never moves a whole number. If we did, the jump would pass for rounding and excuse any error.
    """
    if len(problem.blocks) < 2:
        return problem

    def holding(function: Callable[..., Array]) -> Callable[..., Array]:
        def held(point: Array, *rest: Any) -> Array:
            if point is not problem.x and (others := [other for other in problem.switches if other != block]):
                point = point.copy()
                for other in others:
                    point[problem.blocks[other]] = problem.x[problem.blocks[other]]
            return function(point, *rest)

        return held

    oracle = copy(problem.oracle)  # with all that it has found out about the point
    oracle.function = holding(oracle.function)
    find_witness = cache(lambda: (found := problem.find_witness()) and found._replace(product=holding(found.product)))
    subject, value = holding(problem.subject), holding(problem.value)
    return replace(problem, subject=subject, value=value, oracle=oracle, find_witness=find_witness)
