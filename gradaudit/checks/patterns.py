"""Shapes that a wrong gradient often has. Each test answers only when the evidence leaves no doubt."""

from typing import NamedTuple

import numpy as np

from gradaudit.judge import tolerance
from gradaudit.judge.ladder import Array
from gradaudit.judge.problem import Problem
from gradaudit.support.arrays import largest, pieces, total

_RESIDUAL = 1 / 4  # of the error: a fit must explain most of it, not merely bring it within tolerance
_MOSTLY = 0.9  # of the entries must be known, and of a tail be wrong; a few fall within tolerance by chance
_NONLINEAR = 4  # first tolerances, which two roundings of a linear product stay well within


class Comparison(NamedTuple):
    """Arrays of one shape: a leading axis of vectors, then the input's own axes, which may hold complex numbers."""

    got: Array
    want: Array
    tolerance: Array
    known: Array

    @property
    def wrong(self) -> Array:
        return self.known & ~(abs(self.got - self.want) <= self.tolerance)

    def explained_by(self, model: Array) -> bool:
        fits = abs(self.got - model) <= self.tolerance
        return bool(fits[self.known & np.isfinite(model)].all())

    @property
    def is_varied(self) -> bool:
        """Whether there are different, clearly nonzero true values. One alone fits any pattern."""
        clear = self.want[self.known & (abs(self.want) > self.tolerance)]
        return bool((clear != clear[:1]).any())


def factor(compared: Comparison) -> tuple[float, float] | None:
    """The constant that the gradient is multiplied by, with its uncertainty."""
    got, want, allowed = (array[compared.known] for array in compared[:3])
    if not compared.is_varied or not np.isfinite(got).all():
        return None
    ratio = float(total(lambda a, b: np.vdot(b, a).real, got, want) / total(lambda b: np.vdot(b, b).real, want))
    stretch = max(abs(ratio), 1)
    spread = float(min(np.min(most / abs(b)) for most, b in pieces(allowed, want))) * stretch
    residual, error = np.sqrt(total(lambda a, b: np.square(abs(a - [[ratio], [1]] * b)).sum(1), got, want))
    fits = all((abs(a - ratio * b) <= most * stretch).all() for a, b, most in pieces(got, want, allowed))
    return (ratio, spread) if fits and residual < _RESIDUAL * error and abs(ratio) > spread else None


def conjugated(compared: Comparison) -> bool:
    return np.iscomplexobj(compared.want) and compared.is_varied and compared.explained_by(compared.want.conj())


def transposed(compared: Comparison) -> bool:
    """Whether the last two axes are swapped, or were written in the other order and read back in this one."""
    want = compared.want
    if want.ndim <= 2 or min(want.shape[-2:]) < 2 or not compared.known.all():
        return False
    other = want.reshape(*want.shape[:-2], want.shape[-1], want.shape[-2])
    return any(compared.explained_by(a.swapaxes(-1, -2).reshape(want.shape)) for a in (want, other))


def tail(compared: Comparison) -> tuple[int | None, int] | None:
    """The axis (None: the flattened tensor) and the index from which entries are wrong, with all before it right."""
    wrong = np.asarray(compared.wrong.any(0))
    # Where the true value is about zero, a lost entry looks right.
    telling = np.asarray((compared.known & (abs(compared.want) > 2 * compared.tolerance)).any(0) | wrong)
    if compared.known.any(0).mean() < _MOSTLY:
        return None
    for axis in (*range(wrong.ndim - 1, -1, -1), None):
        bad, seen = (a.reshape(-1, 1) if axis is None else np.moveaxis(a, axis, 0) for a in (wrong, telling))
        start = int(bad.reshape(len(bad), -1).any(1).argmax())
        whole = bad[-1].any() and bad[start:].sum() >= _MOSTLY * seen[start:].sum()
        if whole and 2 * start >= len(bad) and seen[:start].sum() >= 2:
            return axis, start
    return None


def nonlinear(problem: Problem, block: int) -> bool:
    """Whether the product fails to follow a negated or halved vector, both of which are exact in any dtype."""
    vector = problem.dense_vector(block, problem.streams.named("diagnosis"))
    part = problem.part(block)

    def product(given: Array) -> Array:
        return problem.subject.product(problem.x, given)[part]

    base = product(vector)
    if not np.array_equal(base, product(vector)):
        return False
    allowed = _NONLINEAR * tolerance.rounding(problem, largest(base))
    gaps = [abs(product(k * vector) / k - base) for k in (-1, 0.5)]
    return any((np.isfinite(gap) & (gap > allowed)).any() for gap in gaps)
