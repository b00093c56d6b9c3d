"""Long steps in many entries of an input at once, for an oracle that cannot resolve single ones.

A step changes many outputs, and their rounding errors average out in a weighted sum. A step twice as long measures
what is left of them, and of curvature and kinks.
"""

from typing import NamedTuple

import numpy as np

from gradaudit.judge.ladder import Array
from gradaudit.judge.problem import Problem
from gradaudit.judge.streams import Random
from gradaudit.support.arrays import norm, piecewise, total

LONGEST = 1 / 4  # of each input
_ROOTS, _CUBE_ROOT, SHORTEST_ULPS = 64, 1 / 3, 2  # steps run from this many times the root of eps to a few ulps
_PATIENCE = 2  # halvings that bring no gain
_CURVATURE = 4  # the gap between the two sides shrinks this much with half the step, unless there is a kink


class Chord(NamedTuple):
    """A step to either side of the point."""

    run: Array  # of the inputs, as they were rounded
    rise: Array  # of the outputs
    far: Array  # half their rise over twice the run
    noise: float  # the norm of the rise's error

    @property
    def blur(self) -> float:
        return float(np.nan_to_num(np.divide(self.noise, norm(self.rise)), nan=np.inf, posinf=np.inf))


def direction(problem: Problem, block: int, signs: Array, rng: Random) -> Array:
    """With random lengths. No input crosses zero, where most kinks and domains' edges are."""

    def of_piece(x: Array, typical: Array, signs: Array) -> Array:
        lengths = np.where(abs(x) > 0, np.minimum(abs(x), typical), typical) * np.isfinite(x)
        return rng.uniform(0.5, 1, x.size) * lengths * signs

    where = problem.blocks[block]
    return piecewise(of_piece, problem.x[where], problem.oracle.magnitudes[where], signs, dtype=problem.rough)


def best_step(problem: Problem, block: int, along: Array) -> float | None:
    """Between rounding, which a long step outruns, and curvature and kinks. None if each shows nothing but noise."""
    eps, blurs = problem.oracle.eps, dict[float, float]()
    step = min(LONGEST, 2.0 ** round(np.log2(_ROOTS * eps**_CUBE_ROOT)))
    while step >= SHORTEST_ULPS * eps:
        blurs[step] = chord(problem, block, step * along).blur
        best = min(blurs, key=blurs.__getitem__)
        if blurs[best] < 1 and (best >= step * 2**_PATIENCE or blurs[best] < problem.eps):
            break
        step /= 2
    return best if blurs[best] < 1 else None


def chord(problem: Problem, block: int, step: Array) -> Chord:
    oracle, where = problem.oracle, problem.blocks[block]

    def point(factor: float) -> Array:
        moved = problem.x.copy()
        moved[where] += factor * step
        return problem.round_point(moved) if oracle.eps >= problem.eps else moved

    def squares(ahead: Array, behind: Array, far_ahead: Array, far_behind: Array, y: Array) -> Array:
        gap = ahead + behind - (far_ahead + far_behind) / _CURVATURE
        # Outputs that did not move at all were rounded none the less.
        floor = oracle.eps * np.where(np.isfinite(y), y, 0) / 2
        return np.square([ahead - behind - (far_ahead - far_behind) / 2, gap, floor]).sum(1)

    # A step that the dtype can take exactly, so that twice the step is twice as long.
    step = np.nan_to_num(point(1)[where] - problem.x[where]).astype(problem.rough)
    changes = [
        piecewise(
            lambda new, old, alive: np.where(alive, new - old, 0), y, oracle.y, problem.alive, dtype=problem.rough
        )
        for y in oracle.values(map(point, (1, -1, 2, -2)))
    ]
    noise = float(np.sqrt(total(squares, *changes, oracle.y).max()))
    rise, far = changes[0] - changes[1], (changes[2] - changes[3]) / 2
    del changes
    ends = (point(side)[where] for side in (1, -1))
    return Chord(piecewise(lambda a, b: np.nan_to_num(a - b), *ends, dtype=problem.rough), rise, far, noise)
