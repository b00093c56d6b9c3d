"""Comparison of forward values."""

from collections.abc import Callable

import numpy as np

from gradaudit.numerics.differences import Array
from gradaudit.numerics.tolerance import ROUNDINGS, SHAKE, SLACK, largest, sum_drift


def errors(got: Array, want: Array) -> Array:
    """Absolute differences. Matching infinities and NaNs count as equal."""
    error = abs(got - want)
    return np.where((got == want) | (np.isnan(got) & np.isnan(want)), 0, np.where(np.isnan(error), np.inf, error))


def tolerances(
    error: Array, want: Array, truth: Callable[[Array], Array], x: Array, eps: float, floor: Array | float
) -> Array:
    """For each value, how far rounding in the dtype can move it from `want`, which is `truth(x)`."""
    tolerance = np.broadcast_to(ROUNDINGS * np.asarray(floor), want.shape).astype(float)
    rng = np.random.default_rng(0)
    for _ in range(12):
        missing = error > tolerance
        if not missing.any():
            break
        shift = SHAKE * eps * np.where(np.isfinite(x), x, 0) * rng.uniform(-1, 1, x.size)
        above, below = truth(x + shift), truth(x - shift)
        spread = np.ptp([above, below, want], axis=0)
        tolerance = np.fmax(tolerance, np.where(missing, SLACK * spread, 0))
    drift = sum_drift(eps, x.size) * largest(want)
    if ((error > tolerance) & (error <= drift)).any():
        # Only a value that many inputs go into will feel a few of them move, twice in a row.
        moves = [truth(x * np.where(rng.random(x.size) < 1 / 32, 0.75, 1)) != want for _ in range(2)]
        tolerance = np.where((error > tolerance) & moves[0] & moves[1], np.maximum(tolerance, drift), tolerance)
    return tolerance


def disagreement(
    got: Array, want: Array, truth: Callable[[Array], Array], x: Array, eps: float, is_random: bool
) -> float:
    """0 if two versions of a function agree as far as rounding allows, or else their relative distance."""
    if got.shape != want.shape:
        return np.inf
    # A value that overflows only in the narrower type is no sign of another function.
    error = np.where(np.isfinite(got), errors(got, want), 0)
    size = float(largest(want))
    # Generous: a sloppy forward pass, such as log(1 + x), still computes the same function. Other random numbers
    # do not, however close the values are.
    floor = eps * size / 3 if is_random else 3 * eps * max(size, 1)
    if (error <= ROUNDINGS * floor).all() or (error <= tolerances(error, want, truth, x, eps, floor)).all():
        return 0.0
    return float(error.max() / max(size, 1e-300))
