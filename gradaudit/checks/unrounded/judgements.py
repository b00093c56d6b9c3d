"""Judging by a version without rounding. None wherever there is no such version, or its value is not the op's."""

from dataclasses import replace
from functools import cache

from gradaudit.checks.judgement import Judgement
from gradaudit.checks.oracles import Oracles
from gradaudit.checks.stating import BackwardRaised, Stating
from gradaudit.checks.unrounded import casts, edges
from gradaudit.checks.unrounded.quantised import Quantised
from gradaudit.checks.unrounded.versions import CASTS, QUANTISERS, Versions, coarsest_first
from gradaudit.judge import judging as judge
from gradaudit.judge.decide import Outcome, decide
from gradaudit.judge.problem import Problem
from gradaudit.judge.status import Status
from gradaudit.support.errors import survivable


def without_casts(stating: Stating, versions: Versions, plain: Oracles) -> Judgement | None:
    if not (found := casts.widened(versions, stating.subject)):
        return None
    program, inside = found
    subject = stating.subject.rounding_to(stating.subject.call.watched.autocast or inside).rounding_to(inside)
    oracles = Oracles.only(subject, program)
    if (oracle := oracles.of_program("widened", program)).disagreement:
        plain.refuse(oracle.name, "its value is not the op's")
        return None
    problem = replace(stating.problem(subject, oracles, oracle), inside=inside)
    judgement = Judgement(subject, *judge.by_differences(problem), oracle.name, refused=oracles.refused)
    if judgement.passed or not oracles.other_function(oracle):
        return judgement
    plain.refuse(oracle.name, "it did not pass the gradient, but may be another function")
    return None


def without_quantisers(stating: Stating, versions: Versions) -> Judgement | None:
    subject = stating.subject
    if not (versions.is_visible and (versions.found.seen & QUANTISERS or subject.has_float8)):
        return None
    versions.look_backward()
    quantised = Quantised(versions, subject, stating.mode.reverse)
    try:
        if not (quantised.is_meant() and quantised.agrees(program := quantised.program())):
            return None
    except survivable():
        return without_quantisers(stating, versions) if versions.try_another_way() else None
    # Scales and other constants keep the digits of the formats that they were made in.
    judged = program.rounding_to(coarsest_first({*versions.found.seen & CASTS, "float32"})[0])
    oracles = Oracles.only(judged, None)
    try:
        problem, outcome = _unrounded(stating.problem(judged, oracles, oracles.of_program("", program)), quantised)
    except BackwardRaised:
        return None
    outcome = quantised.with_distances(problem, outcome, stating.real.product)
    if not outcome.failed:
        # The situations compare one real gradient with another, and rounding parts those too.
        allowed = max((each.allowed for report in outcome.reports for each in report.pooled), default=0)
        real = stating.problem(subject, Oracles.only(subject, None), oracles.of_program("", program))
        problem = replace(real, rtol=real.rtol + allowed)
    formats = tuple(sorted(versions.found.seen & QUANTISERS))
    return Judgement(subject, problem, outcome, "unrounded", quantisers=formats)


def _unrounded(problem: Problem, quantised: Quantised) -> tuple[Problem, Outcome]:
    """The unrounded backward pass against the unrounded function: entry by entry, unless an edge prevents that."""
    moved = cache(quantised.with_edges_moved)
    in_sums = cache(lambda block: edges.in_sums(problem, block, moved()) if moved() else None)
    reports = map(in_sums, problem.filled_blocks)
    if not quantised.is_exact and all(report and report.counts[Status.IN_SUMS] for report in reports):
        return problem, decide(problem, filter(None, map(in_sums, problem.filled_blocks)))
    judged, outcome = judge.by_differences(replace(problem, thorough=True))
    return judged, decide(judged, [(each.fault and in_sums(each.block)) or each for each in outcome.reports])
