"""A straight-through gradient means that of the function with its quantisers taken out, and its clamps kept.

The backward pass is judged with its rounding taken out too, which is as fine a check as any other. Then the real one
must lie as near to that as its formats allow.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

import numpy as np

from gradaudit.checks.subject.layout import Layout
from gradaudit.checks.subject.program import Program, or_nan
from gradaudit.checks.unrounded import jumps
from gradaudit.checks.unrounded.casts import rounds_inputs
from gradaudit.checks.unrounded.versions import CASTS, QUANTISERS, Versions
from gradaudit.frameworks.interface.unrounding import INTEGER
from gradaudit.judge.decide import Outcome
from gradaudit.judge.evidence import InputReport, Pooled
from gradaudit.judge.ladder import Array
from gradaudit.judge.problem import Problem
from gradaudit.judge.streams import signed
from gradaudit.judge.tolerance import ROUNDINGS, underflow
from gradaudit.model import dtypes
from gradaudit.support.arrays import norm

_ASIDE = 2**-10  # of each input: off the ties that rounded inputs sit on
_FINE = {"float64": (2**-28, 1e-4), "float32": (2**-9, 2e-3)}  # a step, and the mismatch that it cannot tell from none
_BALANCE = 64  # the most that one input's step is scaled by, to give each input a like share of a sum
_EXPLAINS_BETTER, _GROSS = 10, 1 / 32  # times; and a mismatch that stairs may be behind
_FEWEST_DITHERS, _DITHERS = 3, 32
_LUCK = 3  # over the root of the number of entries: how far one draw can exceed a few others


class Quantised:
    def __init__(self, versions: Versions, subject: Program, reverse: bool) -> None:
        self._versions, self._subject, self._reverse = versions, subject, reverse
        self._kept, self._slack = frozenset[int](), 0
        self.is_exact = False  # at a first look, the unrounded backward pass is the unrounded function's
        self._dithered = cache(lambda seed: self.program(dither=seed, slack=0))

    def program(self, **how: object) -> Program:
        return self._versions.program(CASTS | QUANTISERS, **{"kept": self._kept, "slack": self._slack} | how)

    def is_meant(self) -> bool:
        """Whether the gradient goes through a quantiser.

        One that is zero through a plain `round` does not, and a rounding that keeps the function continuous is none.
        """
        found, subject = self._versions.found, self._subject
        unseen, numbers = _FINE[found.precision][1], frozenset(found.numbers)
        rounds_to_float8 = bool(found.seen & QUANTISERS - {INTEGER})
        has_float8 = rounds_to_float8 or subject.has_float8
        plain = self._mismatch(rounded := self._versions.program(CASTS))
        with_integers = self._mismatch(self.program(kept=numbers)) if rounds_to_float8 else plain
        if max(plain, with_integers) <= unseen and not subject.has_float8:
            return False
        if numbers:
            self._kept = jumps.continuous_with(lambda kept: self.program(kept=kept))
        mismatch = self._mismatch(unrounded := self.program())
        self.is_exact = mismatch <= unseen
        # The last ones, which a backward pass makes.
        plain_ones = [(self._kept | each, 0) for each in jumps.choices(sorted(numbers - self._kept)[-jumps.SEARCHED :])]
        # A scale that follows the largest input puts that one on the edge of the clamp, or within a step of it.
        for kept, slack in [(self._kept, 1), *plain_ones] if plain_ones else ():
            if not self.is_exact and self._mismatch(self.program(kept=kept, slack=slack)) <= unseen:
                self._kept, self._slack, self.is_exact = kept, slack, True
        if self.is_exact or has_float8:
            return True
        is_gross = plain > max(mismatch / _EXPLAINS_BETTER, _GROSS)
        return is_gross and jumps.has_steps(rounded, unrounded)

    def agrees(self, program: Program) -> bool:
        """Whether the op's value is the program's, to within the rounding that was taken out."""
        subject = self._subject
        dithered = (self._dithered(seed).y for seed in range(_DITHERS))
        return not _distance(subject.y, program.y, dithered, _floor(program.y, subject, subject.outputs)).is_wrong

    def with_edges_moved(self) -> list[Program]:
        """The function with each rounding to integers a step up, and a step down. Empty if those round no input."""
        numbers = frozenset(self._versions.found.numbers)
        if numbers <= self._kept or not rounds_inputs(self.program(), partial(self.program, kept=numbers)):
            return []
        return [self.program(offset=side, slack=0) for side in (1, -1)]

    def with_distances(self, problem: Problem, outcome: Outcome, real: Callable[[Array, Array], Array]) -> Outcome:
        """The outcome of the unrounded backward pass, with each input's distance from the real one."""
        subject, rng = self._subject, problem.streams.named("rounding")
        layout = subject.outputs if self._reverse else subject.inputs

        @cache
        def products(block: int) -> list[tuple[Array, Array, Callable[[int], Array]]]:
            vectors = [problem.dense_vector(block, rng), *([] if problem.upstream is None else [problem.upstream])]
            return [self._products(problem, real, layout.round(vector)) for vector in vectors]

        def of_input(report: InputReport) -> InputReport:
            part, found = problem.part(report.block), []
            for got, want, dithered in products(0 if self._reverse else report.block):
                floor = _floor(want, subject, subject.inputs if self._reverse else subject.outputs, part)
                floor += problem.rtol * norm(np.nan_to_num(want[part], posinf=0)) + underflow(problem)
                found.append(
                    _distance(got[part], want[part], (dithered(seed)[part] for seed in range(_DITHERS)), floor)
                )
            return replace(report, pooled=(*report.pooled, max(found, key=lambda each: each.is_wrong)))

        return replace(outcome, reports=tuple(each if each.fault else of_input(each) for each in outcome.reports))

    def _products(
        self, problem: Problem, real: Callable[[Array, Array], Array], vector: Array
    ) -> tuple[Array, Array, Callable[[int], Array]]:
        @cache
        def dithered(seed: int) -> Array:
            point = problem.x + problem.shake(self._subject.limits_without_float8.eps, np.random.default_rng(seed))
            return or_nan(self._dithered(seed).product, want.size)(self._reverse, point, vector)

        want = problem.subject.product(problem.x, vector)
        return real(problem.x, vector), want, dithered

    def _mismatch(self, program: Program) -> float:
        """Between a program's derivative and its own differences, in two sums, as a share of the larger."""
        rng, blocks, step = np.random.default_rng(0), program.inputs.blocks, _FINE[self._versions.found.precision][0]
        sizes = program.magnitudes.astype(float)
        aside = _ASIDE * signed(rng, sizes.size)
        x = program.inputs.round(np.where(program.x == 0, abs(aside) * sizes, program.x * (1 + aside)))
        weights, pairs = signed(rng, program.y.size) * np.isfinite(program.y), []
        gradient = np.nan_to_num(program.product(True, x, weights), posinf=0, neginf=0) if self._reverse else sizes
        shares = np.array([norm(gradient[block] * sizes[block]) for block in blocks])
        for block, share in zip(blocks, shares, strict=True):
            sizes[block] *= np.clip(np.median(shares) / share, 1 / _BALANCE, _BALANCE) if share else 1
        for _ in range(2):
            way = sizes * signed(rng, x.size)
            rise = program.value(x + step * way) - program.value(x - step * way)
            claimed = gradient @ way if self._reverse else np.nansum(program.product(False, x, way) * weights)
            pairs.append((claimed, np.nansum(rise * weights) / (2 * step)))
        claims, slopes = np.array(pairs).T
        noise = ROUNDINGS * program.limits.eps * norm(np.nan_to_num(program.y, posinf=0, neginf=0)) / step
        return max(norm(claims - slopes) - noise, 0) / (max(norm(claims), norm(slopes)) or 1)


def _distance(got: Array, want: Array, dithered: Iterator[Array], floor: float) -> Pooled:
    """Against the errors that rounding at random leaves. More draws are made for as long as it misses."""
    known = np.isfinite(want)
    size, allowed = norm(want[known]), floor
    error = norm((got - want)[known]) if np.isfinite(got[known]).all() else np.inf
    for count, other in enumerate(dithered, 1):
        scatter = norm(np.nan_to_num((other - want)[known], posinf=0, neginf=0))
        allowed = max(allowed, floor + (1 + _LUCK / max(known.sum(), 1) ** 0.5) * scatter)
        if count >= _FEWEST_DITHERS and error <= allowed:
            break
    unit = max(size, floor) or 1
    slope = float(np.nan_to_num(got[known] / unit) @ (want[known] / unit))
    return Pooled("rounding", error / unit, allowed / unit, slope, size + error, size)


def _floor(want: Array, subject: Program, layout: Layout, part: slice = slice(None)) -> float:
    """What the op's own dtypes add to a distance. Terms that cancel in one input are as large as the others'."""
    want, floor = np.nan_to_num(want, posinf=0, neginf=0), 0.0
    for slot, block in zip(layout.slots, layout.blocks, strict=True):
        if dtypes.is_float8(slot.dtype) and part in (block, slice(None)):
            eps, tiny, _ = dtypes.limits(slot.dtype)
            floor += norm(np.minimum(eps * abs(want[block]) + tiny, abs(want[block]) / 2)) / 2
    eps, typical = subject.limits_without_float8.eps, norm(want) * (want[part].size / max(want.size, 1)) ** 0.5
    return floor + ROUNDINGS * max(eps * norm(want[part]), min(eps, dtypes.limits("float32").eps) * typical)
