"""Computed entries as a multiple of true ones, and how far they are from them."""

import math
from typing import NamedTuple

import numpy as np

from gradaudit.judge.ladder import Array
from gradaudit.support.arrays import largest, masked, pieces, total


class Fit(NamedTuple):
    bias: float  # the multiple, less 1
    distance: float  # this and `length` are 2-norms: of the errors, and of the true entries
    length: float
    size: float  # of the largest true entry

    @classmethod
    def of(cls, got: Array, want: Array, known: Array) -> "Fit":
        size = largest_among(want, known)
        unit = size or 1  # squares may overflow

        def products(got: Array, want: Array, known: Array) -> Array:
            truth, error = masked(known, want) / unit, masked(known, got - want) / unit
            return np.array([truth @ truth, error @ truth, error @ error])

        square, along, residual = total(products, got.ravel(), want.ravel(), known.ravel()).tolist()
        distance = math.inf if math.isnan(residual) else unit * residual**0.5
        return cls(square and along / square, distance, unit * square**0.5, size)

    @property
    def error(self) -> float:
        """Relative. 0 where the true entries are."""
        return self.length and self.distance / self.length

    @property
    def sum(self) -> float:
        """Of the true entries, each weighted by its share of the largest."""
        return self.size and self.length / self.size * self.length


def largest_among(values: Array, known: Array) -> float:
    return float(max(largest(masked(chosen, piece)) for piece, chosen in pieces(values, known, widen=False)))
