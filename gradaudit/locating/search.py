"""Auditing a recording's units, the likeliest first, and naming the culprits."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any

import numpy as np

from gradaudit.locating import lines, nesting, non_finite
from gradaudit.locating.judging import Judge
from gradaudit.locating.parts import OutOfTime, Part
from gradaudit.locating.recorders.base import Recorder
from gradaudit.locating.units import Recording, Unit, is_value
from gradaudit.model import options
from gradaudit.model.errors import UsageError, unknown
from gradaudit.model.report import Branch, Report
from gradaudit.model.result import FINDINGS, Diagnosis, Fault, Result
from gradaudit.sweep import known
from gradaudit.sweep.known import Known

_MOST_CALLS = 32  # of one unit
_NAMED_PATHS = 5
OUT_OF_TIME = "the budget ran out"
_INTERRUPTED = "the audit was interrupted"


@dataclass(frozen=True)
class Wishes:
    budget: float | None = None  # seconds
    only: Sequence[str] = ()  # names or globs of units
    known: Sequence[Known] = ()
    allow: tuple[str, ...] = ()
    seed: int = 0

    def __post_init__(self) -> None:
        is_number = isinstance(self.budget, int | float) and not isinstance(self.budget, bool)
        if self.budget is not None and not (is_number and 0 < self.budget < math.inf):
            raise UsageError(f"budget must be a positive number of seconds, not {self.budget!r}")

    @classmethod
    def of(cls, budget: Any, only: Any, reasons: Any, allow: Any, seed: int) -> "Wishes":
        """From the arguments of `locate`."""
        if not (
            isinstance(reasons, Mapping) and all(isinstance(it, str) and it for pair in reasons.items() for it in pair)
        ):
            raise UsageError(f"known takes a dict from the names of units to reasons, not {reasons!r}")
        entries = [Known(op=(op,), reason=reason) for op, reason in reasons.items()]
        return cls(budget, [only] if isinstance(only, str) else list(only), entries, options.allowed(allow), int(seed))


@dataclass
class _Subject:
    """A unit, with all of its calls."""

    branch: Branch
    parts: list[Part] = field(default_factory=list)
    unit: Unit | None = None  # the call that the result is of
    is_own: bool = True  # the result does not include its children's code

    @property
    def is_suspect(self) -> bool:
        """Whether anything in it can give a wrong gradient, if the framework's own are right."""
        return any(_is_suspect(part.unit) for part in self.parts)

    @property
    def priority(self) -> tuple[Any, ...]:
        unit = self.parts[0].unit
        return not self.is_suspect, not unit.is_hand_written, unit.callee.is_stock, self.parts[0].size


class Search:
    def __init__(self, recorder: Recorder, recording: Recording, wishes: Wishes) -> None:
        self._recorder, self._recording, self._wishes = recorder, recording, wishes
        deadline = time.monotonic() + (wishes.budget or math.inf)
        self._judge = Judge(recorder, deadline, wishes.allow, wishes.seed, recording.error is not None)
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
        if origin and self._is_chosen(origin.unit.op):
            self._keep(self._subjects[origin.unit.op], origin.unit, _not_finite(origin), origin.line)
        for done, subject in enumerate(self._waiting):
            starting(done, subject.branch.op)
            try:
                if not subject.branch.result:
                    self._audit(subject)
            except OutOfTime:
                for left in (each for each in self._waiting[done:] if not each.branch.result):
                    left.branch.unaudited = OUT_OF_TIME
                break
        if self._recording.error and not self._failures() and not self._wishes.only:
            root, reason = self._recording.root, f"the backward pass raised {self._recording.error}"
            self._keep(self._subjects[root.op], root, Result(verdict="fail", reason=reason))

    def report(self) -> Report:
        """As far as the search has come."""
        subjects = list(self._subjects.values())
        results = [subject.branch.result for subject in subjects if subject.branch.result]
        unaudited = {each.branch.op: each.branch.unaudited for each in subjects if each.branch.unaudited}
        culprits = _merged([result for result in results if result.verdict in FINDINGS and not result.known])
        is_open = any(why in (OUT_OF_TIME, _INTERRUPTED) for why in unaudited.values())
        is_open |= any(each.is_suspect and not _is_settled(each.branch) for each in self._waiting)
        is_open |= bool(not self._recording.root.is_replayable and self._recording.root.stop_lines)
        is_empty = not any(result.verdict == "pass" or result.known for result in results)
        verdict: Any = "fail" if culprits else "inconclusive" if is_open or is_empty else "pass"
        return Report(verdict, culprits, results, unaudited, subjects[0].branch)

    def gaps(self) -> list[Result]:
        """An inconclusive result for each unit that was not audited. No script's own code is, so that is no gap."""
        root, found = self._recording.root, []
        for subject in self._subjects.values():
            unit = subject.parts[0].unit if subject.parts else root
            if (why := subject.branch.unaudited) and (subject.parts or root.stop_lines):
                found.append(self._labelled(Result(verdict="inconclusive", reason=f"not audited: {why}"), unit, None))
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
        for glob in self._wishes.only:
            if not any(_fits(op, glob) for op in self._subjects):
                raise unknown("unit", glob, self._subjects)
        for op, subject in self._subjects.items():
            subject.branch.unaudited = subject.branch.unaudited if self._is_chosen(op) else None
        return [subject for subject in subjects if self._is_chosen(subject.branch.op)]

    def _is_chosen(self, op: str) -> bool:
        return not self._wishes.only or any(_fits(op, glob) for glob in self._wishes.only)

    def _audit(self, subject: _Subject) -> None:
        chosen, verdicts = _telling(subject.parts), list[tuple[Result, bool, Unit]]()
        for part in chosen:
            # Whatever holds a culprit fails with it, unless it can be cut out.
            if not (part.is_cut or part.unit.is_hand_written) and self._holds_a_failure(part.unit):
                subject.branch.unaudited = "it cannot be judged apart from the faulty unit inside it"
                return
            verdicts.append((*self._judge.verdict(part), part.unit))
            if verdicts[-1][0].verdict in FINDINGS:
                break
        order = (*FINDINGS, "pass", "inconclusive", "unsupported", "error")
        result, is_own, unit = min(verdicts, key=lambda each: order.index(each[0].verdict))
        if result.verdict in FINDINGS and not is_own and self._holds_a_failure(unit):
            subject.branch.unaudited = "it cannot be judged apart from the faulty unit inside it"
        elif result.verdict in ("error", "unsupported"):
            subject.branch.unaudited = (
                f"it cannot be run alone: {result.reason}" * (result.verdict == "error") or result.reason
            )
        else:
            if result.verdict == "pass" and (passed := sum(v.verdict == "pass" for v, *_ in verdicts)) < len(
                subject.parts
            ):
                result.reason = "; ".join(
                    filter(None, [result.reason, f"{passed} of its {len(subject.parts):,} calls were judged"])
                )
            result.seconds = sum(each.seconds for each, *_ in verdicts)
            self._keep(subject, unit, result)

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
        stops = [stop for stop in unit.stop_lines if stop] if result.verdict == "fail" and not line else []
        if stops and result.diagnosis and "nan" not in result.diagnosis.patterns:
            for patterns in (result.diagnosis.patterns, *(fault.patterns for fault in result.diagnosis.faults)):
                patterns.append("stop-gradient")
            places = ", and at ".join(f"{stop}: {lines.text(stop)}" for stop in stops)
            result.diagnosis.hints.append(f"a gradient is stopped at {places}")
            line = stops[0]
        known.mark(self._labelled(result, unit, line), self._wishes.known)
        subject.unit, subject.branch.result, subject.branch.unaudited = unit, result, None

    def _labelled(self, result: Result, unit: Unit, line: str | None) -> Result:
        result.op, result.source, result.backend = (
            unit.op,
            line or unit.callee.source or unit.site,
            self._recorder.backend.name,
        )
        result.dtype = result.dtype or next((v.held.dtype.name for v in unit.outputs.values()), "float32")
        result.shapes = result.shapes or {name: list(value.held.shape) for name, value in unit.inputs.items()}
        result.mode, result.execution, result.device, result.seed = "reverse", "eager", unit.device, self._wishes.seed
        result.id = f"{result.op}/{result.dtype}/reverse/eager/{result.seed}"
        return result


def _fits(op: str, glob: str) -> bool:
    """A path stands for all that is under it."""
    op, glob = op.lower(), glob.strip().lower()
    return op == glob or any(fnmatchcase(op, form.format(glob)) for form in ("{}", "{}.*", "{}: *", "*: {}"))


def _is_suspect(unit: Unit) -> bool:
    return bool(unit.is_hand_written or unit.hook_name or unit.is_opaque or any(unit.stop_lines))


def _is_settled(branch: Branch) -> bool:
    return bool(branch.result and (branch.result.verdict == "pass" or branch.result.known))


def _telling(parts: list[Part]) -> list[Part]:
    """Each way in which a unit was called. For a suspect, also its last call and those with the extreme values."""
    ways: dict[Any, list[Part]] = {}
    for part in parts:
        ways.setdefault(_way(part), []).append(part)
    chosen = [calls[0] for calls in ways.values()]
    for calls in ways.values() if any(_is_suspect(part.unit) for part in parts) else ():
        chosen += [max(calls, key=_highest), max(calls, key=lambda part: _highest(part, -1)), calls[-1]]
    return list({id(part): part for part in chosen}.values())[:_MOST_CALLS]


def _way(part: Part) -> Any:
    unit = part.unit
    given = nesting.leaves(unit.arguments(unit.args, unit.kwargs), lambda it: is_value(it) or np.isscalar(it))
    tensors = [(name, value.held.shape, value.held.dtype) for name, value in part.inputs.items()]
    plain = [(name, item) for name, item in given.items() if not is_value(item)]
    return unit.callee.source, unit.site, *tensors, *plain, *unit.stop_lines


def _highest(part: Part, sign: int = 1) -> float:
    arrays = (value.held for value in part.inputs.values() if not value.is_weight)
    return max((float(np.nan_to_num(sign * array.real.astype(float)).max()) for array in arrays), default=0)


def _not_finite(origin: non_finite.Origin) -> Result:
    hints = [f"a NaN or an infinity starts at {origin.line}: {lines.text(origin.line)}"] if origin.line else []
    faults = [Fault(origin.entry.input if origin.entry else "", ["nan"], origin.reason)]
    diagnosis = Diagnosis(["nan"], hints or ["a NaN or an infinity starts in this unit"], faults=faults)
    return Result(verdict="fail", reason=origin.reason, worst=origin.entry, diagnosis=diagnosis)


def _merged(failures: list[Result]) -> list[Result]:
    """One line of code that is wrong at several paths is one culprit."""
    alike: dict[Any, list[Result]] = {}
    for result in sorted(failures, key=lambda each: not (each.diagnosis and each.diagnosis.patterns == ["nan"])):
        is_shared = result.source and lines.is_written(result.source)
        alike.setdefault((result.source, result.op.partition(": ")[2]) if is_shared else result.op, []).append(result)
    culprits = []
    for first, *others in alike.values():
        if others:
            paths = ", ".join(each.op.partition(": ")[0] for each in others[:_NAMED_PATHS])
            more = f" and {len(others) - _NAMED_PATHS:,} more" * (len(others) > _NAMED_PATHS)
            first = replace(first, reason=f"{first.reason}; the same code fails in {paths}{more}")
        culprits.append(first)
    return culprits
