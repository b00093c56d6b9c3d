"""The one loop that compares, and its contract.

1. An entry is right only if a zero, a doubled or a NaN value there would have failed. Otherwise it was not judged.
2. An excuse rests on a measurement of that entry. What happens at another entry excuses nothing.
3. A measurement that fails explains nothing.
4. What a budget skips was not judged, and no miss is left unexamined in a pass.
5. What was not judged singly is judged together. If that fails too, and it could hide a fault that matters, the
   verdict is inconclusive. `pooled` and `decide` see to this.
6. Rounding shrinks as precision rises. An error that the same code shows in a wider dtype is a fault.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from gradaudit.judge import tolerance
from gradaudit.judge.awkward import awkward
from gradaudit.judge.differences import FLOAT32_EPS
from gradaudit.judge.draft import Draft
from gradaudit.judge.evidence import Evidence, Ruling
from gradaudit.judge.ladder import MARGIN, Array, Estimate
from gradaudit.judge.miss import Miss, Principle, Unjudged
from gradaudit.judge.principles import name_of, principles_for
from gradaudit.judge.principles.finite import is_from_a_kink
from gradaudit.judge.problem import Problem, once
from gradaudit.judge.screening import screen
from gradaudit.judge.sparse import disjoint_groups
from gradaudit.judge.status import Status, is_among, is_compared
from gradaudit.support.arrays import stacked

_BUDGET, _EXAMINATION = 96, 4  # for one piece of evidence, in second looks; and what the principles cost beside one
_SHARED = 1 / 4  # of an error: a witness that is this far from the differences has it too
_FEW = 64  # misses; among more, some owe their error to the forward pass, and only other points show that
_MEASURED = ("differences", "witness")  # sources that have no say on whether a NaN is right


class WrongWitness(Exception):
    """The witness, not the subject, disagrees with the differences."""


def rule(problem: Problem, evidence: Evidence) -> Ruling:
    """Stops at the first entry that misses when it is examined alone, and that no principle explains."""
    draft = Draft(problem, evidence, tolerance.of(problem, evidence))
    if evidence.source in _MEASURED:
        # A NaN needs no true value to miss.
        draft.reopen(~np.isfinite(evidence.theoretical) & is_among(evidence.status, (Status.KINK, Status.NOISY)))
    for miss, is_repeat in _misses(problem, draft):
        _explain(draft, miss, principles_for(miss, is_repeat))
        if miss.is_alone and miss.is_open.any():
            at_kink = not miss.is_finite and evidence.source in _MEASURED and bool(is_from_a_kink(miss)[0])
            return draft.close((int(miss.rows[0]), int(miss.columns[0])), at_kink)
    return draft.close()


def glance(problem: Problem, evidence: Evidence) -> Ruling:
    """By the largest entry's tolerance alone, for evidence that only serves a diagnosis."""
    return Draft(problem, evidence, tolerance.by_largest(problem, evidence)).close()


def is_wrong_witness(witness: float, truth: float, allowed: float) -> bool:
    """Whether an entry that the subject has right shows the witness to be wrong."""
    return abs(witness - truth) > 2 * allowed


def _explain(draft: Draft, miss: Miss, principles: Sequence[Principle]) -> None:
    """Each principle measures for as long as an entry still misses."""
    for principle in principles:
        name = name_of(principle)
        for offer in principle(miss, miss.problem.streams.named(name)):
            if isinstance(offer, Unjudged):
                where = miss.is_open & offer.where
                draft.leave_out((miss.rows[where], miss.columns[where]), offer.status, name)
            elif miss.problem.bound is None:
                draft.allow(miss.rows, miss.columns, np.where(miss.is_open & np.isfinite(offer), offer, 0), name)
            miss.is_open = draft.misses((miss.rows, miss.columns))
            if not miss.is_open.any():
                return


def _misses(problem: Problem, draft: Draft) -> Iterator[tuple[Miss, bool]]:
    """Worst first: with all the misses of its row, and then alone. And whether its witness has been tried on it."""
    evidence, budget = draft.evidence, _BUDGET
    is_tried, by_witness = np.zeros(len(draft.status), bool), np.zeros(draft.status.shape, bool, like=draft.status)
    groups = cache(lambda: _groups(evidence))
    while at := draft.worst_miss():
        if not is_tried[at[0]]:
            rows = np.flatnonzero(groups() == groups()[at[0]])
            is_tried[rows] = True
            for miss in _of_rows(problem, draft, rows):
                by_witness[miss.rows, miss.columns] = miss.has_truth
                yield miss, False
        elif budget <= 0:
            draft.leave_out(draft.misses(), Status.UNEXAMINED, "budget")
        elif alone := _second_look(problem, draft, at):
            budget -= _EXAMINATION
            yield alone, bool(by_witness[at])
            if draft.status[at] == Status.STAIRCASE:  # which settles the verdict, unless there is a fault elsewhere
                draft.leave_out(draft.misses() & (draft.numerical == 0), Status.UNEXAMINED, "budget")
        else:
            budget -= 1


def _groups(evidence: Evidence) -> Array:
    """Rows of a Jacobian that have no entry in common are measured in one product."""
    if not evidence.is_jacobian:
        return np.arange(len(evidence.vectors))
    return disjoint_groups(((abs(evidence.theoretical) > 0) | (abs(evidence.numerical) > 0)).T)


def _of_rows(problem: Problem, draft: Draft, group: Array) -> Iterator[Miss]:
    """Their misses, apart by how each is to be measured."""
    evidence = draft.evidence
    places, columns = map(np.asarray, np.nonzero(stacked([draft.misses(row) for row in group])))
    rows, vector = group[places], evidence.vectors[group[np.unique(places)]].sum(0)

    def chosen(problem: Problem, kept: Array | slice) -> Miss:
        at = rows[kept], columns[kept]
        got, want, bar = (np.asarray(each[at], float) for each in (evidence.theoretical, draft.numerical, evidence.bar))
        return Miss(problem, evidence, vector, *at, got, want, bar)

    whole = chosen(problem, slice(None))
    is_left = np.isfinite(whole.theoretical)
    if not is_left.all():
        yield chosen(problem, ~is_left)
    if problem.is_large and evidence.source == "witness" and 0 < is_left.sum() <= _FEW:
        yield replace(chosen(problem, is_left), stays=True)
        is_left &= np.asarray(draft.misses((rows, columns)))
    if is_left.any():
        is_shared, is_awkward = _is_shared(whole), whole.is_awkward
        for kind in np.unique((2 * is_shared + is_awkward)[is_left]):
            kept = is_left & (2 * is_shared + is_awkward == kind)
            yield chosen(_wider(problem) if is_shared[kept][0] else problem, kept)


def _second_look(problem: Problem, draft: Draft, at: tuple[int, int]) -> Miss | None:
    """One entry, measured again with the whole ladder of steps. None if it no longer misses."""
    evidence = draft.evidence
    got, want, bar = (np.array([each[at]], float) for each in (evidence.theoretical, draft.numerical, evidence.bar))
    miss = Miss(problem, evidence, evidence.vectors[at[0]], np.array(at[:1]), np.array(at[1:]), got, want, bar, True)
    miss.by_differences = evidence.source in ("differences", "sides")
    if evidence.source in ("rule", "values"):
        return miss
    if evidence.source != "sides":
        direction, weights = miss.line
        truth = problem.oracle.careful(direction, weights=weights, hint=got)
        if not _takes(draft, miss, truth):
            return None
    return replace(miss, problem=_wider(problem)) if miss.is_finite and _is_shared(miss)[0] else miss


def _takes(draft: Draft, miss: Miss, truth: Estimate) -> bool:
    """Puts a careful estimate in place of an entry's first one, unless it says less. False if that ends the miss."""
    problem, source, at = miss.problem, miss.evidence.source, (int(miss.rows[0]), int(miss.columns[0]))
    scale = np.maximum(miss.scale, tolerance.scale_of(problem, truth))
    status, slope, doubt = screen(problem, miss.evidence.block, truth, scale)[0], truth.value[0], MARGIN * truth.bar[0]
    is_blunt = source != "differences" and status != Status.KINK and doubt > miss.error[0] / 2
    if status != Status.OVERFLOW and not miss.is_finite:
        miss.numerical, miss.bar = np.nan_to_num(truth.value), truth.bar
        draft.remeasure(at, miss.numerical[0], np.nan_to_num(draft.tolerance[at], posinf=0))
    elif not (is_blunt or is_compared(status)):
        draft.leave_out(at, status, "second-look")
    elif not is_blunt and source != "reference":
        allowed = draft.tolerance[at] if problem.bound is not None else max(draft.tolerance[at], doubt)
        draft.remeasure(at, slope, allowed)
        if source == "witness" and not draft.misses(at) and is_wrong_witness(miss.numerical[0], slope, allowed):
            raise WrongWitness
        miss.numerical, miss.bar = truth
        miss.error, miss.by_differences = abs(miss.theoretical - slope), True
    return bool(draft.misses(at))


def _is_shared(miss: Miss) -> Array:
    """Whether the witness misses too, so that the dtype's rounding is not the cause."""
    if miss.evidence.source not in ("differences", "sides") or not miss.problem.find_witness():
        return np.zeros(miss.columns.size, bool)
    gap = abs(miss.precise(miss.problem.x, miss.vector) - miss.numerical)
    return ~(gap <= np.maximum(_SHARED * miss.error, MARGIN * miss.bar))


@once
def _wider(problem: Problem) -> Problem:
    """The problem with the witness under test, which gets only the allowances of its own precision."""
    witness, vector = problem.witness(), problem.dense_vector(0, problem.streams.named("wider"))
    # A backward pass may cast to float32, whatever the forward pass does.
    product = witness.product(np.where(awkward(problem).found, problem.x, problem.x / 2), vector)
    is_cast = np.array_equal(product, product.astype(np.float32), equal_nan=True)
    subject = witness._replace(eps=max(witness.eps, FLOAT32_EPS * is_cast))
    return replace(
        problem, subject=subject, find_witness=lambda *_: None, round_point=np.asarray, round_vector=np.asarray
    )
