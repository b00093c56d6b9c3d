"""gradaudit locate"""

import io
import multiprocessing
import os
import shlex
import sys
import time
import traceback
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from gradaudit.commands import output, signals, stdio
from gradaudit.frameworks.recording.recorder import Recorder
from gradaudit.frameworks.recording.units import Recording
from gradaudit.locating import culprit_file, script
from gradaudit.locating.search import Search
from gradaudit.locating.search_options import SearchOptions
from gradaudit.model.result import Run
from gradaudit.model.step_report import Report
from gradaudit.reports import bar, files, screen, terminal, tree
from gradaudit.reports import write as write_report
from gradaudit.support.errors import UsageError
from gradaudit.sweep import gate, survey
from gradaudit.sweep.settings import Settings


@dataclass
class Locate:
    path: Path
    args: Sequence[str]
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
                self._claims.enter_context(output.claimed(self.settings.out_paths))
                script.run(self.path, self.args, self._finish)
        except signals.Interrupted as signal:
            return signal.code
        except script.ScriptError as error:
            for place in error.places:
                output.console(stderr=True).print(screen.Unbroken(terminal.text(f"  {place}")))
            raise

    def _finish(self, recorder: Recorder, recording: Recording) -> NoReturn:
        """The script never gets its turn again: its `finally` or `atexit` might save over a checkpoint."""
        code = 2
        try:
            code = self._audit(recorder, recording)
        except UsageError as error:
            output.print_errors([str(error)])
        except signals.Interrupted as signal:
            code = signal.code
        except Exception:
            traceback.print_exc(file=stdio.own(stderr=True))
        finally:
            if lost := stdio.lost_output():
                output.print_errors([lost])
            self._claims.close()
            for child in multiprocessing.active_children():  # such as a data loader's
                child.kill()
            stdio.own(stderr=True).flush()
            os._exit(code or 2 * bool(lost))

    def _audit(self, recorder: Recorder, recording: Recording) -> int:
        search, interrupted = Search(recorder, recording, self.options), 0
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
        report, trouble = search.report(), list[str]()
        results = [*report.results, *search.gaps()]
        environment = survey.environment([recorder.backend], self.settings)
        settings = {"script": str(self.path), "args": list(self.args), "strict": self.settings.strict}
        run = Run(
            environment | {"seconds": round(time.monotonic() - self._start, 2)}, settings, results, not interrupted
        )
        commands = self._save(recorder, search, report, trouble)
        for path in (
            self.settings.out_paths if not interrupted else (p for p in self.settings.out_paths if not p.exists())
        ):
            try:
                write_report(run, path)
            except UsageError as error:
                trouble.append(str(error))
        if self.settings.format == "table":
            tree.show(output.console(), report, commands, self.verbose)
        else:
            output.print_run(run, self.settings.format, self.verbose)
            output.console(stderr=True).print(terminal.text(tree.closing_line(report)))
        decision = gate.decide(results, strict=self.settings.strict)
        output.print_errors([] if interrupted else [*trouble, decision.cause])
        return interrupted or decision.code or 2 * bool(trouble)

    def _save(self, recorder: Recorder, search: Search, report: Report, trouble: list[str]) -> dict[str, str]:
        """Each culprit's tensors. Returns the command that checks it alone."""
        commands = {}
        for culprit in report.culprits:
            saved = culprit_file.saved(recorder.backend, search.call_of(culprit))
            words = ["locate", str(self.path), "--only", culprit.op, *["--"] * bool(self.args), *self.args]
            try:
                report.saved[culprit.op] = path = str(files.write_into(self.save, saved.name, saved.content))
                words = ["run", saved.spec, "--inputs", path, "--dtype", culprit.dtype] if saved.spec else words
            except UsageError as error:
                trouble.append(str(error))
            commands[culprit.op] = shlex.join(["gradaudit", *words])
        return commands
