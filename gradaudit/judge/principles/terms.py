"""The terms are larger than the result, and leave their own rounding errors in it."""

from collections.abc import Iterator

import numpy as np

from gradaudit.judge.differences import FLOAT32_EPS
from gradaudit.judge.ladder import Array
from gradaudit.judge.miss import Miss, Offers
from gradaudit.judge.problem import Problem
from gradaudit.judge.streams import Random, signed
from gradaudit.judge.tolerance import ROUNDINGS, sum_drift, underflow
from gradaudit.support.arrays import largest

EXPONENTIAL = 5  # halving the input makes such a tail more than this much steeper, and one like atan's 4 times
_BORROWED = 6  # in eps of an entry's size elsewhere: the error of a rounded intermediate, and of a few steps after it
_VECTORS = 8  # two terms cancel under every other one, and a sweep meets thousands of such entries
_HALVINGS = 8  # from the flattest tail that float32 can hold to the steep region
_POWER_HALVINGS = 2  # for an entry that does not grow exponentially
_OFFSETS = (1, 4, 16, 64)  # times a typical input, to leave a zero; the last reaches 1 at least
_MOVED_SHARE, _MOVED_TO = 1 / 32, 0.75  # few inputs, which a short sum seldom has, and by enough for a long one to show


def large_terms(miss: Miss, rng: Random) -> Offers:
    """A few roundings of the size that the entry has where its terms do not cancel, if the kernel is right there.

    A backward pass that starts from a rounded output, as tanh's does, keeps the steep region's error in a tail. Near a
    zero, such as that of 1 - cos(x), the terms are as large as the entry is further out.
    """
    problem, is_value = miss.problem, miss.evidence.source == "values"
    if is_value:
        yield _drift(miss, rng)
    elif not miss.scale:
        # The whole gradient cancels, and rounded constants leave a residue that is the same at every point.
        inputs = problem.oracle.unit(problem.blocks[miss.evidence.block])
        yield problem.eps * miss.length * problem.size / max(inputs, problem.size)
        # An exponential's terms are as large as its value, however large its input. Float32 may round them.
        yield 2 * min(problem.eps, FLOAT32_EPS) * miss.length * min(problem.size, 1)
    # What a backward pass can take over from a rounded output, or from a rounded term near 1.
    cap = np.maximum(ROUNDINGS * problem.eps * miss.length * (1 if is_value else max(problem.size, 1)), miss.ceiling)
    if not miss.moves_inputs:
        return
    for sizes in (*(() if is_value else (_inwards,)), _outwards):
        if not (miss.error <= cap)[miss.is_open].any():
            return
        for size in sizes(miss, rng):
            yield np.minimum(_BORROWED * problem.eps * size, cap)


def is_ignored(problem: Problem, block: int, witness: Array) -> bool:
    """An input that the function does not depend on has a gradient of zero, however its terms round in the witness."""
    return bool(0 < largest(witness) <= problem.oracle.negligible * problem.size and problem.ignores(block))


def _drift(miss: Miss, rng: Random) -> Array | float:
    """All that a value may drift by if it is a long sum, whose partial sums are its terms."""
    problem = miss.problem
    drift = sum_drift(problem.eps, problem.x.size) * miss.scale
    if not (miss.error <= drift)[miss.is_open].any():
        return 0
    # Only a value that many inputs go into will feel a few of them move, twice in a row.
    points = (problem.x * np.where(rng.random(problem.x.size) < _MOVED_SHARE, _MOVED_TO, 1) for _ in range(2))
    return drift * np.all([abs(miss.precise(point, miss.vector) - miss.numerical) > 0 for point in points], 0)


def _inwards(miss: Miss, rng: Random) -> Iterator[Array]:
    """With inputs halved, and again while an entry grows exponentially."""
    x, turns = miss.problem.x, 1 if miss.evidence.is_jacobian else _VECTORS
    for turn in range(turns):
        # Under other signs too, in case this vector's terms cancel.
        vector = miss.vector * signed(rng, miss.vector.size) if turn else miss.vector
        here = abs(miss.precise(x, vector) if turn else miss.numerical)
        for moving in _parts(miss, rng):
            last, is_tail = here, np.zeros(here.size, bool)
            for halving in range(_HALVINGS):
                size, borrowed = _size_at(miss, np.where(moving, x / 2 ** (halving + 1), x), vector)
                is_tail |= (size > EXPONENTIAL * last) | (size == 0)
                yield borrowed * (is_tail | (halving < _POWER_HALVINGS and miss.has_truth))
                if halving >= _POWER_HALVINGS and not is_tail[miss.is_open].any():
                    break
                last = size


def _parts(miss: Miss, rng: Random) -> Iterator[Array]:
    """The inputs to halve. Some saturate a gate and others multiply it, and those had better keep their size."""
    problem, where = miss.problem, miss.problem.blocks[miss.evidence.block]
    places = np.arange(problem.x.size)
    own = places < problem.origin.inputs
    yield own
    if len(problem.blocks) > 1:
        yield (where.start <= places) & (places < where.stop) & ~miss.held
    if problem.reverse:
        yield np.isin(places, where.start + miss.entries[miss.is_open])
    yield own & ~miss.held & (rng.random(own.size) < 0.5)


def _outwards(miss: Miss, rng: Random) -> Iterator[Array]:
    problem = miss.problem
    for offset in _OFFSETS if miss.has_truth else ():
        away = offset * np.maximum(problem.oracle.magnitudes, 1 / _OFFSETS[-1]) * signed(rng, problem.x.size)
        # The signs keep a point in its domain, and two equal inputs equal.
        size, borrowed = _size_at(miss, miss.point(np.copysign(away, problem.x)), miss.vector)
        yield borrowed
        # Other signs may lead into another branch, which says nothing for one that is wrong.
        is_wrong = (size > borrowed) & (size > EXPONENTIAL * abs(miss.numerical))
        yield _size_at(miss, miss.point(away), miss.vector)[1] * ~is_wrong


def _size_at(miss: Miss, point: Array, vector: Array) -> tuple[Array, Array]:
    """The entries' sizes at another point, and the same with zeros where the kernel is not right there."""
    if not miss.has_truth:
        size = abs(miss.precise(point, vector))
        return size, size
    problem = miss.problem
    share = max(ROUNDINGS * problem.eps, 0 if problem.find_witness() else problem.oracle.accuracy)
    truth, error = miss.measured(point, vector, share)
    size = abs(truth)
    is_right = abs(error) <= share * size + underflow(problem)
    # Values that saturate to a tie hand a tail's gradient to an entry that has none of its own anywhere.
    is_handed = (size == 0) & (error == 0) & (miss.numerical == 0)
    return size, np.where(is_right, np.where(is_handed, min(miss.scale, miss.length), size), 0)
