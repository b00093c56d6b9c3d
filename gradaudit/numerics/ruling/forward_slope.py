"""Errors that the forward pass under test makes too, so that the gradient is right for what this dtype computes."""

import numpy as np

from gradaudit.numerics.evidence import Evidence
from gradaudit.numerics.ladder import Array
from gradaudit.numerics.problem import Problem

_STEPS = 4.0 ** np.arange(-2, 6)  # times the input, up to where a linear op's small weights outgrow its other terms
_CLOSE = 1 / 4  # of the error
_ABSENT = 1 / 64  # of the error: values that follow the oracle this closely do not have it


def is_shared(problem: Problem, evidence: Evidence, row: int, columns: Array) -> bool:
    """Whether long steps show these entries' errors in the value, as they do a rounded interpolation weight."""
    where, vector = problem.blocks[evidence.block], evidence.vectors[row]
    error = np.zeros(where.stop - where.start if problem.reverse else problem.outputs)
    error[evidence.entry(columns)] = evidence.theoretical[row, columns] - evidence.numerical[row, columns]
    sizes = problem.oracle.magnitudes[where]
    along, weights = (np.sign(error) * sizes, vector) if problem.reverse else (vector[where], np.sign(error))
    expected, used, agreed = abs(error) @ sizes if problem.reverse else abs(error).sum(), weights != 0, False
    for step in _STEPS:
        points = [problem.x.copy(), problem.x.copy()]
        points[0][where] += step * along
        points[1][where] -= step * along
        points = [problem.round_point(point) for point in points]
        got, want = (
            np.array([f(p)[used] * weights[used] for p in points]) for f in (problem.value, problem.oracle.function)
        )
        gap = np.sum((got - want)[0] - (got - want)[1]) / (2 * step)
        # A value that is too coarse to move would agree with any lost gradient.
        blur = problem.eps * np.linalg.norm(abs(want).max(0)[want[0] != want[1]]) / (2 * step)
        agrees = abs(gap - expected) + blur < _CLOSE * expected
        if agrees and agreed:  # noise does not, at two lengths in a row
            return True
        agreed = agrees
        if problem.is_large and abs(gap) + blur < _ABSENT * expected:
            break
    return False
