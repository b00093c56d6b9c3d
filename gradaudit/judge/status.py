"""What became of an entry."""

from collections import Counter
from collections.abc import Iterable
from enum import IntEnum
from functools import reduce

import numpy as np

from gradaudit.judge.ladder import Array
from gradaudit.support.arrays import total, typed


class Status(IntEnum):
    """An entry is judged if it is right or wrong. Each other status is a reason why it is not."""

    RIGHT = 0  # in evidence, which nothing has ruled on yet: fit to be compared
    WRONG = 1
    FAINT = 2  # it agrees, and so would a zero
    NOISY = 3  # its error bar is too wide
    OVERFLOW = 4  # the dtype cannot hold it
    KINK = 5  # there is no derivative
    BEFORE_KINK = 6  # in a probe: the outputs that it moves have none
    NOT_FINITE = 7  # its output is NaN or infinite
    CONTAMINATED = 8  # NaN or infinite, from an infinite slope or output that it depends on
    NAN_AT_KINK = 9  # which the user allows
    STAIRCASE = 10
    SENSITIVE = 11  # rounding changes it altogether
    UNEXAMINED = 12  # it missed, and could not be examined
    BELOW_RESOLUTION = 13  # a probe's sum could not have shown it wrong
    NOT_SAMPLED = 14
    NOT_REACHED = 15  # an earlier input had failed, and only the verdict was wanted
    IN_SUMS = 16  # not judged alone, and part of sums that were


def filled(like: Array, status: Status) -> Array:
    """One for each entry of an array."""
    return np.full(like.shape, status, np.uint8, like=like)


def is_among(status: Array, kinds: Iterable[Status]) -> Array:
    return reduce(np.bitwise_or, (status == int(kind) for kind in kinds))


def is_judged(status: Array) -> Array:
    return status <= int(Status.WRONG)


def is_compared(status: Array) -> Array:
    """Whether there is a true value to show beside the entry."""
    return status <= int(Status.FAINT)


def leave_out(status: Array, where: Array, reason: Array | Status) -> Array:
    """`status`, with the compared entries among `where` given `reason`. An earlier reason stays."""
    return np.where(is_compared(status) & where, typed(reason, np.uint8), status)


def explain(status: Array, where: Array, reason: Status) -> Array:
    """`status`, with a better reason for the entries among `where` that are already left out."""
    return np.where(~is_compared(status) & where, np.uint8(reason), status)


def merged(first: Array, second: Array) -> Array:
    """Two tries at the same entries. The one that got further counts, and else the first that looked."""
    is_better = (is_compared(second) & ~is_judged(first)) | (second == Status.WRONG) | (first == Status.NOT_SAMPLED)
    return np.where(is_better, second, first)


def tally(status: Array) -> Counter[Status]:
    counts = total(lambda piece: np.bincount(piece, minlength=len(Status)), status.ravel())
    return Counter({Status(code): count for code, count in enumerate(counts.tolist()) if count})
