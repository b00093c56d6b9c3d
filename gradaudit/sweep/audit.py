"""A sweep from start to end: survey, plan, run, explain."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from gradaudit.model.case import Case
from gradaudit.model.faults import Key, keys_of
from gradaudit.model.result import Diagnosis, Result, Run, Sweep
from gradaudit.sweep import execute, gate, known, plan, runners, selection, shrink
from gradaudit.sweep.needs import needs
from gradaudit.sweep.runners.base import SETUP_SECONDS, Lost, Runner
from gradaudit.sweep.settings import Settings
from gradaudit.sweep.survey import survey

_MAX_SHRUNK = 8  # faults


class Audit:
    def __init__(self, settings: Settings, logs: bool = False) -> None:
        self.settings, self.logs = settings, logs
        self.ops: list[selection.Selected] = []
        self.cases: list[Case] = []
        self.notes: list[str] = []
        self._environment: dict[str, object] = {}
        self._sweep: Sweep | None = None
        self._results: dict[str, Result] = {}
        self._start = time.monotonic()

    @contextmanager
    def started(self) -> Iterator[Runner]:
        """Start the workers and plan the cases. Raises UsageError for a sweep that cannot be done."""
        with runners.create(self.settings, needs(self.settings), self.logs) as runner:
            timeout = self.settings.timeout + SETUP_SECONDS
            found = runner.require("loading the ops", survey, self.settings, timeout)
            self.cases = plan.cases(found.ops, self.settings, found.stamps)
            self.ops, self._environment, _, self._sweep, self.notes = found
            yield runner

    def reuse(self, earlier: Sequence[Result]) -> list[Result]:
        """Take over the results of an earlier run that are of this sweep's cases, code and versions."""
        planned = {case.id: case.stamp for case in self.cases}
        return [self._keep(r) for r in earlier if r.case and planned.get(r.id) == r.case.stamp]

    def sweep(self, runner: Runner, finished: Callable[[Result], None]) -> None:
        waiting = [case for case in self.cases if case.id not in self._results]
        for case, outcome in runner.map(execute.run, waiting, self.settings.timeout):
            finished(self._keep(self.recover(runner, case, outcome) if isinstance(outcome, Lost) else outcome))

    def explain(self, runner: Runner) -> None:
        """Shrink one failure of each fault, and look for the draws that set the failures apart."""
        results = self.run().results
        firsts: dict[Key, Result] = {}
        for result in results:
            if result.verdict == "fail" and not result.known and result.mode != "rejects":
                firsts.setdefault(keys_of(result)[0], result)
        chosen = list(firsts.values())[:_MAX_SHRUNK]
        for failure, shrunk in runner.map(shrink.shrink, chosen, self.settings.timeout + SETUP_SECONDS):
            if isinstance(shrunk, Lost):
                continue
            diagnosis = failure.diagnosis = failure.diagnosis or Diagnosis()
            if shrunk.passed_again:
                diagnosis.patterns.append("unrepeatable")
                diagnosis.hints.append("the same case passed when run again: look for uninitialised memory or a race")
            peers = [r for r in results if r.group == failure.group and r.verdict in ("pass", "fail") and not r.known]
            diagnosis.smallest = shrunk.smallest
            diagnosis.condition = shrink.condition(
                [(r.draws, r.verdict == "fail") for r in peers] + shrunk.observations
            )
            # A pattern needs every entry, which a large case may not afford.
            if not diagnosis.patterns and shrunk.result and (small := shrunk.result.diagnosis):
                diagnosis.patterns = small.patterns
                diagnosis.hints = [f"in the smallest case, {hint}" for hint in small.hints]

    def run(self) -> Run:
        """The results so far, in the order of the plan."""
        results = [self._results[case.id] for case in self.cases if case.id in self._results]
        settings = self.settings.model_dump(exclude={"known", "out", "first_number", "skips_files", "is_as_configured"})
        environment = self._environment | {"seconds": round(time.monotonic() - self._start, 2)}
        is_complete = bool(self._environment) and len(results) == len(self.cases)
        return Run(environment, settings, results, is_complete, self._sweep)

    def decision(self) -> gate.Decision:
        groups, results, strict = plan.groups(self.ops, self.settings), self.run().results, self.settings.strict
        named = dict.fromkeys(group.op.name for group in groups if group.op.named)
        if self.settings.shard and self.settings.shard[1] > 1:
            return gate.of_shard(results, strict, named, {(op.name, *rest) for op, *rest in groups})
        return gate.decide(results, strict=strict, named=named)

    def _keep(self, result: Result) -> Result:
        known.mark(result, self.settings.known)
        self._results[result.id] = result
        return result

    def recover(self, runner: Runner, case: Case, lost: Lost) -> Result:
        """A worker that died took the case's draws with it, so another one draws them again."""
        drawn = runner.call(execute.draws, case, self.settings.timeout)
        result = Result.of(lost.cause).label(case) if isinstance(drawn, Lost) else drawn
        result.conclude(lost.cause, lost.reason)
        result.seconds = lost.seconds
        return result
