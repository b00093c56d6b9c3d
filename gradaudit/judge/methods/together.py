"""One projection for many inputs. A call costs more with every input, so one for each would cost their square."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gradaudit.judge.differences import FLOAT32_EPS, Direction
from gradaudit.judge.ladder import MARGIN, Estimate
from gradaudit.judge.methods import projection
from gradaudit.judge.methods.projection import Products, Projection
from gradaudit.judge.problem import Problem
from gradaudit.judge.status import is_compared
from gradaudit.judge.streams import signed
from gradaudit.support.arrays import largest

_MANY = 16  # inputs
_FEWEST = 4  # in a group; with fewer, halving it again saves nothing
_SHARP = 2 * FLOAT32_EPS  # of an input's largest entry: a sum with more noise says less than a probe of its own


class Vouched(NamedTuple):
    """What a sum shows of an input's largest entry, under the first cotangent, if it has the whole of the gap."""

    entry: int
    truth: Estimate


def pays(problem: Problem) -> bool:
    return len(problem.blocks) > _MANY and not problem.oracle.is_narrow


def vouched(problem: Problem, products: Products) -> dict[int, Vouched]:
    """The inputs whose whole witness some projection has verified."""
    if not pays(problem):
        return {}
    is_plain = np.isfinite(products.subject).all(0) & np.isfinite(products.witness).all(0) & np.isfinite(problem.x)
    blocks = [b for b, where in enumerate(problem.blocks) if is_plain[where].all() and products.witness[0, where].any()]
    return dict(_verified(problem, products, blocks))


def _verified(problem: Problem, products: Products, blocks: list[int]) -> Iterator[tuple[int, Vouched]]:
    if len(blocks) < _FEWEST:
        return
    values, rng = np.zeros(problem.x.size), problem.streams.named("together")
    parts = [problem.blocks[block] for block in blocks]
    for where in parts:
        values[where] = signed(rng, where.stop - where.start) * problem.oracle.magnitudes[where]
    found = Projection.along(problem, blocks[0], Direction(slice(None), values), products, finest=True)
    # Each input's largest term, for each cotangent.
    terms = np.array([largest(products.witness[:, where], 1)[:, 0] * abs(values[where]).mean() for where in parts])
    noise = found.scatter + found.claim.noise
    allowed = noise + projection.share(problem, terms.min(0), 1)
    if not (is_compared(found.outputs).all() and (abs(found.gap) <= allowed).all()):
        for half in (blocks[: len(blocks) // 2], blocks[len(blocks) // 2 :]):
            yield from _verified(problem, products, half)
        return
    for block, where, term in zip(blocks, parts, terms[:, 0], strict=True):
        if noise[0] <= _SHARP * term:
            entry = int(abs(products.witness[0, where]).argmax())
            step, value = values[where][entry], products.witness[0, where][entry]
            yield block, Vouched(entry, Estimate(value - found.gap[:1] / step, allowed[:1] / abs(MARGIN * step)))
