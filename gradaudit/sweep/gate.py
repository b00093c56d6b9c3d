"""From results to an exit code."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gradaudit.model.causes import Cause
from gradaudit.model.prose import listed
from gradaudit.model.result import FINDINGS, Result, Run, is_derivative


class Decision(NamedTuple):
    code: int
    cause: str = ""  # why the audit could not be done


def decide(results: Sequence[Result], *, strict: bool = False, named: Iterable[str] = ()) -> Decision:
    """For all of a sweep's results. Each op in `named` must have had something judged."""
    if (found := _found(results, strict)).code:
        return found
    by_op = _by_op(results)
    for op in named:
        if not _is_judged(by_op[op]):
            return Decision(2, f"nothing was judged for '{op}'")
    if not _is_judged(results):
        return Decision(
            2, "no gradient was judged" if any(r.verdict == "pass" for r in results) else "nothing was judged"
        )
    return Decision(0)


def of_step(results: Sequence[Result], strict: bool = False) -> Decision:
    """For the units or the weights of a training step. Training needs them all, so each must have been judged."""
    if (found := _found(results, strict)).code:
        return found
    # A unit that is flat at its inputs, such as a dead ReLU, has been looked at.
    unjudged = [r.op for r in results if not (r.verdict == "pass" or r.known or r.cause == Cause.ONLY_ZEROS)]
    if unjudged:
        return Decision(2, f"the audit is incomplete: {listed(unjudged, 3)} could not be judged")
    return Decision(0) if _is_judged(results) else Decision(2, "nothing was judged")


def of_shard(results: Sequence[Result], strict: bool, named: Iterable[str], groups: set[tuple[str, ...]]) -> Decision:
    """Another shard may judge what this one could not, unless the framework lacks it in each of the sweep's groups."""
    if (found := _found(results, strict)).code:
        return found
    lacking = {result.group for result in results if result.verdict == "unsupported"}
    lacking -= {result.group for result in results if result.verdict != "unsupported"}
    hopeful = {group[0] for group in groups - lacking if is_derivative(group[2])}
    hopeless = {group[0] for group in groups if is_derivative(group[2])} - hopeful
    if first := next((op for op in named if op in hopeless), None):
        return Decision(2, f"nothing was judged for '{first}'")
    return Decision(2, "no gradient was judged") if hopeless and not hopeful else Decision(0)


def of_stored(run: Run) -> Decision:
    """The code that one run of the whole sweep would have had."""
    if not run.complete:
        return Decision(2, "the results are incomplete: a shard is missing, unfinished or of another sweep")
    if run.settings.keys() & {"script", "commands"}:
        return of_step(run.results, bool(run.settings.get("strict")))
    specs = {str(spec).lower() for spec in run.settings.get("ops") or ()}
    # An op from a file or a module was named outright. One from the catalogue may have come by a glob or a tag.
    named = [r.op for r in run.results if r.op.lower() in specs or (r.case and r.case.source.spec != r.op)]
    return decide(run.results, strict=bool(run.settings.get("strict")), named=dict.fromkeys(named))


def _found(results: Sequence[Result], strict: bool) -> Decision:
    unexplained = [result for result in results if not result.known]
    if any(result.verdict in FINDINGS or (strict and result.verdict != "pass") for result in unexplained):
        return Decision(1)
    errors = [result for result in results if result.verdict == "error"]
    if broken := [result.op for result in errors if result.cause != Cause.OUT_OF_MEMORY]:
        return Decision(2, f"the definition or the forward call of '{broken[0]}' is broken")
    return Decision(2, f"memory ran out for '{errors[0].op}'") if errors else Decision(0)


def _is_judged(results: Sequence[Result]) -> bool:
    """A matching forward value does not make up for a gradient that could not be judged."""
    telling = [result for result in results if is_derivative(result.mode)] or results
    return any(result.verdict == "pass" or result.known for result in telling)


def _by_op(results: Iterable[Result]) -> dict[str, list[Result]]:
    by_op = defaultdict(list)
    for result in results:
        by_op[result.op].append(result)
    return by_op
