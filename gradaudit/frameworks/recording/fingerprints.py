"""A few numbers for each row of a batch, so that two runs can be told to have seen other data however they split it."""

import numpy as np

from gradaudit.model.step_record import Rows

_PROJECTIONS = 4
_MOST_ROWS = 4096


def add(found: Rows, batch: np.ndarray) -> None:
    found.is_exact = batch.dtype.kind in "biu"
    rows = batch.reshape(len(batch), -1)
    # Integers are labels, so their sizes mean nothing.
    numbers = np.sin(rows * np.e + 1) if found.is_exact else np.nan_to_num(rows.real.astype(float), posinf=0, neginf=0)
    found.total = [found.total[0] + float(numbers.sum()), found.total[1] + float(np.square(numbers).sum())]
    found.is_whole &= len(found.rows) + len(rows) <= _MOST_ROWS
    if found.is_whole:
        # Drawn row by row, so that a wider batch begins with the same ones.
        directions = np.random.default_rng(0).standard_normal((rows.shape[1], _PROJECTIONS))
        for row in numbers:
            forms = [row, *_unpadded(row)] if found.is_exact else [row]
            found.rows.append([(form @ directions[: form.size]).tolist() for form in forms])


def _unpadded(row: np.ndarray) -> list[np.ndarray]:
    """Without the run of one value at its end, and without that at its start."""
    changes = np.flatnonzero(row[1:] != row[:-1]) + 1
    return [row[: changes[-1]], row[changes[0] :]] if changes.size else []
