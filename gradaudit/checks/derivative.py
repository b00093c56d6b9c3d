"""A derivative of any order: state it as a problem, and find an oracle whose word on it stands."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

import numpy as np

from gradaudit.checks import modes, other_versions, progress
from gradaudit.checks.judgement import Because, Judgement
from gradaudit.checks.oracles import Oracle, Oracles, distance, off_by
from gradaudit.checks.stating import BackwardRaised, Stating
from gradaudit.checks.subject import replays
from gradaudit.checks.subject.program import Program, or_nan
from gradaudit.checks.subject.reference import Reference, bind_reference, bind_rule
from gradaudit.checks.unrounded.judgements import without_casts, without_quantisers
from gradaudit.checks.unrounded.versions import QUANTISERS, Versions
from gradaudit.judge import accuracy
from gradaudit.judge import judging as judge
from gradaudit.judge.evidence import Pooled
from gradaudit.judge.problem import Problem
from gradaudit.judge.status import Status
from gradaudit.judge.streams import Streams
from gradaudit.model.arguments import Tensor
from gradaudit.model.causes import Cause
from gradaudit.support.errors import UsageError, survivable

_GROSS = 20  # an error this many times the oracle's distance from the subject is not that distance's doing
_LONGEST_SIDE = 2**12  # of a Jacobian that is asked for; a dozen such matrices take 1.5 GiB
_BY_REFERENCE = "reference gradient"
_SYMMETRIC_ONLY = Because(
    Cause.SYMMETRIC_INPUT,
    "an input is exactly symmetric, and the gradient is right for symmetric changes only; "
    "if the op expects such a matrix, draw it with symmetric=True",
)


def judge_derivative(subject: Program, mode: str, bound: float | None) -> Judgement:
    """Judge one derivative of `subject`, which is the call in the dtype and execution under test."""
    judgement = _judge(subject, mode, bound)
    if judgement.outcome.failed and not judgement.caveat and symmetric_input(subject, mode, bound):
        return replace(judgement, caveat=_SYMMETRIC_ONLY)
    return judgement


def symmetric_input(subject: Program, mode: str, bound: float | None) -> bool:
    """An op for symmetric matrices, such as Cholesky's, reads one triangle and spreads its gradient over both."""
    if not any(map(_looks_symmetric, subject.call.inputs)):
        return False
    call = subject.call.with_tensors(lambda t: replace(t, symmetric=True) if _looks_symmetric(t) else t)
    return _judge(Program.of(call, subject.execution), mode, bound).passed


def _looks_symmetric(tensor: Tensor) -> bool:
    values = tensor.values
    square = tensor.wrt and not tensor.symmetric and values.ndim >= 2 and values.shape[-1] == values.shape[-2] > 1
    # A constant matrix is symmetric by accident.
    return square and np.array_equal(values, values.conj().swapaxes(-1, -2)) and np.unique(values).size > 1


def _judge(function: Program, name: str, bound: float | None) -> Judgement:
    call = function.call
    streams = Streams(call.seed, name)
    try:
        mode, subject = modes.compose(name, function, streams.vectors)
        _ = subject.y
    except survivable() as error:
        raise BackwardRaised from error
    if call.options.method == "jacobian" and max(subject.x.size, subject.y.size) > _LONGEST_SIDE:
        raise UsageError(
            f"method 'jacobian' takes up to {_LONGEST_SIDE:,} input and output numbers, and this case has "
            f"{subject.x.size:,} and {subject.y.size:,}; use 'probe'"
        )
    reference = bind_reference(call, subject) if call.has_reference and not mode.steps else None
    oracles = Oracles(subject, lambda *how: mode.applied_to(Program.of(call, *how)), reference)
    stating = Stating(function, subject, name, mode, bound, streams)
    if call.rule is not None and not mode.steps:
        problem = stating.problem(subject, oracles, next(iter(oracles)))
        judgement = Judgement(subject, problem, judge.by_rule(problem, bind_rule(call, subject)), "rule")
    else:
        judgement = _by_best_oracle(stating, oracles, reference)
    if reference and not judgement.outcome.failed:
        progress.doing("comparing with the reference")
        judgement = replace(judgement, mismatch=other_versions.mismatch(judgement, oracles.most_precise(), reference))
    if not (mode.steps or judgement.outcome.failed or judgement.mismatch):
        judgement = replace(judgement, mismatch=other_versions.mismatch_under_autodiff(judgement))
    if call.options.baseline is not None and not judgement.mismatch:
        progress.doing("comparing with the baseline")
        judgement = replace(judgement, baseline=other_versions.against_baseline(judgement, mode))
    return judgement


def _by_best_oracle(stating: Stating, oracles: Oracles, reference: Reference | None) -> Judgement:
    @cache
    def as_it_is() -> Judgement:
        found = _by_differences(stating.subject, oracles, partial(stating.problem, stating.subject, oracles))
        found = replace(found, refused=oracles.refused)
        return _by_reference_gradient(found, reference) if reference and reference.program else found

    progress.doing("finding an oracle")
    versions = Versions(stating.function, stating.mode)
    # A reference's own gradient may follow another rule through a quantiser.
    is_declared = reference and reference.program and (as_it_is().passed or as_it_is().oracle == _BY_REFERENCE)
    if not is_declared and (judgement := without_quantisers(stating, versions)):
        # Differences in float32 cannot tell a plain `round` from a straight-through one, so those of the op have a say.
        is_sure = judgement.passed or versions.found.precision == "float64"
        return judgement if is_sure or as_it_is().outcome.failed or _is_on_stairs(as_it_is()) else as_it_is()
    judgement = without_casts(stating, versions, oracles) or as_it_is()
    if judgement.passed or versions.found.seen & QUANTISERS:
        return judgement
    versions.look_backward()
    return without_quantisers(stating, versions) or judgement


def _is_on_stairs(judgement: Judgement) -> bool:
    """With a gradient that is not zero."""
    return bool(judgement.outcome.counts[Status.STAIRCASE])


def _by_differences(subject: Program, oracles: Oracles, problem_for: Callable[[Oracle], Problem]) -> Judgement:
    """Down the oracles, to the first that passes the gradient or is the subject's own function."""
    distant: list[tuple[Judgement, float]] = []
    for oracle in oracles:
        if oracle.disagreement and subject.call.is_random:
            oracles.refuse(oracle.name, "it draws other random numbers")
            continue
        judgement = Judgement(subject, *judge.by_differences(problem_for(oracle)), oracle.name)
        if not (gap := 0 if judgement.passed else oracles.other_function(oracle)):
            break
        distant.append((judgement, gap))
    if distant and (gap or not judgement.outcome.failed):
        first, gap = distant[0]
        if _is_gross(first, gap) and not _is_refuted(first, judgement):
            return first
        # A forward pass that has collapsed to a constant agrees with a zero gradient, and that proves nothing.
        if not (judgement.passed and any((r.evidence.scale > 0).any() for r in judgement.outcome.rulings())):
            why = (
                f"the forward value differs from the one in {first.oracle} ({off_by(gap)}), "
                "and the op's own differences are too noisy to judge by"
            )
            return replace(first, caveat=Because(Cause.OTHER_FUNCTION, why))
    for other, gap in distant:
        oracles.refuse(other.oracle, f"it did not pass the gradient, but may be another function: {off_by(gap)}")
    return judgement


def _is_gross(judgement: Judgement, gap: float) -> bool:
    failure = judgement.outcome.failed and judgement.outcome.failed.fault
    if not failure or gap >= 1 / _GROSS:
        return False
    if isinstance(failure, Pooled):
        return failure.error > _GROSS * gap
    return failure.error > _GROSS * gap * failure.evidence.scale[failure.row, 0]


def _is_refuted(distant: Judgement, own: Judgement) -> bool:
    """The op's own differences pass the gradient, and would have shown half of the error that another function sees."""
    failed = distant.outcome.failed
    if not (failed and own.passed):
        return False
    error = accuracy.relative_error(distant.problem, failed)
    resolution = next(accuracy.resolution(each) for each in own.outcome.reports if each.block == failed.block)
    return bool(error and resolution and 2 * resolution < error)


def _by_reference_gradient(judgement: Judgement, reference: Reference) -> Judgement:
    """A reference in the framework has a gradient too. It also speaks where differences cannot, as on a staircase."""
    subject, problem, program = judgement.subject, judgement.problem, reference.program
    assert program is not None
    if judgement.outcome.failure or reference.shapes != subject.outputs.shapes:
        return judgement
    if distance(subject, program.value, program.y) or not other_versions.shares_weights(subject, program):
        return judgement
    size = subject.x.size if problem.reverse else subject.y.size
    product = or_nan(replays.products(program, problem.reverse), size)
    outcome = judge.by_reference(problem, product)
    second = Judgement(subject, problem, outcome, _BY_REFERENCE, refused=judgement.refused)
    # Differences that saw only sums, or a few entries, leave the last word to a comparison of every entry.
    is_better = second.passed and (not judgement.passed or second.outcome.judged > 2 * judgement.outcome.judged)
    return second if second.outcome.failed or (is_better and not judgement.outcome.failed) else judgement
