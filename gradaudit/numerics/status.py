"""What became of an entry."""

from collections import Counter
from enum import IntEnum

import numpy as np

from gradaudit.model.arrays import total
from gradaudit.numerics.ladder import Array


class Status(IntEnum):
    """An entry is judged if it is right or wrong. Each other status is a reason why it is not."""

    RIGHT = 0  # in evidence, which nothing has ruled on yet: fit to be compared
    WRONG = 1
    NOISY = 2  # its error bar is too wide
    OVERFLOW = 3  # the dtype cannot hold it
    KINK = 4  # there is no derivative
    BEFORE_KINK = 5  # in a probe: the outputs that it moves have none
    NOT_FINITE = 6  # its output is NaN or infinite
    CONTAMINATED = 7  # NaN, from an infinite slope elsewhere
    STAIRCASE = 8
    FROZEN = 9  # in a sum that the oracle's steps do not move
    SENSITIVE = 10  # rounding the inputs changes it altogether
    UNEXAMINED = 11  # it missed, after as many misses were excused as we can afford
    BELOW_RESOLUTION = 12  # a probe's sum could not have shown it wrong
    NOT_SAMPLED = 13
    NOT_REACHED = 14  # an earlier input had failed, and only the verdict was wanted
    IN_SUMS = 15  # too faint to be judged alone, and part of sums that were


def filled(shape: int | tuple[int, ...], status: Status) -> Array:
    return np.full(shape, status, np.uint8)


def is_judged(status: Array) -> Array:
    return status <= int(Status.WRONG)


def leave_out(status: Array, where: Array, reason: Array | Status) -> Array:
    """`status`, with the judged entries among `where` given `reason`. An earlier reason stays."""
    return np.where(is_judged(status) & where, np.asarray(reason, np.uint8), status)


def explain(status: Array, where: Array, reason: Status) -> Array:
    """`status`, with a better reason for the entries among `where` that are already left out."""
    return np.where(~is_judged(status) & where, np.uint8(reason), status)


def tally(status: Array) -> Counter[Status]:
    counts = total(lambda piece: np.bincount(piece, minlength=len(Status)), status.ravel())
    return Counter({Status(code): count for code, count in enumerate(counts.tolist()) if count})
