"""Auditing a recording's units, the likeliest first, and naming the culprits."""

import math
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from copy import deepcopy

from gradaudit.frameworks.recording.recorder import Communicates, Recorder
from gradaudit.frameworks.recording.units import Recording, StepCheck, Stop, Unit
from gradaudit.locating import blame, non_finite, stops, weights
from gradaudit.locating.calls import telling
from gradaudit.locating.parts import OutOfTime, Part
from gradaudit.locating.search_options import SearchOptions, fits
from gradaudit.locating.self_test import require_hooks
from gradaudit.locating.subjects import HOLDS_A_CULPRIT, Subject, Subjects
from gradaudit.locating.unit_check import Judge, add_reason
from gradaudit.model.causes import Cause
from gradaudit.model.result import FINDINGS, Result
from gradaudit.model.step_report import Report
from gradaudit.support.errors import backward_raised, describe, survivable, unknown

_OUT_OF_TIME = "the budget ran out"
_INTERRUPTED = "the audit was interrupted"
_NOT_RETURNED = "it stops a gradient on the way to a value that the layer does not return; return that value"
_SMALL_STEP = 2**16  # inputs and weights; a larger step costs too much to judge as a whole
_COMMUNICATES = "it communicates with other ranks, and so cannot be run alone"


class Search:
    def __init__(self, recorder: Recorder, recording: Recording, options: SearchOptions) -> None:
        # Not before the step, since a script may have to configure its framework before any op runs. And in a new
        # thread, which is outside whatever the script has entered.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(require_hooks, recorder.backend.name).result()
        self._recorder, self._recording, self._options = recorder, recording, options
        self._deadline = time.monotonic() + (options.budget or math.inf)
        self._judge = Judge(recorder, self._deadline, options.allow, options.seed, recording.error is not None)
        self.subjects = Subjects(recording.root, recorder.can_cut, recorder.backend.name, options)
        for check in [*recording.checks, *weights.unseen(recording)]:
            self.subjects.add(check)
        self._hidden = stops.out_of_sight(recording.root)  # which no verdict has spoken for yet
        self._waiting = sorted(self._chosen(), key=lambda subject: subject.priority)
        for subject in self._waiting:
            subject.branch.unaudited = _INTERRUPTED

    @property
    def total(self) -> int:
        return len(self._waiting)

    def run(self, starting: Callable[[int, str], None] = lambda done, op: None) -> None:
        """`starting` is told how many units are done, and which is next."""
        recording, subjects = self._recording, self.subjects
        with self._recorder.alone():
            with suppress(Communicates):  # that unit is then left out below
                origin = non_finite.find(self._recorder, recording, [p for each in subjects for p in each.parts])
                if origin and self._options.covers(origin.unit.op):
                    subjects.keep(subjects[origin.unit.op], origin.unit, blame.not_finite(origin), origin.line)
            self._audit_all(starting)
            self._audit_whole()
        if recording.error and not any(each.has_failed for each in subjects) and not self._options.only:
            raised = Result.of(Cause.BACKWARD_RAISED, backward_raised(recording.error))
            subjects.keep(subjects[recording.root.op], recording.root, raised)
        blamed = [part.unit for each in subjects if each.has_failed for part in each.parts]
        for check in weights.starved(recording, blamed) if not recording.error else ():
            if self._options.covers(check.op):
                self._check(subjects.add(check))

    def report(self) -> Report:
        """As far as the search has come."""
        return self.subjects.report(self._recording.extent)

    def _chosen(self) -> list[Subject]:
        ops = [subject.branch.op for subject in self.subjects]
        ops += [name for value in self._recording.starved if (name := value.name)]
        ops += [stop.layer for unit in self._recording.root.walk() for stop in unit.written_stops if stop.layer]
        for glob in self._options.only:
            if not any(fits(op, glob) for op in ops):
                raise unknown("unit", glob, ops)
        chosen = [subject for subject in self.subjects if self._covers(subject)]
        for subject in self.subjects:
            subject.branch.unaudited = subject.branch.unaudited if self._covers(subject) else None
        return [subject for subject in chosen if subject.parts or subject.check]

    def _covers(self, subject: Subject) -> bool:
        layers = [stop.layer for part in subject.parts for stop in part.unit.written_stops if stop.layer]
        return any(map(self._options.covers, [subject.branch.op, *layers]))

    def _audit_all(self, starting: Callable[[int, str], None]) -> None:
        for done, subject in enumerate(self._waiting):
            starting(done, subject.branch.op)
            try:
                if subject.check and time.monotonic() > self._deadline:
                    raise OutOfTime
                if subject.branch.unaudited == _INTERRUPTED:
                    self._check(subject) if subject.check else self._audit(subject)
            except Communicates:
                subject.branch.unaudited = _COMMUNICATES
            except OutOfTime:
                for left in (each for each in self._waiting[done:] if each.branch.unaudited == _INTERRUPTED):
                    left.branch.unaudited = _OUT_OF_TIME
                break

    def _audit_whole(self) -> None:
        """What passes between units unseen shows only in the differences of the loss itself."""
        root = self._recording.root
        is_clean = not any(s.has_failed or s.branch.unaudited for s in self.subjects) and not self._recording.starved
        whole = Part.of(root, is_cut=False) if is_clean and root.children and self._recorder.can_cut else None
        if whole and not self._options.only and (self._hidden or whole.size <= _SMALL_STEP):
            with suppress(Communicates, OutOfTime):
                result, _ = self._judge.verdict(whole)
                if not self._settles_hidden(whole, result) and result.verdict in FINDINGS:
                    add_reason(result, "this is the step as a whole, and each unit passes alone")
                    self._keep(self.subjects[root.op], whole, result)
        for unit, line in self._hidden.items():
            if self._options.covers(unit.op) and not self.subjects[unit.op].has_failed:
                self._check(self.subjects.add(StepCheck.gap(f"{unit.op}: {line}", line, _NOT_RETURNED)))

    def _settles_hidden(self, whole: Part, result: Result) -> bool:
        """A verdict on a unit with all that is in it speaks for the stops out of sight there. True if one is blamed."""
        inside = stops.out_of_sight(whole.unit) if result.verdict in (*FINDINGS, "pass") else {}
        self._hidden = {unit: line for unit, line in self._hidden.items() if unit not in inside}
        blamed = stops.explain(result, whole, self._recorder, list(map(Stop, dict.fromkeys(inside.values()))))
        for unit, line in inside.items():
            if Stop(line) in blamed:
                self.subjects.keep(self.subjects[unit.op], unit, deepcopy(result), line)
        return bool(blamed)

    def _check(self, subject: Subject) -> None:
        assert subject.check is not None
        try:
            result = subject.check.run()
        except survivable() as error:
            result = Result.of(Cause.LEFT_OUT, f"it cannot be run again: {describe(error)}")
        if result.cause == Cause.LEFT_OUT:
            subject.branch.unaudited = result.reason
        else:
            self.subjects.keep(subject, subject.unit, result, subject.check.line)

    def _audit(self, subject: Subject) -> None:
        chosen, verdicts = telling(subject.parts), list[tuple[Result, bool, Part]]()
        for part in map(self._with_its_quantiser, chosen):
            # Whatever holds a culprit fails with it, unless it can be cut out.
            if not (part.is_cut or part.unit.is_hand_written) and self._holds_a_failure(part.unit):
                subject.branch.unaudited = HOLDS_A_CULPRIT
                return
            verdicts.append((*self._judge.verdict(part), part))
            if verdicts[-1][0].verdict in FINDINGS:
                break
        order = (*FINDINGS, "error", "pass", "inconclusive", "unsupported")
        result, is_own, part = min(verdicts, key=lambda each: order.index(each[0].verdict))
        is_held = not is_own and result.verdict in FINDINGS and self._holds_a_failure(part.unit)
        if is_held or (not is_own and self._settles_hidden(Part.of(part.unit, False) or part, result)):
            subject.branch.unaudited = HOLDS_A_CULPRIT
        elif result.verdict == "error":
            subject.branch.unaudited = f"it cannot be run alone: {result.reason}"
        elif result.verdict == "unsupported":
            subject.branch.unaudited = result.reason
        else:
            passed = sum(each.verdict == "pass" for each, *_ in verdicts)
            if result.verdict == "pass" and passed < len(subject.parts):
                add_reason(result, f"{passed} of its {len(subject.parts):,} calls were judged")
            result.seconds = sum(each.seconds for each, *_ in verdicts)
            self._keep(subject, part, result)

    def _keep(self, subject: Subject, part: Part, result: Result) -> None:
        """Where layers are no units, each layer with a stop to blame gets the result, since only some may be known."""
        blamed = stops.explain(result, part, self._recorder, list(part.unit.written_stops))
        subject.branch.unaudited = None
        if not blamed:
            self.subjects.keep(subject, part.unit, result)
        for layer, line in {stop.layer: stop.line for stop in reversed(blamed)}.items():
            owner = self.subjects.at(layer, part.unit, part.unit) if layer else subject
            self.subjects.keep(owner, part.unit, deepcopy(result), line)

    def _with_its_quantiser(self, part: Part) -> Part:
        """A quantiser's scale has no gradient, and only cancels if the rounding between its two uses is there."""
        results = (self.subjects[child.op].branch.result for child in part.unit.children if child.is_hand_written)
        is_quantiser = part.unit.stop_lines and any(result and result.oracle == "unrounded" for result in results)
        return (is_quantiser and Part.of(part.unit, is_cut=False)) or part

    def _holds_a_failure(self, unit: Unit) -> bool:
        """Audits what is inside it first, if that is still waiting."""
        inside = [self.subjects[inner.op] for inner in unit.walk() if inner.op != unit.op]
        for subject in inside:
            if subject.branch.unaudited == _INTERRUPTED and subject.is_suspect:
                self._audit(subject)
        return any(subject.has_failed for subject in inside)
