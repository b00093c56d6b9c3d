"""Cases of any size, in a fixed number of calls.

Forward mode is direct: a directional difference gives a whole product. Reverse mode is a chain: differences
verify the witness along a random direction, and the witness verifies the subject entry by entry.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from gradaudit.numerics import tolerance
from gradaudit.numerics.confirm import WrongWitness, settle
from gradaudit.numerics.differences import MARGIN, Array, Direction, Estimate
from gradaudit.numerics.problem import Problem, one_hot
from gradaudit.numerics.table import Outcome, Table

_SIGMAS = 5  # for a sum of errors with random signs


def judge(problem: Problem) -> Outcome:
    try:
        return _judge(problem)
    except WrongWitness:
        return _judge(replace(problem, find_witness=lambda: None))


def _judge(problem: Problem) -> Outcome:
    blocks = [block for block, where in enumerate(problem.blocks) if where.stop > where.start]
    outcome = Outcome("probe", problem.x.size if problem.reverse else problem.outputs * len(blocks))
    probe = _Reverse(problem, outcome).probe if problem.reverse else lambda block: _forward(problem, outcome, block)
    for block in blocks:
        outcome.judged += probe(block)
        if outcome.failure:
            return outcome
        floor = tolerance.ROUNDINGS * problem.tiny
        nonzero = any((t.scale > floor).any() for t in outcome.tables if t.block == block)
        outcome.doubt_if_empty(block, nonzero or problem.hides_slope(block), problem.oracle.y)
    if not outcome.judged:
        outcome.doubts.append(("nothing judged", 0))
    return outcome


def _slopes(problem: Problem, direction: Direction, hint: Array | None = None) -> Estimate:
    """Every output's derivative along a direction, with the whole ladder only for those that need it."""
    slopes = problem.oracle.quick(direction)
    scale = tolerance.scale_of(problem, slopes)
    good = MARGIN * slopes.bar <= problem.oracle.accuracy * scale
    if hint is not None:
        good &= abs(hint - slopes.value) <= tolerance.rounding(problem, scale) + MARGIN * slopes.bar
    rest = np.flatnonzero(~good & np.isfinite(problem.oracle.y))
    if rest.size:
        hint = None if hint is None else hint[rest]
        slopes.value[rest], slopes.bar[rest] = problem.oracle.careful(direction, outputs=rest, hint=hint)
    return slopes


def _patterns(problem: Problem, block: int) -> Iterator[Array]:
    """Random weights for an input's entries; then, in case those cross kinks, ones that keep its zeros and ties."""
    x = problem.x[problem.blocks[block]]
    yield problem.signed(x.size) * np.isfinite(x)
    levels, level = np.unique(x, return_inverse=True)
    weights = problem.signed(levels.size)[level] * (np.isfinite(x) & (x != 0))
    if weights.any():
        yield weights


def _bisect(candidates: Array, discrepancy: Callable[[Array], float]) -> int:
    """Follow the half that disagrees more, down to one entry."""
    whole = np.inf
    while candidates.size > 1:
        first, second = np.array_split(candidates, 2)
        gap = discrepancy(first)
        share = gap / whole if 0 < whole < np.inf else np.nan
        # Where one half holds all of the gap or none of it, the other need not be measured.
        if abs(share - 1) < 0.01:
            candidates = first
        elif share < 0.01:
            candidates = second
        else:
            whole, candidates = max((gap, first), (discrepancy(second), second), key=lambda pair: pair[0])
    return int(candidates[0])


def _restricted(values: Array, kept: Array) -> Array:
    result = np.zeros(values.size)
    result[kept] = values[kept]
    return result


def _forward(problem: Problem, outcome: Outcome, block: int) -> int:
    where = problem.blocks[block]

    def table_for(values: Array) -> Table:
        seed = np.zeros(problem.x.size)
        seed[where] = values
        seed = problem.round_seed(seed)
        theoretical = problem.subject(problem.x, seed)
        truth = _slopes(problem, Direction(where, seed[where]), theoretical)
        return tolerance.tabulate(problem, block, seed[None], theoretical[None], Estimate(*(a[None] for a in truth)))

    judged = 0
    for pattern in _patterns(problem, block):
        for values in (pattern, abs(pattern)):
            table = table_for(values)
            if settle(problem, outcome, table):
                _narrow_forward(problem, outcome, table, table_for)
                return int(table.judged.sum())
            judged = max(judged, int(table.judged.sum()))
        if judged >= 0.75 * problem.outputs:
            break
    return judged


def _narrow_forward(problem: Problem, outcome: Outcome, table: Table, table_for: Callable[[Array], Table]) -> None:
    """Trace a wrong output to one input element, if one alone is enough to show it."""
    assert outcome.failure
    failure, where = outcome.failure, problem.blocks[table.block]
    seed = table.seeds[0]

    def discrepancy(kept: Array) -> float:
        part = _restricted(seed, where.start + kept)
        numerical = problem.oracle.quick(*problem.line(table.block, part, failure.column)).value[0]
        return np.nan_to_num(abs(problem.subject(problem.x, part)[failure.column] - numerical), nan=np.inf)

    column = table_for(one_hot(where.stop - where.start, _bisect(np.flatnonzero(seed[where]), discrepancy)))
    column.is_jacobian = True
    outcome.failure = None
    if not settle(problem, outcome, column):
        outcome.failure = failure


class _Reverse:
    def __init__(self, problem: Problem, outcome: Outcome) -> None:
        self.problem, self.outcome = problem, outcome
        self.witness = problem.witness()
        self.chained = self.witness.product is not problem.subject
        self.seeds = problem.dense_seeds(0)
        self.gradients = self._gradients(self.seeds)
        self.unexplained = False  # a projection of this input missed by far, and no entry was to blame

    def probe(self, block: int) -> int:
        """Judge one input, and return how many of its entries were judged."""
        problem, where = self.problem, self.problem.blocks[block]
        subject, witness = (g[:, where] for g in self.gradients)
        covered, self.unexplained = np.zeros(subject.shape[1], bool), False
        if self.chained:
            chain = self._table(block, self.seeds, subject, Estimate(witness.copy(), np.zeros(1)))
            chain.witnessed = True
            if settle(problem, self.outcome, chain):
                return int(chain.judged[0].sum())
        # A witness can be wrong together with the subject, and sums can hide single entries: look at a few directly.
        broken = problem.rng.permutation(np.flatnonzero(~np.isfinite(subject[0])))[:3]
        sampled = self._look_at(block, [*broken, int(np.nan_to_num(abs(witness[0])).argmax()), covered.size - 1])
        for pattern in _patterns(problem, block):
            if self.outcome.failure:
                break
            covered |= self._project(block, pattern * np.isfinite(witness[0]))
            if covered.mean() >= 0.75:
                break
        if covered.mean() < 0.25 and not self.outcome.failure:
            self.outcome.doubts += [("unexplained", block)] * self.unexplained
            sampled |= self._look_at(
                block, list(problem.rng.choice(covered.size, min(covered.size, 24), replace=False))
            )
        if self.chained:
            chain.judged &= covered
            covered = chain.judged[0]
        return int((covered | sampled).sum())

    def _gradients(self, seeds: Array) -> tuple[Array, Array]:
        subject = self.problem.products(seeds)
        return subject, self.problem.products(seeds, self.witness.product) if self.chained else subject

    def _table(
        self, block: int, seeds: Array, theoretical: Array, truth: Estimate, scale: Array | None = None
    ) -> Table:
        truth = Estimate(truth.value, np.broadcast_to(truth.bar, truth.value.shape))
        return tolerance.tabulate(self.problem, block, seeds, theoretical, truth, scale)

    def _look_at(self, block: int, entries: list[int], row: int = 0) -> Array:
        """Compare some entries of the subject's gradient with their own differences."""
        problem, where = self.problem, self.problem.blocks[block]
        subject, witness = (g[row, where] for g in self.gradients)
        truth = Estimate(np.full((1, subject.size), np.nan), np.full((1, subject.size), np.inf))
        # The witness is not verified yet, so its size counts only as far as its largest entry is borne out.
        size = tolerance.largest(witness)
        for entry in dict.fromkeys([int(np.nan_to_num(abs(witness), posinf=0).argmax()), *entries]):
            direction, weights = problem.line(block, self.seeds[row], entry)
            value, bar = problem.oracle.quick(direction, weights)
            if not MARGIN * bar[0] <= problem.oracle.accuracy * size:
                value, bar = problem.oracle.careful(direction, weights=weights, hint=subject[entry])
            truth.value[0, entry], truth.bar[0, entry] = value[0], bar[0]
        table = self._table(block, self.seeds[row, None], subject[None], truth)
        settle(problem, self.outcome, table)
        return table.judged[0].copy()

    def _project(self, block: int, pattern: Array) -> Array:
        """Verify the witness along one direction. Returns the entries that this vouches for."""
        problem, where = self.problem, self.problem.blocks[block]
        values, narrow = pattern * problem.oracle.magnitudes[where], problem.oracle.eps >= tolerance.FLOAT32_EPS
        for _ in range(3):
            if not values.any():
                break
            direction = Direction(where, values)
            # A narrow oracle has no digits to spare, and the ladder finds the long steps that lose the fewest.
            slopes = problem.oracle.careful(direction) if narrow else _slopes(problem, direction)
            # Outputs that crossed a kink get a zero cotangent.
            smooth = tolerance.can_judge(problem, block, slopes, tolerance.scale_of(problem, slopes))
            if smooth.size and not smooth.any():
                break
            seeds = self.seeds * smooth
            full = self.gradients[1][:, where]
            witness = full if smooth.all() else problem.products(seeds, self.witness.product)[:, where]
            witness = np.where(values != 0, witness, 0)
            value, bar = (np.where(smooth, a, 0) for a in slopes)

            size = tolerance.largest(witness, 1)[:, 0]
            noise = np.linalg.norm(seeds * bar, axis=1) + self.witness.eps * size * np.linalg.norm(values)
            typical = abs(values).sum() / np.count_nonzero(values)
            # The witness need be no better than one entry's tolerance in the dtype under test.
            allowed = _SIGMAS * noise + tolerance.rounding(problem, size) * typical / 4
            if narrow:
                # Outputs that share a rounded mean err together, and the positive seed adds that up.
                allowed[1] += seeds[1] @ bar
            missed = ~(abs(witness @ values - seeds @ value) <= allowed)
            if missed.any():
                row = int(missed.argmax())
                entry = self._narrow(block, values, seeds[row], witness[row])
                judged = self._look_at(block, [entry], row)
                if self.outcome.failure:
                    break
                if not judged[entry]:
                    values[entry] = 0
                    continue
                table = self.outcome.tables[-1]
                if abs(full[row, entry] - table.numerical[0, entry]) > 2 * table.tolerance[0, entry]:
                    raise WrongWitness
                # Even the entry that looked worst is right, so the sum missed by noise alone.
                gap = abs(witness @ values - seeds @ value)
                self.unexplained |= bool(gap[row] > max(10 * allowed[row], size[row] * typical / 10))
                allowed = gap
            if size[0] > 0 and allowed[0] > size[0] * typical / 2:
                break  # too blunt to see a single wrong entry
            masked = (witness[0] == 0) & ((full[0] != 0) | (smooth.mean() < 0.75 if smooth.size else False))
            return (values != 0) & ~masked
        return np.zeros(values.size, bool)

    def _narrow(self, block: int, values: Array, seed: Array, witness: Array) -> int:
        problem, where, used = self.problem, self.problem.blocks[block], seed != 0

        def discrepancy(kept: Array) -> float:
            direction = Direction(where, _restricted(values, kept))
            slopes = _slopes(problem, direction)
            gap = abs(witness[kept] @ values[kept] - seed @ np.where(np.isfinite(slopes.bar) & used, slopes.value, 0))
            return np.nan_to_num(gap, nan=np.inf)

        # In order of value, so that halving keeps ties together.
        moving = np.flatnonzero(values)
        return _bisect(moving[np.argsort(problem.x[where][moving])], discrepancy)
