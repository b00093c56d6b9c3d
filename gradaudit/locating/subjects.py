"""What there is to audit in a step, and how far that has come."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from gradaudit.frameworks.recording.units import StepCheck, Unit
from gradaudit.locating import blame
from gradaudit.locating.parts import Part
from gradaudit.locating.search_options import SearchOptions
from gradaudit.model.causes import Cause
from gradaudit.model.result import FINDINGS, Result
from gradaudit.model.step_report import Branch, Report
from gradaudit.sweep import gate, known

BY_DESIGN = "the framework's own code stops a gradient here, by design"
HOLDS_A_CULPRIT = "it cannot be judged apart from the faulty unit inside it"
_OWN_BACKWARD = "it makes a backward pass itself, so its own code cannot be run again; return the loss instead"


@dataclass
class Subject:
    """A unit, with all of its calls; or a check of the step."""

    branch: Branch
    unit: Unit  # the call that the result is of
    parts: list[Part] = field(default_factory=list)
    check: StepCheck | None = None
    is_of_another_rank: bool = False  # its result is

    @property
    def is_suspect(self) -> bool:
        return any(part.unit.is_suspect for part in self.parts)

    @property
    def has_failed(self) -> bool:
        return bool(self.branch.result and self.branch.result.verdict in FINDINGS)

    @property
    def priority(self) -> tuple[Any, ...]:
        if not self.parts:
            return (False, True, True, 0)
        return not self.is_suspect, not self.unit.is_hand_written, self.unit.callee.is_stock, self.parts[0].size


class Subjects:
    def __init__(self, root: Unit, can_cut: bool, backend: str, options: SearchOptions) -> None:
        self._root, self._backend, self._options = root, backend, options
        self._by_op: dict[str, Subject] = {}
        for unit in root.walk():
            kind = unit.callee.name * (unit.callee.kind == "layer" and unit.callee.name != unit.op)
            subject = self.at(unit.op, unit, unit.parent, kind)
            if not unit.is_replayable:
                subject.branch.unaudited = (
                    _OWN_BACKWARD if any(v.is_live and v.maker is unit for v in unit.reads) else None
                )
            elif part := Part.of(unit, can_cut):
                subject.parts.append(part)

    def __iter__(self) -> Iterator[Subject]:
        return iter(list(self._by_op.values()))

    def __getitem__(self, op: str) -> Subject:
        return self._by_op[op]

    def at(self, op: str, unit: Unit, parent: Unit | None, kind: str = "") -> Subject:
        if op not in self._by_op:
            self._by_op[op] = Subject(Branch(op, kind), unit)
            if parent:
                self._by_op[parent.op].branch.children.append(self._by_op[op].branch)
        return self._by_op[op]

    def add(self, check: StepCheck) -> Subject:
        taken = sum(op.partition("#")[0] == check.op for op in self._by_op)
        subject = self.at(check.op + f"#{taken + 1}" * bool(taken), self._root, self._root)
        subject.check = check
        return subject

    def keep(self, subject: Subject, unit: Unit, result: Result, line: str | None = None) -> None:
        subject.unit, subject.branch.result, subject.branch.unaudited = unit, result, None
        known.mark(self._labelled(result, subject, line), self._options.known)

    def outcomes(self) -> list[Branch]:
        return [replace(subject.branch, children=[]) for subject in self]

    def merge(self, ranks: dict[int, list[Branch]]) -> None:
        """Each unit keeps the worst of its outcomes on all ranks."""
        for rank, branches in ranks.items():
            for other in branches:
                subject = self.at(other.op, self._root, self._root, other.kind)
                if _gravity(other) > _gravity(subject.branch):
                    subject.branch.result, subject.branch.unaudited = other.result, other.unaudited
                    subject.is_of_another_rank = True
                    if other.result:
                        other.result.reason = f"on rank {rank}: {other.result.reason}"

    def results(self) -> list[Result]:
        """With an inconclusive one for each that was not audited."""
        found = [subject.branch.result for subject in self if subject.branch.result]
        is_all_known = all(result.known for result in found if result.verdict in FINDINGS)
        for subject in self:
            if why := subject.branch.unaudited:
                # Around a fault that the user has declared, code with no stop of its own has only the framework's.
                is_meant = why == BY_DESIGN or (why == HOLDS_A_CULPRIT and is_all_known and not subject.is_suspect)
                gap = Result.of(Cause.LEFT_OUT, f"not audited: {why}", known=why if is_meant else None)
                found.append(self._labelled(gap, subject, subject.check.line if subject.check else None))
        return found

    def report(self, extent: str) -> Report:
        results = [subject.branch.result for subject in self if subject.branch.result]
        unaudited = {each.branch.op: each.branch.unaudited for each in self if each.branch.unaudited}
        culprits = blame.merged([result for result in results if result.verdict in FINDINGS and not result.known])
        cause = {0: Cause.VERIFIED, 1: Cause.WRONG_GRADIENT, 2: Cause.LEFT_OUT}[gate.of_step(self.results()).code]
        others = [s.branch.op for s in self if (s.parts or s.check) and not self._options.covers(s.branch.op)]
        return Report(cause.verdict, culprits, results, unaudited, self[self._root.op].branch, others, extent)

    def _labelled(self, result: Result, subject: Subject, line: str | None) -> Result:
        unit = subject.unit
        result.source = line or unit.callee.source or unit.site
        result.dtype = result.dtype or next((v.held.dtype.name for v in unit.outputs.values()), "float32")
        if not subject.check:
            result.shapes = result.shapes or {name: list(value.held.shape) for name, value in unit.inputs.items()}
        result.seed = self._options.seed
        result.name_after(subject.branch.op, self._backend, unit.device, result.mode or "reverse")
        return result


def _gravity(branch: Branch) -> tuple[bool, ...]:
    result, is_open = branch.result, bool(branch.result and not branch.result.known)
    verdict = result.verdict if result else None
    return is_open and verdict in FINDINGS, bool(branch.unaudited), is_open and verdict != "pass", bool(result)
