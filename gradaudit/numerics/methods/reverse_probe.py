"""Reverse mode at any size, in a fixed number of calls.

It is a chain: differences verify the witness along a random direction, and the witness verifies the subject entry by
entry. With no witness, the subject stands in both places.
"""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from gradaudit.model.arrays import peak
from gradaudit.numerics.differences import FLOAT32_EPS, Direction
from gradaudit.numerics.evidence import Account, Evidence, Ruling, Sample, Spot
from gradaudit.numerics.ladder import MARGIN, Array, Estimate
from gradaudit.numerics.methods import lines, together
from gradaudit.numerics.methods.projection import Products, Projection
from gradaudit.numerics.problem import Problem
from gradaudit.numerics.ruling import exclusions, rule, tolerance
from gradaudit.numerics.status import Status, filled, is_judged, leave_out, tally

_NON_FINITE_LOOKS = 3  # NaNs mostly have one cause
_RETRIES = 3  # of a projection, each without the entry that spoilt the last
_FEW, _SAMPLED = 0.25, 24  # where projections vouch for less than this share, this many entries get a ladder each
_FAR_OFF, _ENTRY_SHARE = 10, 1 / 10  # a miss of this many allowances, and this much of a large entry, is not noise


def gather(problem: Problem) -> Iterator[Account]:
    cotangents = problem.tested_vectors(0)
    subject, witness = problem.products(cotangents), problem.find_witness()
    kind = problem.rough if problem.is_half and not together.pays(problem) else float
    precise = problem.products(cotangents, witness.product, kind) if witness else subject
    products = Products(cotangents, subject, precise)
    vouched = together.vouched(problem, products)
    for block in problem.filled_blocks:
        own = products.of(problem.blocks[block])
        if is_ignored(problem, block, own.witness):
            zero = Estimate(np.broadcast_to(0.0, own.subject.shape), np.zeros(1))
            ruling = rule.rule(problem, exclusions.screened(problem, block, cotangents, own.subject, zero))
            yield Account(block, (ruling,), tally(ruling.status[0]), only_zeros=not ruling.judged.any())
        else:
            yield _Probe(problem, block, own).account(vouched.get(block))


def is_ignored(problem: Problem, block: int, witness: Array) -> bool:
    """An input that the function does not depend on has a gradient of zero, however its terms round in the witness."""
    size = tolerance.largest(witness)
    return bool(0 < size <= problem.oracle.negligible * problem.size and problem.ignores(block))


class _Probe:
    """One input."""

    def __init__(self, problem: Problem, block: int, products: Products) -> None:
        self.problem, self.block, self.where, self.products = problem, block, problem.blocks[block], products
        self.cotangents, self.subject, self.witness = products
        self.size = self.subject.shape[1]
        self.rulings: list[Ruling] = []
        self.missed = self.far_off = False  # a projection did, and the entry that looked worst was not to blame
        self.row = 0  # of the latest look
        self.directions = _directions(problem, block, self.witness[0])
        self.early: Projection | None = None

    @property
    def has_failed(self) -> bool:
        return bool(self.rulings and self.rulings[-1].failure)

    def account(self, vouched: together.Vouched | None) -> Account:
        problem = self.problem
        if problem.is_large and vouched is None and (values := next(self.directions)).any():
            self.early = self._projection(values)  # while no ruling takes up memory
        if chained := problem.find_witness() is not None:
            self._rule(self._against_witness())
            if self.has_failed:
                return Account(self.block, tuple(self.rulings), tally(self.rulings[0].status.max(0)))
        if vouched is None:
            sampled, covered = self._verify_witness()
        else:
            sampled, covered = filled(self.size, Status.NOT_SAMPLED), filled(self.size, Status.RIGHT)
            if not chained:
                self.rulings.append(rule.glance(problem, self._sample(np.array([vouched.entry]), vouched.truth, 0)))
        is_thin = is_judged(covered).mean() < _FEW
        if chained:
            self.rulings[0] = self.rulings[0].leaving_out(covered)
            covered = self.rulings[0].status[0]
        status = _merged(sampled, covered)
        if self.has_failed:
            last = self.rulings[-1]
            status[last.evidence.entry(np.flatnonzero(last.wrong[0]))] = Status.WRONG
        has_slope = lines.has_slope(problem, self.block, self.rulings)
        only_zeros, unexplained = not is_judged(status).any(), bool(is_thin and self.far_off)
        return Account(self.block, tuple(self.rulings), tally(status), has_slope, only_zeros, unexplained)

    def _verify_witness(self) -> tuple[Array, Array]:
        """The entries' statuses by looks at a few, and by projections."""
        rng = self.problem.streams.named("entries")
        # A witness can be wrong together with the subject, and sums can hide single entries: look at a few directly.
        broken = rng.permutation(np.flatnonzero(~np.isfinite(self.subject[0])))[:_NON_FINITE_LOOKS]
        _, (largest,) = peak(lambda piece: np.fmax(abs(piece), 0), self.witness[0])
        sampled = self._look_at([*broken, largest, self.size - 1])
        covered = self._cover()
        if (is_judged(covered).mean() < _FEW or self.missed) and not self.has_failed:
            more = self._look_at(list(rng.choice(self.size, min(self.size, _SAMPLED), replace=False)))
            sampled = _merged(sampled, more)
        if self.has_failed and self.problem.is_large:
            covered = _merged(covered, self._cover_the_rest())
        return sampled, covered

    def _rule(self, evidence: Evidence) -> Ruling:
        self.rulings.append(rule.rule(self.problem, evidence, self.rulings))
        return self.rulings[-1]

    def _against_witness(self) -> Evidence:
        truth = Estimate(self.witness, np.zeros(1))
        return exclusions.screened(self.problem, self.block, self.cotangents, self.subject, truth, source="witness")

    def _sample(self, entries: Array, truth: Estimate, row: int) -> Evidence:
        subject, rows = self.subject[row], Estimate(truth.value[None], truth.bar[None])
        compared = self.cotangents[row, None], subject[None, entries].astype(float), rows
        return exclusions.screened(self.problem, self.block, *compared, sample=Sample(entries, subject))

    def _look_at(self, entries: list[int], row: int = 0) -> Array:
        """Compare some entries of the subject's gradient with their own differences. Returns each entry's status."""
        self.row = row
        # The witness is not verified yet, so its size counts only as far as its largest entry is borne out.
        size, (largest,) = peak(lambda piece: np.where(np.isfinite(piece), abs(piece), 0), self.witness[row])
        chosen = sorted({largest, *map(int, entries)})
        estimates = [self._measure(row, entry, size) for entry in chosen]
        ruling = self._rule(self._sample(np.array(chosen), Estimate(*np.hstack(estimates)), row))
        status = filled(self.size, Status.NOT_SAMPLED)
        status[chosen] = ruling.status[0]
        return status

    def _measure(self, row: int, entry: int, size: float) -> Estimate:
        """One entry, in the fewest calls that leave no doubt."""
        oracle = self.problem.oracle
        direction, weights = self.problem.line(self.block, self.cotangents[row], entry)
        has_spare_digits = self.problem.eps >= FLOAT32_EPS and not oracle.is_narrow
        if has_spare_digits and (found := oracle.confirm(direction.where.start, weights, self.witness[row, entry])):
            return found
        found = oracle.quick(direction, weights)
        if MARGIN * found.bar[0] <= oracle.accuracy * size:
            return found
        return oracle.careful(direction, weights=weights, hint=self.subject[row, entry])

    def _cover(self) -> Array:
        """RIGHT for the entries of the witness that projections vouch for, and for the others, why not."""
        covered = np.where(np.isfinite(self.witness[0]), np.uint8(Status.NOT_SAMPLED), np.uint8(Status.CONTAMINATED))
        first = [self.early.direction.values] if self.early else []
        for values in () if self.has_failed else chain(first, self.directions):
            covered = _merged(covered, self._project(values))
            if self.has_failed or is_judged(covered).mean() >= lines.ENOUGH:
                break
        return covered

    def _cover_the_rest(self) -> Array:
        """After a failure. If one projection clears all other entries, the witness shows them at no further cost."""
        look, values = self.rulings[-1], next(_directions(self.problem, self.block, self.witness[0]))
        assert look.failure is not None
        spot, status = Spot(look, *look.failure), filled(self.size, Status.NOT_SAMPLED)
        values[spot.entry] = 0
        if not values.any() or (found := self._projection(values)).missed.any() or not is_judged(found.outputs).any():
            return status
        if is_judged(status := self._vouched_by(found, status, found.allowed)).mean() >= lines.ENOUGH:
            first = self.rulings[0]
            rest = first if first.evidence.source == "witness" else rule.glance(self.problem, self._against_witness())
            self.rulings[-1] = rest.leaving_out(status).with_failure(self.row, spot)
        return status

    def _projection(self, values: Array) -> Projection:
        return Projection.along(self.problem, self.block, Direction(self.where, values), self.products)

    def _project(self, values: Array) -> Array:
        """Verify the witness along one direction, leaving out an entry that spoils it. Returns each entry's status."""
        status = filled(self.size, Status.NOT_SAMPLED)
        for _ in range(_RETRIES):
            if not values.any():
                break
            found, self.early = self.early or self._projection(values), None
            if found.outputs.size and not is_judged(found.outputs).any():
                return _merged(status, np.where(values != 0, _commonest_reason(found.outputs), status))
            if not (missed := found.missed).any():
                return self._vouched_by(found, status, found.allowed)
            row, gap = int(missed.argmax()), abs(found.gap)
            entry = found.culprit(row)
            seen = self._look_at([entry], row)[entry]
            if self.has_failed:
                break
            if not is_judged(seen):
                values[entry], status[entry] = 0, seen
                continue
            look = self.rulings[-1]
            at = 0, int(look.evidence.entry(slice(None)).searchsorted(entry))
            if rule.wrong_witness(self.witness[row, entry], look.numerical[at], look.tolerance[at]):
                raise rule.WrongWitness
            # Even the entry that looked worst is right, so the sum missed by noise alone.
            far = max(_FAR_OFF * found.allowed[row], _ENTRY_SHARE * found.size[row] * found.typical)
            self.missed, self.far_off = True, self.far_off or bool(gap[row] > far)
            return self._vouched_by(found, status, gap)
        return status

    def _vouched_by(self, found: Projection, status: Array, allowed: Array) -> Array:
        """`status`, with what a sum that is good to `allowed` shows of the entries that moved."""
        moving = found.direction.values != 0
        if found.size[0] > 0 and allowed[0] > found.size[0] * found.typical / 2:  # too blunt for a single wrong entry
            return np.where(moving, np.uint8(Status.BELOW_RESOLUTION), status)
        # An entry that only the outputs left out depend on was not in the sum.
        mostly_out = found.outputs.size and is_judged(found.outputs).mean() < lines.ENOUGH
        absent = (found.witness[0] == 0) & ((self.witness[0] != 0) | bool(mostly_out))
        vouched = leave_out(filled(self.size, Status.RIGHT), absent, _commonest_reason(found.outputs))
        return np.where(moving, vouched, status)


def _directions(problem: Problem, block: int, witness: Array) -> Iterator[Array]:
    for values in lines.weightings(problem, block, problem.streams.named("directions")):
        values *= problem.oracle.magnitudes[problem.blocks[block]]
        values[~np.isfinite(witness)] = 0
        yield values


def _merged(first: Array, second: Array) -> Array:
    """Two tries at the same entries. One that judged an entry counts, and else the first that looked at it."""
    return np.where(~is_judged(first) & (is_judged(second) | (first == Status.NOT_SAMPLED)), second, first)


def _commonest_reason(outputs: Array) -> Array:
    """The status of entries that move only outputs which were left out. A sum cannot tell which of them."""
    reasons = tally(outputs[~is_judged(outputs)]).most_common(1)
    reason = reasons[0][0] if reasons else Status.NOT_SAMPLED
    return np.asarray(Status.BEFORE_KINK if reason == Status.KINK else reason, np.uint8)
