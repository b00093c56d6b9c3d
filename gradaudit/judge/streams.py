"""Random streams. Each use has its own, so that adding or skipping one never changes what another draws."""

from functools import cached_property
from typing import Any

import numpy as np

from gradaudit.support.arrays import spans
from gradaudit.support.seeds import stable_seed

Random = np.random.Generator


class Streams:
    def __init__(self, *key: object) -> None:
        self._key = key
        self._started: dict[str, Random] = {}

    @cached_property
    def vectors(self) -> Random:
        """For the cotangents and tangents that the kernel is tested with."""
        return np.random.default_rng(stable_seed(*self._key))

    def named(self, name: str) -> Random:
        if name not in self._started:
            self._started[name] = np.random.default_rng(stable_seed(*self._key, name))
        return self._started[name]


def signed(rng: Random, size: int, dtype: Any = np.float64) -> np.ndarray:
    """Random signs, with sizes from 1/2 to 3/2, which let no entry count for little."""
    values = rng.random(size, dtype)
    for span in spans(values):
        piece = 2 * values[span] - 1
        values[span] = piece + np.copysign(0.5, piece)
    return values
