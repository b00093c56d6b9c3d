"""What a failure looks like: its pattern, its worst entries and a picture of where it is."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gradaudit.checks import gradients, maps, patterns
from gradaudit.checks.judgement import Judgement
from gradaudit.checks.patterns import Comparison
from gradaudit.checks.subject.layout import Slot
from gradaudit.checks.wording import detached_output, entry_at, fault_text, is_missing
from gradaudit.judge import accuracy
from gradaudit.judge.evidence import Pooled, Ruling, Sample, Spot, errors
from gradaudit.judge.ladder import Estimate
from gradaudit.judge.rule import glance
from gradaudit.judge.screening import screened
from gradaudit.judge.status import Status
from gradaudit.model.causes import Cause
from gradaudit.model.result import Diagnosis, Fault

_WORST_ENTRIES = 4
_DIAGNOSED = 8  # failing inputs that get a pattern
_COLUMN_BUDGET = 2**21  # entries times tensor size that may be spent on filling in a probe's picture
_FEWEST_COLUMNS = 8  # whatever they cost, since a pattern needs several
_TILE_BUDGET, _ENOUGH_TILES = 2**26, 96  # the same for the map of a large tensor
_UNCONFIRMED = 4  # how much wider a bar is taken to be where no ladder has confirmed it
_UNEXPLAINED = 0.01  # the share of the error that may be left once a conjugate is put in
_FACTOR_DIGITS = 3  # or more, for a factor close to 1
_NEAR_INTEGER = 0.02  # relative; the furthest that a factor may be from the size that it is said to be
# The powers of a size that a factor may be, with how each is written and what it suggests.
_SIZE_FACTORS = (
    (1, "", "a sum in place of a mean"),
    (-1, ": 1/{}", "a mean in place of a sum"),
    (0.5, ": the square root of {}", "a scale of 1/sqrt(n) left out"),
    (-0.5, ": one over the square root of {}", "a scale of 1/sqrt(n) applied twice"),
)
_APPROXIMATE, _SLIGHT = 0.05, 0.2  # a solver's error stays below these shares of the norm, and of the largest entry
_BY_DESIGN = "; if it is approximate by design, as behind a solver, allow that with {}"
_AT_KINKS = {
    Cause.NAN_AT_KINK: "any finite slope would serve at a kink: guard the root or the division",
    Cause.SLOPE_AT_KINK: "at a kink, take the slope of one side or one between them, and share a gradient among ties",
}


def diagnose(judgement: Judgement) -> Diagnosis:
    """In full for the first failing input, and with the patterns of the others."""
    outcome = judgement.outcome
    diagnosis = _of_first(judgement, is_pictured=True)
    faulty = sorted((each for each in outcome.reports if each.fault), key=lambda each: each is not outcome.failed)
    for position, report in enumerate(faulty):
        alone = replace(judgement, outcome=replace(outcome, reports=(report,)))
        found = diagnosis if not position else _of_first(alone, False) if position < _DIAGNOSED else Diagnosis()
        name = judgement.subject.inputs.slots[report.block].name
        diagnosis.faults.append(Fault(name, list(found.patterns), fault_text(alone)))
    return diagnosis


def _of_first(judgement: Judgement, is_pictured: bool) -> Diagnosis:
    report = judgement.outcome.failed
    assert report is not None and report.fault is not None
    failure, slot = report.fault, judgement.subject.inputs.slots[report.block]
    if (cause := gradients.cause_of(failure)) in _AT_KINKS:
        shown = (
            picture(judgement, failure)
            if is_pictured and isinstance(failure, Spot) and not failure.evidence.sample
            else Diagnosis()
        )
        nan = [("nan", f"the gradient of {slot.name} is NaN or infinite, which ends a training run")]
        names, hints = zip(
            (cause.value, f"{cause}: {_AT_KINKS[cause]}"), *nan * (cause == Cause.NAN_AT_KINK), strict=True
        )
        return replace(shown, patterns=list(names), hints=list(hints))
    if isinstance(failure, Pooled):
        name, hint = _pooled_pattern(judgement, failure, f"the gradient of {slot.name}")
        return Diagnosis([name], [hint])
    failure = Spot(failure.ruling.whole(), failure.row, failure.entry)
    ruling, tiles = _fullest(judgement, failure, slot, is_pictured)
    found = list(_patterns(judgement, failure, _comparison(judgement, ruling, slot), slot))
    error = accuracy.relative_error(judgement.problem, report)
    is_slight = failure.error < _SLIGHT * failure.evidence.scale[failure.row, 0]  # one lost entry is no approximation
    if error and error < _APPROXIMATE and is_slight and not found:
        by_design = judgement.subject.call.offer("rtol", _BY_DESIGN)
        found.append(("approximate", f"the gradient of {slot.name} is off by {error:.1e} of its norm{by_design}"))
    shown = picture(judgement, failure, ruling, tiles) if is_pictured else Diagnosis()
    return replace(shown, patterns=[name for name, _ in found], hints=[hint for _, hint in found])


def picture(judgement: Judgement, failure: Spot, ruling: Ruling | None = None, tiles: int = maps.CELLS) -> Diagnosis:
    """The worst entries and their map, from the failure's own ruling or a fuller one."""
    ruling, slot = ruling or failure.ruling, judgement.subject.inputs.slots[failure.evidence.block]
    wrong = ruling.wrong & (ruling.evidence.status != Status.KINK)  # a NaN there has no true value to be shown beside
    size = errors(*(array[wrong] for array in ruling.compared))
    least = np.partition(size, -_WORST_ENTRIES)[-_WORST_ENTRIES] if size.size > _WORST_ENTRIES else 0
    places = np.flatnonzero(wrong)[size >= least][np.argsort(-size[size >= least], kind="stable")[:_WORST_ENTRIES]]
    spots = [Spot(ruling, *divmod(int(place), wrong.shape[1])) for place in places] or [failure]
    entries = [entry_at(judgement, spot) for spot in spots]
    return Diagnosis(entries=entries, heat_map=maps.heat_map(judgement, spots[0], slot, tiles))


def _pooled_pattern(judgement: Judgement, found: Pooled, subject: str) -> tuple[str, str]:
    if found.kind == "rounding":
        return "precision", f"without rounding, {subject} is right: look for a cast that overflows or underflows"
    naming = judgement.subject.call.offer("reference", "; with {}, single entries can be named")
    if found.part:
        return "sums", f"{subject} is wrong in {found.part}{naming}"
    if abs(found.slope) < found.allowed:
        return "zero", f"{subject} is about zero{_if_constant(judgement)}"
    if found.error - abs(found.slope - 1) < found.allowed / 2 < abs(found.slope - 1):
        return _factor(judgement, subject, found.slope, found.allowed)
    return "sums", f"single entries of {subject} are lost in rounding{naming}"


def _fullest(judgement: Judgement, failure: Spot, slot: Slot, is_pictured: bool) -> tuple[Ruling, int]:
    """A probe stops at the first wrong entry. Where that is affordable, take the differences of many more.

    The number says how many tiles of the tensor then have a measured entry.
    """
    problem, ruling, evidence = judgement.problem, failure.ruling, failure.evidence
    if not problem.reverse or judgement.outcome.method == "jacobian" or ruling.coverage > 0.5:
        return ruling, maps.CELLS
    size, row = evidence.theoretical.shape[1], slice(failure.row, failure.row + 1)
    cost = problem.x.size + problem.outputs
    count = min(size, max(_FEWEST_COLUMNS, _COLUMN_BUDGET // cost))
    tiles = min(max(count, min(_TILE_BUDGET // cost, _ENOUGH_TILES) * is_pictured), maps.CELLS)
    lattice = maps.lattice(slot, failure.column, tiles)
    others = problem.streams.named("diagnosis").choice(size, count, replace=False)
    sample = np.concatenate([lattice, others[~np.isin(others, lattice)][: max(count - lattice.size, 0)]])
    sample, vectors, product = np.unique(sample), evidence.vectors[row], evidence.theoretical[failure.row]
    value, bar = np.hstack([problem.oracle.quick(*problem.line(evidence.block, vectors[0], int(i))) for i in sample])
    compared = vectors, product[None, sample], Estimate(value[None], _UNCONFIRMED * bar[None])
    measured = screened(problem, evidence.block, *compared, sample=Sample(sample, product))
    # The confirmed entry keeps what its ladder found.
    return glance(problem, measured).whole().with_failure(0, failure), tiles


def _as_compared(ruling: Ruling) -> Comparison:
    return Comparison(ruling.evidence.theoretical, ruling.numerical, ruling.tolerance, ruling.known)


def _comparison(judgement: Judgement, ruling: Ruling, slot: Slot) -> Comparison:
    """Everything compared for the failing input, laid out like that input where the evidence allows."""
    evidence, reverse = ruling.evidence, judgement.problem.reverse
    rulings = judgement.outcome.rulings(evidence.block) if reverse and evidence.is_jacobian else [ruling]
    fields = [
        np.vstack(parts) if len(parts) > 1 else parts[0] for parts in zip(*map(_as_compared, rulings), strict=True)
    ]
    if not reverse:
        if not (evidence.is_jacobian and len(evidence.vectors) == slot.size):
            return Comparison(*(field.reshape(-1) for field in fields))
        fields = [field.T for field in fields]
    got, want, allowed, known = fields
    if slot.is_complex:
        got, want = (np.ascontiguousarray(a, float).view(np.complex128) for a in (got, want))
        allowed, known = np.hypot(allowed[:, ::2], allowed[:, 1::2]), known[:, ::2] & known[:, 1::2]
    return Comparison(*(a.reshape(len(a), *slot.shape) for a in (got, want, allowed, known)))


def _patterns(judgement: Judgement, failure: Spot, compared: Comparison, slot: Slot) -> Iterator[tuple[str, str]]:
    subject = f"the {'gradient of' if judgement.problem.reverse else 'derivative in'} {slot.name}"
    got = compared.got[compared.known]
    if name := detached_output(judgement):
        if_meant = judgement.subject.call.offer("outputs", "; if none should, name the other outputs with {}")
        yield "detached", f"no gradient flows through {name}{if_meant}"
    elif is_missing(judgement, failure):
        yield "missing", f"{subject} is None, and the true one is not zero{_if_constant(judgement)}"
    elif not np.isfinite(failure.evidence.theoretical[failure.at]):
        yield "nan", f"{subject} is NaN or infinite where the true one is finite"
    elif not (got.any() or failure.evidence.theoretical[failure.at]):
        yield "zero", f"{subject} is all zeros{_if_constant(judgement)}"
    elif patterns.nonlinear(judgement.problem, failure.evidence.block):
        vector = "cotangent" if judgement.problem.reverse else "tangent"
        yield "nonlinear", f"{subject} is not linear in the {vector}: look for abs, clip or a product of it with itself"
    elif factor := patterns.factor(compared):
        yield _factor(judgement, subject, *factor)
    elif _lacks_conjugate(judgement, failure, compared, slot):
        yield "conjugate", f"{subject} lacks a complex conjugate, or has one too many"
    elif patterns.transposed(compared):
        yield "transpose", f"{subject} has its last two axes transposed"
    elif _jacobian_transposed(failure.ruling):
        yield "transpose", f"{subject} uses the transpose of the right Jacobian"
    elif compared.got.ndim > 1 and (tail := patterns.tail(compared)):
        axis, start = tail
        where = f"along axis {axis}" if axis is not None else "of the flattened tensor"
        yield "tail", f"{subject} is wrong only in its tail, from index {start} {where}"


def _if_constant(judgement: Judgement) -> str:
    """Not where leaving the input out would leave nothing that passes."""
    if all(report.fault for report in judgement.outcome.reports):
        return ""
    return judgement.subject.call.offer("wrt", "; if it is meant to be a constant, leave it out with {}")


def _factor(judgement: Judgement, subject: str, ratio: float, spread: float) -> tuple[str, str]:
    if abs(ratio + 1) <= spread:
        return "sign", f"{subject} has its sign flipped"
    digits = max(_FACTOR_DIGITS, 2 - math.floor(math.log10(abs(ratio - 1) or 1)))
    text = f"{subject} is {ratio:.{digits}g} times the true one"
    sizes = [(f"axis {axis} of {t.name}", n) for t in judgement.subject.call.tensors for axis, n in enumerate(t.shape)]
    sizes += [(t.name, t.values.size) for t in judgement.subject.call.tensors if t.values.ndim > 1]
    for power, form, guess in _SIZE_FACTORS if ratio > 0 else ():
        value = ratio ** (1 / power)
        # Close enough that the neighbouring integers are ruled out.
        close = abs(value - round(value)) <= value * min(spread / ratio / abs(power), _NEAR_INTEGER)
        if close and (names := [name for name, n in sizes if n == round(value) > 1]):
            n, name = round(value), " or ".join(names[:2])
            return "factor", f"{text}{form.format(n)}, and {n} is the size of {name}; {guess}?"
    return "factor", text


def _lacks_conjugate(judgement: Judgement, failure: Spot, compared: Comparison, slot: Slot) -> bool:
    if patterns.conjugated(compared):
        return True
    evidence, want = failure.evidence, failure.ruling.numerical
    every_complex = all(s.is_complex for s in [slot, *judgement.subject.outputs.slots])
    if not (evidence.is_jacobian and every_complex and len(evidence.vectors) % 2 == 0):
        return False
    # Conjugating f' flips the signs that couple real parts with imaginary ones.
    rows, columns = np.indices(want.shape) % 2
    # Entries that are plainly wrong were never given the allowances for their rounding.
    whole = _as_compared(failure.ruling)
    whole = whole._replace(tolerance=np.maximum(whole.tolerance, _UNEXPLAINED * failure.ruling.error.max()))
    return whole.explained_by(np.where(rows == columns, want, -want))


def _jacobian_transposed(ruling: Ruling) -> bool:
    got, want, allowed, known = _as_compared(ruling)
    square = ruling.evidence.is_jacobian and want.shape[0] == want.shape[1] and known.all()
    return bool(square and (abs(got - want.T) <= allowed).all())
