"""Shapes that a wrong gradient often has. Each test answers only when the evidence leaves no doubt."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gradaudit.numerics import tolerance
from gradaudit.numerics.differences import Array
from gradaudit.numerics.problem import Problem


class Evidence(NamedTuple):
    """Arrays of one shape: a leading axis of seeds, then the input's own axes, which may hold complex numbers."""

    got: Array
    want: Array
    tolerance: Array
    known: Array

    @property
    def wrong(self) -> Array:
        return self.known & ~(abs(self.got - self.want) <= self.tolerance)

    def explained_by(self, model: Array, stretch: float = 1) -> bool:
        fits = abs(self.got - model) <= self.tolerance * stretch
        return bool(fits[self.known & np.isfinite(model)].all())

    @property
    def variety(self) -> int:
        """How many different, clearly nonzero true values there are. One alone fits any pattern."""
        return np.unique(self.want[self.known & (abs(self.want) > self.tolerance)]).size


def factor(evidence: Evidence) -> tuple[float, float] | None:
    """The constant that the gradient is multiplied by, with its uncertainty."""
    got, want = evidence.got[evidence.known], evidence.want[evidence.known]
    if evidence.variety < 2 or not np.isfinite(got).all():
        return None
    ratio = float(np.vdot(want, got).real / np.vdot(want, want).real)
    spread = float(np.min(evidence.tolerance[evidence.known] / abs(want))) * max(abs(ratio), 1)
    # The fit must explain most of the error, not merely bring it within tolerance.
    residual, error = np.linalg.norm(got - ratio * want), np.linalg.norm(got - want)
    fits = evidence.explained_by(ratio * evidence.want, max(abs(ratio), 1)) and residual < error / 4
    return (ratio, spread) if fits and abs(ratio) > spread else None


def conjugated(evidence: Evidence) -> bool:
    return np.iscomplexobj(evidence.want) and evidence.variety >= 2 and evidence.explained_by(evidence.want.conj())


def transposed(evidence: Evidence) -> bool:
    """Whether the last two axes are swapped, or were written in the other order and read back in this one."""
    want = np.where(evidence.known, evidence.want, np.nan)
    if want.ndim < 3 or min(want.shape[-2:]) < 2 or not evidence.known.all():
        return False
    other = want.reshape(*want.shape[:-2], want.shape[-1], want.shape[-2])
    return any(evidence.explained_by(a.swapaxes(-1, -2).reshape(want.shape)) for a in (want, other))


def tail(evidence: Evidence) -> tuple[int | None, int] | None:
    """The axis (None: the flattened tensor) and the index from which entries are wrong, with all before it right."""
    wrong = np.asarray(evidence.wrong.any(0))
    # Where the true value is about zero, a lost entry looks right.
    telling = np.asarray((evidence.known & (abs(evidence.want) > 2 * evidence.tolerance)).any(0) | wrong)
    if evidence.known.any(0).mean() < 0.9:
        return None
    for axis in (*range(wrong.ndim - 1, -1, -1), None):
        bad, seen = (a.reshape(-1, 1) if axis is None else np.moveaxis(a, axis, 0) for a in (wrong, telling))
        start = int(bad.reshape(len(bad), -1).any(1).argmax())
        whole = bad[-1].any() and bad[start:].sum() >= 0.9 * seen[start:].sum()
        if whole and 2 * start >= len(bad) and seen[:start].sum() >= 2:
            return axis, start
    return None


def nonlinear(problem: Problem, block: int) -> bool:
    """Whether the product fails to follow a negated or doubled seed, both of which are exact in any dtype."""
    seed = problem.dense_seeds(block)[0]
    part = problem.part(block)
    product: Callable[[Array], Array] = lambda s: problem.subject(problem.x, s)[part]  # noqa: E731
    base = product(seed)
    if not np.array_equal(base, product(seed)):
        return False
    allowed = 4 * tolerance.rounding(problem, tolerance.largest(base))
    gaps = [abs(product(k * seed) / k - base) for k in (-1, 0.5)]
    return any((np.isfinite(gap) & (gap > allowed)).any() for gap in gaps)
