"""Columns that the gradient says have no output in common, from one central difference for them all.

The claim is tested too. Each input moves by a step of its own length, so an entry that is missing, or in the wrong
column, changes what its output shows.
"""

import numpy as np

from gradaudit.judge.differences import Differences, Direction
from gradaudit.judge.ladder import MARGIN, Array, Estimate

_GOLDEN = (5**0.5 - 1) / 2  # its multiples keep well apart, modulo 1


def central_columns(oracle: Differences, where: slice, theoretical: Array, step: float) -> Estimate:
    """Where a group's difference contradicts the gradient, any of its columns may be why, and all have no bar."""
    indices, is_claimed = np.arange(where.start, where.stop), theoretical != 0
    group = disjoint_groups(is_claimed)
    members = group == np.arange(group.max() + 1)[:, None]
    steps = step * oracle.magnitudes[where] * (0.75 + indices * _GOLDEN % 1 / 2)
    rises = np.array([oracle.rise(Direction(where, steps * chosen), 1) for chosen in members]).T
    value = rises[:, group] / (2 * steps)
    bar = oracle.plain_bar(value, indices, steps, step**2)
    is_anothers = (is_claimed.astype(float) @ members.T > 0)[:, group] & ~is_claimed
    value[is_anothers] = 0
    contradicts = ~(abs(value - theoretical) <= MARGIN * bar).all(0)
    bar[:, np.isin(group, group[contradicts])] = np.inf
    return Estimate(value, bar)


def disjoint_groups(is_claimed: Array) -> Array:
    """For each column, the first group that has none of its rows yet."""
    taken: list[int] = []  # each group's rows, as bits
    groups = []
    for column in np.packbits(is_claimed, axis=0).T:
        bits = int.from_bytes(column.tobytes())
        groups.append(next((group for group, rows in enumerate(taken) if not rows & bits), len(taken)))
        if groups[-1] == len(taken):
            taken.append(0)
        taken[groups[-1]] |= bits
    return np.array(groups)
