"""gradaudit locate"""

import gc
import io
import math
import multiprocessing
import os
import shlex
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from gradaudit.commands import output, signals, stdio
from gradaudit.frameworks.recording.loop import NON_FINITE
from gradaudit.frameworks.recording.recorder import Recorder
from gradaudit.frameworks.recording.units import Recording
from gradaudit.locating import culprit_file, script
from gradaudit.locating.script import Script
from gradaudit.locating.search import Search
from gradaudit.locating.search_options import SearchOptions
from gradaudit.model.result import Result, Run
from gradaudit.model.step_report import Report
from gradaudit.reports import bar, files, screen, terminal, tree
from gradaudit.reports import write as write_report
from gradaudit.support.errors import UsageError
from gradaudit.sweep import gate, survey
from gradaudit.sweep.settings import Settings

_exit = os._exit  # before it is kept from the script
_PATIENCE = 10  # seconds, for ranks whose own step may not have failed


@dataclass
class Locate:
    script: Script
    settings: Settings
    options: SearchOptions
    save: Path
    verbose: bool
    logs: bool
    _home: Path = field(default_factory=Path.cwd)  # the script may leave it
    _start: float = field(default_factory=time.monotonic)
    _claims: ExitStack = field(default_factory=ExitStack)

    def run(self) -> int:
        """Returns only if the script has no step to audit."""
        # With another format, stdout is for that alone.
        scripts_output = stdio.own(stderr=self.settings.format != "table")
        try:
            with self._claims, signals.interruptible(), redirect_stdout(scripts_output):
                self._claims.enter_context(output.claimed(self.settings.out_paths if not _rank() else []))
                script.run(self.script, self._finish, self._refuse)
        except signals.Interrupted as signal:
            return signal.code
        except script.ScriptError as error:
            for place in error.places:
                output.console(stderr=True).print(screen.Unbroken(terminal.text(f"  {place}")))
            raise

    def _refuse(self, why: str) -> NoReturn:
        output.print_errors([why])
        self._leave(2)

    def _finish(self, recorder: Recorder, conclude: Callable[[], Recording]) -> NoReturn:
        code = 2
        try:
            code = self._audit(recorder, conclude())
        except UsageError as error:
            output.print_errors([str(error)])
        except signals.Interrupted as signal:
            code = signal.code
        except Exception:
            traceback.print_exc(file=stdio.own(stderr=True))
        finally:
            self._leave(code)

    def _leave(self, code: int) -> NoReturn:
        """The script never gets its turn again: its `finally` or `atexit` might save over a checkpoint."""
        try:
            if lost := stdio.lost_output():
                output.print_errors([lost])
                code = code or 2
            self._claims.close()
            for child in multiprocessing.active_children():  # such as a data loader's
                child.kill()
            for file in (item for item in gc.get_objects() if issubclass(type(item), io.IOBase)):
                with suppress(Exception):  # it is closed
                    if file.writable():
                        file.flush()
        finally:
            _exit(code)

    def _audit(self, recorder: Recorder, recording: Recording) -> int:
        begun, search, interrupted = time.monotonic(), Search(recorder, recording, self.options), 0
        sys.stdout.flush()
        with ExitStack() as scope:
            starting = scope.enter_context(bar.shown(stdio.own(stderr=True), search.total))
            for redirect in () if self.logs else (redirect_stdout, redirect_stderr):
                scope.enter_context(redirect(io.StringIO()))
            try:
                # A new thread is outside whatever the script has entered, such as autocast or a tape.
                ThreadPoolExecutor(1).submit(search.run, starting).result()
            except signals.Interrupted as signal:
                interrupted = signal.code
        os.chdir(self._home)
        if interrupted:
            self._show(recorder, search, recording.step, is_complete=False)
            return interrupted
        patience = _PATIENCE + time.monotonic() - begun if recording.has_failed else math.inf
        search.subjects.merge(ranks := recorder.of_all_ranks(search.subjects.outcomes(), patience))
        is_first = len(ranks) == 1 or _rank() == min(ranks)
        code = self._show(recorder, search, recording.step, is_complete=True) if is_first else 0
        stdio.own().flush()
        # A launcher ends all ranks when one fails, so none leaves before the report is out.
        return max(recorder.of_all_ranks(code, patience).values())

    def _show(self, recorder: Recorder, search: Search, step: int, is_complete: bool) -> int:
        report, results, trouble = search.report(), search.subjects.results(), list[str]()
        environment = survey.environment([recorder.backend], self.settings)
        environment |= {"seconds": round(time.monotonic() - self._start, 2)}
        settings = {"script": self.script.name, "args": list(self.script.args), "strict": self.settings.strict}
        commands = {each.op: self._command(recorder, search, report, each, step, trouble) for each in report.culprits}
        run = Run(environment, settings, results, is_complete, outline=tree.outline(report, commands))
        for path in (path for path in self.settings.out_paths if is_complete or not path.exists()):
            try:
                write_report(run, path)
            except UsageError as error:
                trouble.append(str(error))
        if self.settings.format == "table":
            tree.show(output.console(), report, commands, self.verbose)
        else:
            output.print_run(run, self.settings.format, self.verbose)
            output.console(stderr=True).print(terminal.text(tree.closing_line(report)))
        decision = gate.of_step(results, self.settings.strict)
        output.print_errors([*trouble, decision.cause] if is_complete else [])
        return decision.code or 2 * bool(trouble)

    def _command(
        self, recorder: Recorder, search: Search, report: Report, culprit: Result, step: int, trouble: list[str]
    ) -> str:
        """The one that checks a culprit alone, on its tensors if it has some to save."""
        subject = search.subjects[culprit.op]
        # A step that was only watched for a NaN has no units yet.
        chosen = [] if subject.check and self.script.step == NON_FINITE else ["--only", culprit.op]
        words = self.script.command(*chosen, step=step)
        if not (subject.check or subject.is_of_another_rank):
            try:
                taken = report.saved.values()
                path, spec = culprit_file.save(recorder.backend, subject.unit, self.save, taken, files.write_into)
                report.saved[culprit.op] = path
                mode = ["--mode", culprit.mode] * (culprit.mode != "reverse")
                words = ["run", spec, "--inputs", path, "--dtype", culprit.dtype, *mode] if spec else words
            except UsageError as error:
                trouble.append(str(error))
        return shlex.join(["gradaudit", *words])


def _rank() -> int:
    return int(os.environ.get("RANK", 0))
