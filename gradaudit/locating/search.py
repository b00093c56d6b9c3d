"""Auditing a recording's units, the likeliest first, and naming the culprits."""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from gradaudit.frameworks.recording.recorder import Recorder
from gradaudit.frameworks.recording.units import Recording, Unit
from gradaudit.locating import blame, non_finite
from gradaudit.locating.calls import telling
from gradaudit.locating.parts import OutOfTime, Part
from gradaudit.locating.search_options import SearchOptions, fits
from gradaudit.locating.self_test import require_hooks
from gradaudit.locating.unit_check import Judge, add_reason
from gradaudit.model.causes import Cause
from gradaudit.model.result import FINDINGS, Result
from gradaudit.model.step_report import Branch, Report
from gradaudit.support.errors import backward_raised, unknown
from gradaudit.sweep import known

_HOLDS_A_CULPRIT = "it cannot be judged apart from the faulty unit inside it"
_OUT_OF_TIME = "the budget ran out"
_INTERRUPTED = "the audit was interrupted"


@dataclass
class _Subject:
    """A unit, with all of its calls."""

    branch: Branch
    parts: list[Part] = field(default_factory=list)
    unit: Unit | None = None  # the call that the result is of

    @property
    def is_suspect(self) -> bool:
        return any(part.unit.is_suspect for part in self.parts)

    @property
    def priority(self) -> tuple[Any, ...]:
        unit = self.parts[0].unit
        return not self.is_suspect, not unit.is_hand_written, unit.callee.is_stock, self.parts[0].size


class Search:
    def __init__(self, recorder: Recorder, recording: Recording, options: SearchOptions) -> None:
        # Not before the step, since a script may have to configure its framework before any op runs. And in a new
        # thread, which is outside whatever the script has entered.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(require_hooks, recorder.backend.name).result()
        self._recorder, self._recording, self._options = recorder, recording, options
        deadline = time.monotonic() + (options.budget or math.inf)
        self._judge = Judge(recorder, deadline, options.allow, options.seed, recording.error is not None)
        self._subjects: dict[str, _Subject] = {}
        for unit in recording.root.walk():
            self._add(unit)
        self._waiting = sorted(self._chosen(), key=lambda subject: subject.priority)
        for subject in self._waiting:
            subject.branch.unaudited = _INTERRUPTED

    @property
    def total(self) -> int:
        return len(self._waiting)

    def run(self, starting: Callable[[int, str], None] = lambda done, op: None) -> None:
        """`starting` is told how many units are done, and which is next."""
        parts = [part for subject in self._subjects.values() for part in subject.parts]
        origin = non_finite.find(self._recorder, self._recording, parts)
        if origin and self._options.covers(origin.unit.op):
            self._keep(self._subjects[origin.unit.op], origin.unit, blame.not_finite(origin), origin.line)
        for done, subject in enumerate(self._waiting):
            starting(done, subject.branch.op)
            try:
                if not subject.branch.result:
                    self._audit(subject)
            except OutOfTime:
                for left in (each for each in self._waiting[done:] if not each.branch.result):
                    left.branch.unaudited = _OUT_OF_TIME
                break
        if self._recording.error and not self._failures() and not self._options.only:
            root, reason = self._recording.root, backward_raised(self._recording.error)
            self._keep(self._subjects[root.op], root, Result.of(Cause.BACKWARD_RAISED, reason))

    def report(self) -> Report:
        """As far as the search has come."""
        subjects = list(self._subjects.values())
        results = [subject.branch.result for subject in subjects if subject.branch.result]
        unaudited = {each.branch.op: each.branch.unaudited for each in subjects if each.branch.unaudited}
        culprits = blame.merged([result for result in results if result.verdict in FINDINGS and not result.known])
        is_open = any(why in (_OUT_OF_TIME, _INTERRUPTED) for why in unaudited.values())
        is_open |= any(each.is_suspect and not _is_settled(each.branch) for each in self._waiting)
        is_open |= bool(not self._recording.root.is_replayable and self._recording.root.stop_lines)
        is_empty = not any(result.verdict == "pass" or result.known for result in results)
        cause = Cause.WRONG_GRADIENT if culprits else Cause.LEFT_OUT if is_open or is_empty else Cause.VERIFIED
        return Report(cause.verdict, culprits, results, unaudited, subjects[0].branch)

    def gaps(self) -> list[Result]:
        """An inconclusive result for each unit that was not audited. No script's own code is, so that is no gap."""
        root, found = self._recording.root, []
        for subject in self._subjects.values():
            unit = subject.parts[0].unit if subject.parts else root
            if (why := subject.branch.unaudited) and (subject.parts or root.stop_lines):
                found.append(self._labelled(Result.of(Cause.LEFT_OUT, f"not audited: {why}"), unit, None))
        return found

    def call_of(self, result: Result) -> Unit:
        unit = self._subjects[result.op].unit
        assert unit is not None
        return unit

    def _add(self, unit: Unit) -> None:
        if unit.op not in self._subjects:
            branch = Branch(unit.op, unit.callee.name * (unit.callee.kind == "layer" and unit.callee.name != unit.op))
            self._subjects[unit.op] = _Subject(branch)
            if unit.parent:
                self._subjects[unit.parent.op].branch.children.append(branch)
        subject = self._subjects[unit.op]
        if not unit.is_replayable:
            stops = "".join(f"; it stops a gradient at {line}" for line in unit.stop_lines if line)
            subject.branch.unaudited = f"its own code, outside any layer, cannot be run again by itself{stops}"
        elif part := Part.of(unit, self._recorder.can_cut):
            subject.parts.append(part)

    def _chosen(self) -> list[_Subject]:
        subjects = [subject for subject in self._subjects.values() if subject.parts]
        for glob in self._options.only:
            if not any(fits(op, glob) for op in self._subjects):
                raise unknown("unit", glob, self._subjects)
        for op, subject in self._subjects.items():
            subject.branch.unaudited = subject.branch.unaudited if self._options.covers(op) else None
        return [subject for subject in subjects if self._options.covers(subject.branch.op)]

    def _audit(self, subject: _Subject) -> None:
        chosen, verdicts = telling(subject.parts), list[tuple[Result, bool, Unit]]()
        for part in map(self._with_its_quantiser, chosen):
            # Whatever holds a culprit fails with it, unless it can be cut out.
            if not (part.is_cut or part.unit.is_hand_written) and self._holds_a_failure(part.unit):
                subject.branch.unaudited = _HOLDS_A_CULPRIT
                return
            verdicts.append((*self._judge.verdict(part), part.unit))
            if verdicts[-1][0].verdict in FINDINGS:
                break
        order = (*FINDINGS, "pass", "inconclusive", "unsupported", "error")
        result, is_own, unit = min(verdicts, key=lambda each: order.index(each[0].verdict))
        if result.verdict in FINDINGS and not is_own and self._holds_a_failure(unit):
            subject.branch.unaudited = _HOLDS_A_CULPRIT
        elif result.verdict == "error":
            subject.branch.unaudited = f"it cannot be run alone: {result.reason}"
        elif result.verdict == "unsupported":
            subject.branch.unaudited = result.reason
        else:
            passed = sum(each.verdict == "pass" for each, *_ in verdicts)
            if result.verdict == "pass" and passed < len(subject.parts):
                add_reason(result, f"{passed} of its {len(subject.parts):,} calls were judged")
            result.seconds = sum(each.seconds for each, *_ in verdicts)
            self._keep(subject, unit, result)

    def _with_its_quantiser(self, part: Part) -> Part:
        """A quantiser's scale has no gradient, and only cancels if the rounding between its two uses is there."""
        results = (self._subjects[child.op].branch.result for child in part.unit.children if child.is_hand_written)
        is_quantiser = part.unit.stop_lines and any(result and result.oracle == "unrounded" for result in results)
        return (is_quantiser and Part.of(part.unit, is_cut=False)) or part

    def _holds_a_failure(self, unit: Unit) -> bool:
        """Audits what is inside it first, if that is still waiting."""
        inside = [self._subjects[inner.op] for inner in unit.walk() if inner.op != unit.op]
        for subject in inside:
            if subject.branch.unaudited == _INTERRUPTED and subject.is_suspect:
                self._audit(subject)
        return any(each.branch.result and each.branch.result.verdict in FINDINGS for each in inside)

    def _failures(self) -> list[Result]:
        results = (subject.branch.result for subject in self._subjects.values())
        return [result for result in results if result and result.verdict in FINDINGS]

    def _keep(self, subject: _Subject, unit: Unit, result: Result, line: str | None = None) -> None:
        line = line or blame.explain_stops(result, unit)
        known.mark(self._labelled(result, unit, line), self._options.known)
        subject.unit, subject.branch.result, subject.branch.unaudited = unit, result, None

    def _labelled(self, result: Result, unit: Unit, line: str | None) -> Result:
        result.op, result.backend = unit.op, self._recorder.backend.name
        result.source = line or unit.callee.source or unit.site
        result.dtype = result.dtype or next((v.held.dtype.name for v in unit.outputs.values()), "float32")
        result.shapes = result.shapes or {name: list(value.held.shape) for name, value in unit.inputs.items()}
        result.mode, result.execution, result.device, result.seed = "reverse", "eager", unit.device, self._options.seed
        result.id = f"{result.op}/{result.dtype}/reverse/eager/{result.seed}"
        return result


def _is_settled(branch: Branch) -> bool:
    return bool(branch.result and (branch.result.verdict == "pass" or branch.result.known))
