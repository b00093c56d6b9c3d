"""Reverse mode at any size, in a fixed number of calls.

It is a chain: differences verify the witness along a random direction, and the witness verifies the subject entry by
entry. With no witness, the subject stands in both places.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from gradaudit.judge import lines, rule, tolerance
from gradaudit.judge.awkward import awkward
from gradaudit.judge.differences import FLOAT32_EPS, Direction
from gradaudit.judge.evidence import Evidence, InputReport, Ruling, Sample, Spot
from gradaudit.judge.ladder import MARGIN, Array, Estimate
from gradaudit.judge.methods import together
from gradaudit.judge.methods.projection import LITTLE, Products, Projection
from gradaudit.judge.principles.terms import is_ignored
from gradaudit.judge.problem import Problem
from gradaudit.judge.screening import screened
from gradaudit.judge.status import Status, filled, is_among, is_compared, merged, tally
from gradaudit.support.arrays import masked, peak, piecewise, total

_ROUNDS = 6  # of projections, each over the entries that the last one could not speak for
_FEW, _SAMPLED = 0.25, 24  # where projections vouch for less than this share, this many entries get a ladder each
_FAR_OFF, _ENTRY_SHARE = 10, 1 / 10  # a miss of this many allowances, and this much of a large entry, is not noise
_CLEARLY = 16  # times a sum's resolution: a smaller entry is better off in a sum without the large ones
_AS_ZERO = 2**-8  # of the gradient's absolute sum: zeros that could not hide more than this are right


def starts_with_sums(problem: Problem) -> bool:
    """Whether each input's first measurement is its own projection, while no ruling takes up memory."""
    return problem.reverse and problem.is_large and not (problem.uses_jacobians or together.pays(problem))


def gather(problem: Problem) -> Iterator[InputReport]:
    cotangents = problem.tested_vectors(0)
    kind = problem.rough if problem.is_half and not together.pays(problem) else float
    # The witness goes first, since its pass takes the most memory.
    precise = problem.products(cotangents, witness, kind) if (witness := problem.find_witness(cotangents[0])) else None
    subject = problem.products(cotangents)
    products = Products(cotangents, subject, subject if precise is None else precise)
    vouched = together.vouched(problem, products)
    for block in problem.filled_blocks:
        own = products.of(problem.blocks[block])
        if is_ignored(problem, block, own.witness):
            zero = Estimate(np.broadcast_to(0.0, own.subject.shape), np.zeros(1))
            ruling = rule.rule(problem, screened(problem, block, cotangents, own.subject, zero))
            yield InputReport(block, (ruling,), tally(ruling.status[0]), only_zeros=not ruling.known.any())
        else:
            yield _Probe(problem, block, own).report(vouched.get(block))


class _Probe:
    """One input."""

    def __init__(self, problem: Problem, block: int, products: Products) -> None:
        self.problem, self.block, self.where, self.products = problem, block, problem.blocks[block], products
        self.cotangents, self.subject, self.witness = products
        self.size = self.subject.shape[1]
        self.chained = problem.find_witness() is not None  # else the subject is its own witness
        self.rulings: list[Ruling] = []
        self.resolution = np.inf  # of the latest one: the error in one entry that would have made it miss
        self.missed = self.far_off = False  # a projection did, and the entry that looked worst was not to blame
        self.row = 0  # of the latest look

    @property
    def finite(self) -> Array:
        return np.isfinite(self.witness[0]) & np.isfinite(self.problem.x[self.where])

    @cached_property
    def waiting(self) -> Array:
        """The entries that the next projection moves."""
        return self.finite

    @cached_property
    def covered(self) -> Array:
        """What projections show of the witness's entries."""
        return filled(self.subject[0], Status.NOT_SAMPLED)

    @cached_property
    def sampled(self) -> Array:
        """And what ladders show of the subject's."""
        return filled(self.subject[0], Status.NOT_SAMPLED)

    @property
    def has_failed(self) -> bool:
        return bool(self.rulings and self.rulings[-1].failure)

    def report(self, vouched: together.Vouched | None) -> InputReport:
        problem = self.problem
        early = self._projection(self.finite) if starts_with_sums(problem) and self.finite.any() else None
        if self.chained:
            self._rule(self._against_witness())
            if self.has_failed:
                return InputReport(self.block, tuple(self.rulings), tally(self.rulings[0].status.max(0)))
        else:
            self._look_at_non_finite()
        if vouched:
            self._vouch(self.waiting, MARGIN * float(vouched.truth.bar[0]))
            if not self.chained:
                self.rulings.append(rule.glance(problem, self._sample(np.array([vouched.entry]), vouched.truth, 0)))
        elif not self.has_failed:
            self._verify_witness(early)
        covered = self.covered
        if self.chained:
            own = self.rulings[0].status.min(0)
            self.rulings[0] = self.rulings[0].leaving_out(covered)
            covered = np.where(is_compared(own) & ~is_compared(covered), covered, own)
        return self._summed_up(merged(self.sampled, covered))

    def _summed_up(self, status: Array) -> InputReport:
        if self.has_failed:
            last = self.rulings[-1]
            status[last.evidence.entry(np.flatnonzero(last.wrong[0]))] = Status.WRONG
        counts, has_slope = tally(status), lines.has_slope(self.problem, self.block, self.rulings)
        unexplained = bool(self.far_off and is_compared(self.covered).mean() < _FEW)
        found = InputReport(self.block, tuple(self.rulings), counts, has_slope, unexplained=unexplained)
        # Under random signs, errors of one sign in many entries show only by the root of their number.
        below = counts[Status.BELOW_RESOLUTION]
        hidden = below and self._share(self.resolution * below**0.5)
        unseen = (Status.NOT_SAMPLED, Status.NOISY, Status.BEFORE_KINK)
        hidden += sum(counts[each] for each in unseen) / self.size
        faint = is_among(status, (Status.BELOW_RESOLUTION, *unseen)) if hidden else None
        kinks = status == Status.KINK if counts[Status.KINK] else None
        return replace(found, only_zeros=not found.judged, hidden=hidden, faint=faint, kinks=kinks)

    def _share(self, error: float) -> float:
        """Of the gradient's absolute sum. A gradient of zeros has only the function's own size to go by."""
        whole = total(lambda piece: masked(np.isfinite(piece), abs(piece)).sum(), self.witness[0])
        return min(error / (whole or max(self.problem.size, 1) / max(self.problem.oracle.unit(self.where), 1)), 1)

    def _verify_witness(self, found: Projection | None) -> None:
        """By sums, of which the first may be `found` already. They may hide the last entry, which goes wrong most."""
        last = self.size - 1
        found = found or (self._projection(self.waiting) if self.waiting.any() else None)
        if is_seen := not (found and (found.is_clean if self.chained else found.speaks_for(last))):
            self._look_at([last])
        elif not self.chained:
            self._look_at([])  # so that the result has an entry to show
        for _ in range(_ROUNDS):
            if self.has_failed or not self.waiting.any():
                break
            found = found or self._projection(self.waiting)
            is_seen = is_seen or found.speaks_for(last)
            self._project(found)
            found = None
        if not (is_seen or self.has_failed):
            self._look_at([last], among=self.finite)
        if not self.has_failed and (is_compared(self.covered).mean() < _FEW or self.missed):
            rng = self.problem.streams.named("entries")
            self._look_at(list(rng.choice(self.size, min(self.size, _SAMPLED), replace=False)))
        if self.has_failed and self.problem.is_large:
            self._cover_the_rest()

    def _rule(self, evidence: Evidence) -> Ruling:
        self.rulings.append(rule.rule(self.problem, evidence))
        return self.rulings[-1]

    def _against_witness(self) -> Evidence:
        truth = Estimate(self.witness, np.zeros(1, self.witness.dtype))
        return screened(self.problem, self.block, self.cotangents, self.subject, truth, source="witness")

    def _sample(self, entries: Array, truth: Estimate, row: int, cotangent: Array | None = None) -> Evidence:
        problem, rows = self.problem, Estimate(truth.value[None], truth.bar[None])
        subject = self.subject[row] if cotangent is None else problem.subject.product(problem.x, cotangent)[self.where]
        vector = self.cotangents[row] if cotangent is None else cotangent
        compared = vector[None], subject[None, entries].astype(float), rows
        return screened(problem, self.block, *compared, sample=Sample(entries, subject))

    def _look_at_non_finite(self) -> None:
        for row, product in enumerate(self.subject):
            if not self.has_failed and (broken := np.flatnonzero(~np.isfinite(product))).size:
                unknown = Estimate(np.full(broken.size, np.nan), np.full(broken.size, np.inf))
                self.sampled[broken] = self._rule(self._sample(broken, unknown, row)).status[0]

    def _look_at(
        self, entries: list[int], row: int = 0, found: Projection | None = None, among: Array | None = None
    ) -> None:
        """Compare some entries of the subject's gradient with their own differences, or those of a projection's."""
        self.row, witness = row, (found or self).witness[row]
        cotangent = None if found is None or found.cotangents is self.cotangents else found.cotangents[row]
        # The witness is not verified yet, so its size counts only as far as its largest entry is borne out.
        among = self.waiting if among is None else among
        size, (steepest,) = peak(lambda piece, moves: masked(moves, abs(piece)), witness, among)
        chosen = sorted({steepest, *map(int, entries)})
        vector = self.cotangents[row] if cotangent is None else cotangent
        estimates = [self._measure(vector, entry, witness[entry], size) for entry in chosen]
        ruling = self._rule(self._sample(np.array(chosen), Estimate(*np.hstack(estimates)), row, cotangent))
        self.sampled[chosen] = merged(self.sampled[chosen], ruling.status[0])

    def _measure(self, cotangent: Array, entry: int, claimed: float, size: float) -> Estimate:
        """One entry, in the fewest calls that leave no doubt."""
        oracle = self.problem.oracle
        direction, weights = self.problem.line(self.block, cotangent, entry)
        if self.problem.has_spare_digits and (found := oracle.confirm(direction.where.start, weights, claimed)):
            return found
        found = oracle.quick(direction, weights)
        if MARGIN * found.bar[0] <= max(oracle.accuracy, LITTLE * min(self.problem.eps, FLOAT32_EPS)) * size:
            return found
        return oracle.careful(direction, weights=weights, hint=claimed, after=found)

    def _cover_the_rest(self) -> None:
        """After a failure. If one projection clears all other entries, the witness shows them at no further cost."""
        look = self.rulings[-1]
        assert look.failure is not None
        spot = Spot(look, *look.failure)
        self.waiting[spot.entry] = False
        found = self._projection(self.waiting) if self.waiting.any() else None
        if not found or found.missed.any() or not is_compared(found.outputs).all():
            return
        self._vouch(self.waiting, found.resolution)
        if is_compared(self.covered).mean() >= lines.ENOUGH:
            first = self.rulings[0]
            rest = first if first.evidence.source == "witness" else rule.glance(self.problem, self._against_witness())
            self.rulings[-1] = rest.leaving_out(self.covered).with_failure(self.row, spot)

    def _projection(self, moving: Array) -> Projection:
        steps = lines.weights(self.problem, moving, self.problem.streams.named("directions"))
        steps *= self.problem.oracle.magnitudes[self.where]
        del moving
        return Projection.along(self.problem, self.block, Direction(self.where, steps), self.products)

    def _project(self, found: Projection) -> None:
        """Take from one projection what it shows, and leave waiting the entries that another may do better for."""
        has_missed = found.missed.any() and is_compared(found.outputs).any()
        has_kinks = (found.outputs == Status.KINK).any()
        summed = self._summed(found, has_kinks)
        if (has_missed or has_kinks) and (held := self.waiting & ~lines.steady(self.problem, self.block)).any():
            self._vouch(summed & ~held & (not has_missed), found.resolution)
            self.covered[held] = Status.BEFORE_KINK
            self.covered[held & awkward(self.problem).found[self.where]] = Status.KINK
            self.waiting &= ~held & (self.covered != Status.RIGHT)
            return
        if has_missed and not self._is_noise(found):
            return
        absent = Status.BEFORE_KINK if has_kinks else Status.NOISY if self.problem.alive.any() else Status.NOT_FINITE
        self.covered[self.waiting & ~summed] = absent
        self._vouch(summed, abs(found.gap).max() / found.claim.typical if has_missed else found.resolution)
        # A few huge entries blunt the sum for all the others.
        small = summed & self._within(_CLEARLY * self.resolution)
        is_blunt = np.count_nonzero(small & (self.witness[0] != 0)) > np.count_nonzero(summed & ~small) > 0
        self.waiting = small & (is_blunt and not self.missed and not self.problem.oracle.is_narrow)

    def _summed(self, found: Projection, has_kinks: bool) -> Array:
        """The entries that were in a sum, though it left out some outputs."""
        if found.witness is self.witness:
            return self.waiting & is_compared(found.outputs).any()
        if has_kinks:  # a zero may belong to an output at a kink
            return self.waiting & np.isclose(found.witness[0], self.witness[0], FLOAT32_EPS, 0) & (self.witness[0] != 0)
        return self.waiting & ((found.witness[0] != 0) | (self.witness[0] == 0))

    def _is_noise(self, found: Projection) -> bool:
        """Looks at the entry that has most to do with a miss. It fails, or leaves the sum, or is right."""
        row = int(np.nan_to_num(abs(found.gap) / found.allowed, nan=np.inf).argmax())
        entry, gap = found.culprit(row), abs(found.gap[row])
        self._look_at([entry], row, found)
        look = self.rulings[-1]
        at = 0, int(look.evidence.entry(slice(None)).searchsorted(entry))
        if self.has_failed:
            return False
        if not is_compared(look.status[at]):
            self.waiting[entry], self.covered[entry] = False, look.status[at]
            return False
        if rule.is_wrong_witness(found.witness[row, entry], look.numerical[at], look.tolerance[at]):
            raise rule.WrongWitness
        far = max(_FAR_OFF * found.allowed[row], _ENTRY_SHARE * found.claim.size[row] * found.claim.typical)
        self.missed, self.far_off = True, self.far_off or bool(gap > far)
        return True

    def _vouch(self, summed: Array, resolution: float) -> None:
        """For the entries of a sum that a zero in their place would have spoilt."""
        self.resolution = resolution
        zeros, is_clear = summed & self._within(tolerance.underflow(self.problem)), ~self._within(resolution)
        if zeros.any() and self._share(resolution * np.count_nonzero(zeros) ** 0.5) <= _AS_ZERO:
            is_clear |= zeros
        self.covered[summed & ~is_clear & (self.covered != Status.RIGHT)] = Status.BELOW_RESOLUTION
        self.covered[summed & is_clear] = Status.RIGHT

    def _within(self, size: float) -> Array:
        """The witness's entries that are not known to be larger."""
        return piecewise(lambda piece: ~(abs(piece) > size), self.witness[0], widen=False)
