"""gradaudit run"""

from contextlib import suppress
from pathlib import Path

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from gradaudit import reports
from gradaudit.commands import output, signals
from gradaudit.model.result import Result, Run
from gradaudit.ops import catalogue
from gradaudit.reports import json, summary, terminal
from gradaudit.reports.journal import Journal
from gradaudit.support.errors import UsageError
from gradaudit.sweep import known
from gradaudit.sweep.audit import Audit
from gradaudit.sweep.settings import Settings

_QUICK_ROWS = 200  # a longer table takes more time to lay out than someone who pressed Ctrl-C will wait


def run(settings: Settings, *, resume: bool, verbose: bool, logs: bool) -> int:
    with output.claimed(settings.out_paths):
        return _run(settings, resume, verbose, logs)


def _run(settings: Settings, resume: bool, verbose: bool, logs: bool) -> int:
    journal = Journal(settings.out_paths)
    earlier = journal.earlier() if resume else []
    audit = Audit(settings, logs)
    interrupted, trouble = None, []
    try:
        with signals.interruptible():
            _sweep(audit, journal, earlier)
    except signals.Interrupted as signal:
        interrupted = signal.code
    except UsageError as error:
        if not audit.run().results:
            raise
        trouble.append(str(error))

    result = audit.run()
    kept = [path for path in settings.out_paths if not result.complete and _is_worth_more(path, result)]
    for path in (path for path in settings.out_paths if path not in kept):
        try:
            reports.write(result, path)
        except UsageError as error:
            trouble.append(str(error))
    if result.complete and not trouble:
        journal.remove()

    errors = output.console(stderr=True)
    hurried = interrupted and settings.format == "table"
    too_slow = hurried and len(result.results if verbose else {r.group for r in result.results}) > _QUICK_ROWS
    if not too_slow:
        output.print_run(result, settings.format, verbose)
    if too_slow or settings.format != "table":
        errors.print(terminal.text(summary.closing_line(result)))
    for path in kept:
        errors.print(terminal.text(f"{path} is from an earlier run, and was left as it was."))
    if interrupted:
        errors.print("Interrupted." + " Add --resume to continue." * bool(settings.out_paths))
        return interrupted
    _print_notes(audit, result)
    decision = audit.decision()
    output.print_errors([*trouble, decision.cause])
    return decision.code or 2 * bool(trouble)


def _is_worth_more(path: Path, unfinished: Run) -> bool:
    """Whether a file may hold a whole run's results. The journal has those of this one."""
    if path.suffix.lower() == ".json" and unfinished.results:
        with suppress(UsageError):
            return json.read(path).complete
    return path.exists()


def _sweep(audit: Audit, journal: Journal, earlier: list[Result]) -> None:
    console = output.console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), MofNCompleteColumn(), TimeElapsedColumn()
    # A debugger's prompt would be overdrawn.
    hidden = not console.is_terminal or audit.settings.in_process
    with Progress(*columns, console=console, transient=True, disable=hidden, redirect_stdout=False) as progress:
        bar = progress.add_task("Starting", total=None)
        with audit.started() as runner:
            reused = audit.reuse(earlier)
            journal.start(reused)
            if earlier:
                console.print(f"Resuming: {len(reused):,} of {len(audit.cases):,} cases are done.")
            if changed := len({result.id for result in earlier} & {case.id for case in audit.cases}) - len(reused):
                console.print(f"{changed:,} run again, since their code, settings or versions have changed.")
            progress.update(bar, description="Auditing", total=len(audit.cases), completed=len(reused))

            def finished(result: Result) -> None:
                journal.add(result)
                progress.advance(bar)

            audit.sweep(runner, finished)
            progress.update(bar, description="Shrinking failures")
            audit.explain(runner)


def _print_notes(audit: Audit, run: Run) -> None:
    entries = audit.settings.known if audit.settings.is_as_configured and not run.shard else ()
    stale = known.stale(run.results, entries, catalogue.ops()) if entries else []
    notes = [f"stale: the known failure of {', '.join(each.op)} matched no failure: {each.reason}" for each in stale]
    for note in [*audit.notes, *notes]:
        output.console(stderr=audit.settings.format != "table").print(terminal.text(note, "yellow"))
