"""What makes two runs differ although neither is wrong. Each sentence has its remedy."""

import math

import numpy as np

from gradaudit.model.prose import listed
from gradaudit.model.step_record import Rows
from gradaudit.steps.comparing.record import Record

_EXACT, _ALIKE = 1e-9, 0.02  # for fingerprints of integers, and of floats, which may have been rounded or computed
_SAME_NORM = 1e-4  # another device adds up in another order
_CHUNK = 256  # rows


def other_start(names: list[str]) -> str:
    return (
        f"the runs start from other weights ({listed(names)}); "
        "set the same seed before the model is built, on every rank, or load one checkpoint in both"
    )


def other_frozen(a: Record, b: Record) -> list[str]:
    """Of those that one rank of each holds whole."""
    ours, theirs = a.ranks[0].frozen, b.ranks[0].frozen
    differing = (key for key in ours if not math.isclose(ours[key], theirs.get(key, ours[key]), rel_tol=_SAME_NORM))
    return [key.partition(" [")[0] for key in differing]


def other_data(a: Record, b: Record) -> str | None:
    for name in dict.fromkeys(name for rank in a.ranks for name in rank.inputs):
        ours, theirs = ([rank.inputs[name] for rank in side.ranks if name in rank.inputs] for side in (a, b))
        if not theirs or _have_one_total(ours, theirs) or not all(each.is_whole for each in ours + theirs):
            continue
        counts = _unmatched(ours, theirs), _unmatched(theirs, ours)
        if any(counts):
            return (
                f"the runs see other data: in the model's {name}, {counts[0]:,} of A's rows are not in B, and "
                f"{counts[1]:,} of B's not in A; give both the same samples in the step, as with no shuffling or "
                "augmentation and the same number over all ranks and micro-batches"
            )
    return None


def other_draws(a: Record, b: Record) -> str | None:
    """A GPU draws other masks in each dtype."""
    ours, theirs = (
        {(*rank.draws, rank.precision * (bool(rank.draws) and rank.device != "cpu")) for rank in side.ranks}
        for side in (a, b)
    )
    if ours == theirs:
        return None
    return "the models draw other random numbers, as dropout does in a batch that is split; set its rate to 0 in both"


def _have_one_total(ours: list[Rows], theirs: list[Rows]) -> bool:
    """As when a batch is split along its tokens. Ranks that are given the same count once."""
    totals = [np.sum(list({tuple(each.total) for each in side}), 0) for side in (ours, theirs)]
    return bool(np.allclose(totals[0], totals[1], rtol=_EXACT, atol=_EXACT))


def _unmatched(ours: list[Rows], theirs: list[Rows]) -> int:
    others = np.array([form for each in theirs for row in each.rows for form in row])
    forms = [(number, form) for number, row in enumerate(row for each in ours for row in each.rows) for form in row]
    numbers, points = np.array([number for number, _ in forms]), np.array([form for _, form in forms])
    matched, allowed = set[int](), _EXACT if ours[0].is_exact else _ALIKE
    for start in range(0, len(points), _CHUNK):
        chunk = points[start : start + _CHUNK]
        nearest = abs(chunk[:, None] - others).max(-1).min(-1)
        matched.update(numbers[start : start + _CHUNK][nearest <= allowed * abs(chunk).max(-1)].tolist())
    return int(numbers[-1]) + 1 - len(matched)
