"""The forward pass shares the error, so the gradient is right for what this dtype computes."""

import numpy as np

from gradaudit.judge.ladder import Array
from gradaudit.judge.miss import Miss, Offers
from gradaudit.judge.streams import Random
from gradaudit.judge.tolerance import SLACK

_STEPS = 4.0 ** np.arange(-2, 6)  # times the input, up to where a linear op's small weights outgrow its other terms
_ALIKE = 4  # times the median error
_CLOSE = 1 / 4  # of the error
_ABSENT = 1 / 64  # of the error: values that follow the oracle this closely do not have it


def shared_forward(miss: Miss, rng: Random) -> Offers:
    """Long steps show the entries' errors in the value too, as they do a rounded interpolation weight."""
    if not miss.moves_inputs or miss.problem.eps <= miss.problem.oracle.eps:
        return
    waiting = miss.is_open.copy()
    while waiting.any():
        # Errors of about one size are tested together, so that a larger one cannot hide among them.
        alike = waiting & (miss.error <= _ALIKE * np.median(miss.error[waiting]))
        if not _is_shared(miss, (miss.theoretical - miss.numerical) * alike):
            return
        yield SLACK * miss.error * alike
        waiting &= ~alike


def _is_shared(miss: Miss, errors: Array) -> bool:
    problem, vector, where = miss.problem, miss.vector, miss.problem.blocks[miss.evidence.block]
    error, sizes = (
        np.zeros(where.stop - where.start if problem.reverse else problem.outputs),
        problem.oracle.magnitudes[where],
    )
    error[miss.entries] = errors
    along, weights = (np.sign(error) * sizes, vector) if problem.reverse else (vector[where], np.sign(error))
    expected, used, agreed = abs(error) @ sizes if problem.reverse else abs(error).sum(), weights != 0, False
    for step in _STEPS:
        points = [problem.x.copy(), problem.x.copy()]
        points[0][where] += step * along
        points[1][where] -= step * along
        points = [problem.round_point(point) for point in points]
        got, want = (
            np.array([y[used] * weights[used] for y in function.values(points)])
            for function in (problem.subject, problem.oracle)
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
