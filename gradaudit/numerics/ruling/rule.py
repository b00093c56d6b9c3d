"""From evidence to a ruling: the first tolerance, the allowances and the excuses; then each entry by its own size.

Against differences, no entry fails until its own ladder has confirmed it and no excuse applies.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gradaudit.model.arrays import spans
from gradaudit.numerics import switches
from gradaudit.numerics.differences import Direction
from gradaudit.numerics.evidence import Evidence, Ruling
from gradaudit.numerics.ladder import MARGIN, Array
from gradaudit.numerics.problem import Problem
from gradaudit.numerics.ruling import allowances, exclusions, excuses, own_size, tolerance
from gradaudit.numerics.ruling.draft import Draft, name_of
from gradaudit.numerics.status import Status, is_judged

_EXAMINED = 16  # entries in one piece of evidence; each costs hundreds of calls
_NON_FINITE_EXAMINED = 4  # fewer, since NaNs mostly have one cause
_CONVENTIONS_EXAMINED = 32  # more, since each costs only one ladder
_OWN_SIZE_ROWS = 3  # all the dense vectors, or the worst rows of a Jacobian


class WrongWitness(Exception):
    """The witness, not the subject, disagrees with the differences."""


def rule(problem: Problem, evidence: Evidence, earlier: Sequence[Ruling] = ()) -> Ruling:
    """Stops at the first confirmed failure. `earlier` has the rulings so far on the same input."""
    problem = switches.held_switches(problem, evidence.block)
    draft = Draft(evidence, tolerance.first(problem, evidence))
    failure = None
    if draft.worst_miss():
        on_stairs = any((ruling.status == Status.STAIRCASE).any() for ruling in earlier)
        if evidence.source in ("rule", "reference"):
            failure = _against_declared(problem, draft)
        else:
            failure = _non_finite(problem, draft) or _worst_first(problem, draft, on_stairs)
    return draft.close(failure or _by_own_size(problem, draft))


def glance(problem: Problem, evidence: Evidence) -> Ruling:
    """By the first tolerance alone, for evidence that only serves a diagnosis."""
    return Draft(evidence, tolerance.first(problem, evidence)).close()


def wrong_witness(witness: float, truth: float, allowed: float) -> bool:
    """Whether an entry that the subject has right shows the witness to be wrong."""
    return abs(witness - truth) > 2 * allowed


def line_of(problem: Problem, evidence: Evidence, row: int, column: int) -> tuple[Direction, Array]:
    return problem.line(evidence.block, evidence.vectors[row], int(evidence.entry(column)))


def sensitivity(evidence: Evidence, row: int, widened: Array, first: Array) -> Array:
    """An entry that needed an allowance of half the largest entry, as one beside a kink does, tells nothing."""
    far = (evidence.scale[row, 0] or tolerance.largest(evidence.vectors[row]) / 2) / 2
    return widened > np.maximum(far, 2 * first)


def other_convention(problem: Problem, evidence: Evidence, row: int, column: int) -> bool:
    """Two right implementations may differ at a kink. A rule may not: fixing the value there is what it is for."""
    if evidence.source == "rule":
        return False
    direction, weights = line_of(problem, evidence, row, column)
    return not np.isfinite(problem.oracle.careful(direction, weights=weights).bar).all()


def _non_finite(problem: Problem, draft: Draft) -> tuple[int, int] | None:
    """No allowance covers a NaN or an infinity. A few are examined, and the rest share the fate of the last."""
    broken = ~np.isfinite(draft.evidence.theoretical)
    places = problem.streams.named("non-finite").permutation(np.argwhere(broken & is_judged(draft.status)))
    sample = [(int(row), int(column)) for row, column in places[:_NON_FINITE_EXAMINED]]
    failure = next((at for at in sample if _is_confirmed(problem, draft, at)), None)
    if sample and not failure:
        draft.leave_out(broken & is_judged(draft.status), draft.status[sample[-1]], "like-the-sample")
    return failure


def _worst_first(problem: Problem, draft: Draft, on_stairs: bool) -> tuple[int, int] | None:
    widened: set[int] = set()
    examined = 0
    while at := draft.worst_miss():
        if (row := at[0]) not in widened:
            widened.add(row)
            _widen(problem, draft, row)
        elif _is_confirmed(problem, draft, at):
            return at
        elif (examined := examined + 1) == _EXAMINED or on_stairs or draft.status[at] == Status.STAIRCASE:
            draft.leave_out(draft.misses(), Status.UNEXAMINED, "like-the-sample")
    return None


def _against_declared(problem: Problem, draft: Draft) -> tuple[int, int] | None:
    examined = 0
    worst = np.max([draft.error(np.s_[:, span]).max(1) for span in spans(draft.status.shape[1])], 0)
    for row in np.argsort(-worst).tolist():
        _widen(problem, draft, row)
        while at := draft.worst_miss(row):
            if not other_convention(problem, draft.evidence, *at):
                return at
            draft.leave_out((slice(None), at[1]), Status.KINK, name_of(other_convention))
            if (examined := examined + 1) >= _CONVENTIONS_EXAMINED:
                draft.leave_out((row, draft.misses(row)), Status.KINK, "like-the-sample")
    return None


def _widen(problem: Problem, draft: Draft, row: int) -> None:
    """Give the entries of a row that miss the first tolerance what rounding can really explain."""
    columns = np.flatnonzero(draft.misses(row))
    at = _, columns = row, columns[np.isfinite(draft.error((row, columns)))]
    if problem.bound is not None or not columns.size:
        return
    error, first = draft.error(at), draft.tolerance[at]
    miss = allowances.Miss(problem, draft.evidence, row, columns, error, lambda: draft.misses(at))
    offers = (
        (name_of(allowance), amount)
        for allowance in allowances.ALLOWANCES
        for amount in allowance(miss, problem.streams.named(name_of(allowance)))
    )
    for name, amount in offers:
        draft.allow(row, columns, amount, name)
        if not draft.misses(at).any():
            break
    else:
        _near_a_zero(problem, draft, row, columns[error <= miss.output_cap])
    useless = ~draft.misses(at) & sensitivity(draft.evidence, row, draft.tolerance[at], first)
    draft.leave_out((row, columns[useless]), Status.SENSITIVE, name_of(sensitivity))


def _near_a_zero(problem: Problem, draft: Draft, row: int, small: Array) -> None:
    """The whole gradient may lie near a zero, and then even its largest entry is no measure of its terms."""
    while (open_ := small[draft.misses((row, small))]).size:
        for trial in own_size.trials(problem, draft.evidence, row, open_, draft.error((row, open_))):
            if not _try_elsewhere(draft, trial, [own_size.own_zero], np.inf):
                return


def _by_own_size(problem: Problem, draft: Draft) -> tuple[int, int] | None:
    """An error that is small beside the largest entry and large beside its own is a fault if it lasts."""
    if problem.bound is not None:
        return None
    own = tolerance.own(problem, draft.evidence)
    worst, is_over = np.zeros(len(draft.status)), np.zeros(draft.status.shape, bool)
    for span in spans(draft.status.shape[1]):
        at, allowed = np.s_[:, span], own(span)
        excess = np.where(unchallenged := draft.unchallenged(at), draft.error(at) / allowed, 0)
        draft.tighten(at, np.where(unchallenged & (excess <= 1), allowed, np.inf))
        worst, is_over[at] = np.maximum(worst, excess.max(1)), excess > 1
    for row in np.argsort(-worst)[: min(_OWN_SIZE_ROWS, np.count_nonzero(worst > 1))].tolist():
        columns = np.flatnonzero(is_over[row])
        excess = draft.error((row, columns)) / own(columns)[row]
        for trial in own_size.trials(problem, draft.evidence, row, columns, excess):
            first = draft.tolerance[row, trial.columns]
            draft.tighten((row, trial.columns), own(trial.columns)[row])
            if not _try_elsewhere(draft, trial, own_size.ALLOWANCES, first) and (failure := _lasting(draft, trial)):
                return failure
    return None


def _try_elsewhere(
    draft: Draft, trial: own_size.Trial, tried: Sequence[own_size.Allowance], most: Array | float
) -> bool:
    """Whether the allowances, up to `most`, clear all the trial's entries."""
    row, limit = trial.row, np.broadcast_to(most, trial.columns.shape)
    for allowance in tried:
        for amount in allowance(trial, trial.problem.streams.named(name_of(allowance))):
            amount = np.where(draft.misses((row, trial.columns)), np.minimum(amount, limit), 0)
            draft.allow(row, trial.columns, amount, name_of(allowance))
            if not draft.misses((row, trial.columns)).any():
                return True
        left = draft.misses((row, trial.columns))
        trial, limit = replace(trial, columns=trial.columns[left]), limit[left]
    return False


def _lasting(draft: Draft, trial: own_size.Trial) -> tuple[int, int] | None:
    problem, evidence, row = trial.problem, draft.evidence, trial.row
    while at := draft.worst_miss(row):
        column = at[1]
        if trial.by_witness:
            # No kink lasts over so many points, and differences may be too coarse to say more than who is wrong.
            if evidence.source == "witness":
                direction, weights = line_of(problem, evidence, row, column)
                slope, bar = (part[0] for part in problem.oracle.careful(direction, weights=weights))
                if wrong_witness(
                    evidence.numerical[at], slope, max(abs(evidence.theoretical[at] - slope), MARGIN * bar)
                ):
                    raise WrongWitness
            return at
        if _is_confirmed(problem, draft, at):
            return at
    return None


def _is_confirmed(problem: Problem, draft: Draft, at: tuple[int, int]) -> bool:
    """Measure one entry again, with the whole ladder. If it is not confirmed as wrong, it no longer misses."""
    evidence, (row, column) = draft.evidence, at
    direction, weights = line_of(problem, evidence, row, column)
    theoretical, scale = np.float64(evidence.theoretical[at]), evidence.scale[row]
    truth = problem.oracle.careful(direction, weights=weights, hint=theoretical)
    slope, bar = truth.value[0], truth.bar[0]
    status = exclusions.screen(problem, evidence.block, truth, np.maximum(scale, tolerance.scale_of(problem, truth)))
    if not is_judged(status)[0]:
        draft.leave_out(at, status[0], "second-look")
        return False

    allowed = draft.tolerance[at] if problem.bound is not None else max(draft.tolerance[at], MARGIN * bar)
    agrees = abs(theoretical - slope) <= allowed
    if agrees and evidence.source == "witness" and wrong_witness(evidence.numerical[at], slope, allowed):
        raise WrongWitness
    if not agrees:
        suspect = excuses.Suspect(problem, direction, weights, theoretical, slope, bar, scale[0])
        for excuse, reason in excuses.EXCUSES.items():
            if excuse(suspect, problem.streams.named(name_of(excuse))):
                draft.leave_out(at, reason, name_of(excuse))
                return False
    draft.remeasure(at, slope, allowed)
    return not agrees
