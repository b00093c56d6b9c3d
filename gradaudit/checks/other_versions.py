"""The function against other implementations of it: its reference's value, and its baseline's accuracy."""

from functools import cache

import numpy as np

from gradaudit.checks.judgement import Judgement
from gradaudit.checks.modes import Mode
from gradaudit.checks.subject.program import Program, or_nan
from gradaudit.checks.subject.reference import BrokenDefinition, Reference
from gradaudit.judge import accuracy
from gradaudit.judge.agreement import Truth, disagreement, errors
from gradaudit.model import dtypes
from gradaudit.model.result import Entry
from gradaudit.support.errors import describe, survivable

_SAME = 2  # in eps of the dtype under test: functions this close are one to it, as with a rounded constant


def mismatch(judgement: Judgement, precise: Program, reference: Reference) -> str | None:
    """How the function, in its most precise form, is not its reference."""
    subject, problem = judgement.subject, judgement.problem
    kind = "baseline" if subject.call.reference is None else "reference"
    if (shapes := subject.outputs.shapes) != reference.shapes:
        return f"the output has shapes {shapes}, and the {kind} {reference.shapes}"
    if subject.call.is_random:
        return None
    # Float32 attributes and constants are in many a float64 kernel.
    eps = max(precise.limits.eps, reference.eps, dtypes.limits(problem.inside or "float32").eps)
    truth = or_nan(reference.value, subject.y.size)
    got, want = np.where(np.isfinite(subject.y), precise.y, np.nan), truth(subject.x)
    gap = disagreement(got, Truth(truth, subject.x, want, eps), False)
    if gap <= _SAME * problem.eps + problem.rtol:
        return None
    place, ours, theirs = _furthest(subject, got, want)
    return f"the function is not its {kind}: {place} is {ours}, and the {kind} gives {theirs}"


def mismatch_under_autodiff(judgement: Judgement) -> str | None:
    """A custom derivative rule computes the value too, and training then uses that one."""
    subject, problem = judgement.subject, judgement.problem
    if (got := subject.value_under_autodiff(problem.reverse)) is None:
        return None
    truth, is_finite = Truth(problem.subject.value, subject.x, subject.y, problem.eps), np.isfinite(subject.y)
    if (
        np.isfinite(got[is_finite]).all()
        and disagreement(np.where(is_finite, got, np.nan), truth, False) <= problem.rtol
    ):
        return None
    place, plain, differentiated = _furthest(subject, subject.y, got)
    values = f"{place} is {plain}, and {differentiated} under autodiff"
    return f"a custom derivative rule returns another value than its function: {values}"


def _furthest(subject: Program, got: np.ndarray, want: np.ndarray) -> tuple[str, str, str]:
    """The output at which two values differ most, the function's own value there, and the other."""
    worst = int(np.where(np.isfinite(got), errors(got, want), 0).argmax())
    slot, index, part = subject.outputs.locate(worst)
    entry = Entry(slot.name, index, float(subject.y[worst]), float(want[worst]), part=part)
    return entry.location, *entry.formatted_values()


def shares_weights(subject: Program, other: Program) -> bool:
    """Another implementation may have copies of the weights, and so no gradient for ours."""
    call = subject.call
    weights = {block for block, t in enumerate(call.inputs) if call.tensors.index(t) >= call.argument_count}
    if weights:
        or_nan(other.product, 0)(True, other.x, np.ones(other.outputs.size))
    return not weights & other.missing


def against_baseline(judgement: Judgement, mode: Mode) -> dict[int, accuracy.BaselineErrors]:
    """For each input that both have a gradient for."""
    subject, problem = judgement.subject, judgement.problem
    options = subject.call.options
    try:
        baseline = mode.applied_to(Program.of(subject.call, subject.execution, target=options.baseline))
        baseline.product(mode.reverse, baseline.x, problem.dense_vectors(0, np.random.default_rng(0))[0])
    except survivable() as error:
        raise BrokenDefinition(f"the baseline raised {describe(error)}") from error

    def product(x: np.ndarray, vector: np.ndarray) -> np.ndarray:
        return baseline.product(mode.reverse, baseline.x, vector)

    @cache
    def widened() -> Program:
        return mode.applied_to(Program.of(subject.call, "eager", "float64", target=options.baseline))

    size = subject.x.size if mode.reverse else subject.y.size
    precise = or_nan(lambda x, vector: widened().product(mode.reverse, widened().x, vector), size)
    shared = [a for a in judgement.outcome.reports if not (mode.reverse and a.block in baseline.missing)]
    others = [problem.subject.with_product(each, problem.eps) for each in (product, precise)]
    found = {a.block: accuracy.beside(problem, a, others[0], others[1], options.within) for a in shared}
    return {block: errors for block, errors in found.items() if errors}
