"""gradaudit compare"""

import math
import tempfile
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import count
from pathlib import Path

from gradaudit import reports
from gradaudit.commands import output, signals, stdio
from gradaudit.model.prose import counted
from gradaudit.model.result import Run
from gradaudit.reports import bar, comparison, screen, terminal
from gradaudit.steps.comparing import sides
from gradaudit.steps.comparing.launch import JobError
from gradaudit.steps.comparing.record import Record
from gradaudit.steps.comparing.sides import Launching, Side
from gradaudit.support.errors import UsageError
from gradaudit.sweep import gate, known, survey
from gradaudit.sweep.settings import Settings

_PATIENCE = 3600  # seconds, for one run


def compare(
    given: list[str],
    settings: Settings,
    step: int | None,
    limit: float | None,
    keep: Path | None,
    verbose: bool,
    logs: bool,
) -> int:
    if len(given) != (1 if keep else 2):
        wanted = "--record takes one command" if keep else "compare takes two commands"
        raise UsageError(f"{wanted}, each in quotes, and was given {counted(len(given), 'argument')}")
    if step is not None and step < 1:
        raise UsageError(f"--step takes a number from 1, not {step}")
    if limit is not None and not 0 < limit < math.inf:
        raise UsageError(f"--timeout takes a positive number of seconds, not {limit:g}")
    try:
        with signals.interruptible(), output.claimed(settings.out_paths), tempfile.TemporaryDirectory() as scratch:
            if keep:
                with _launching(2, step, limit, logs) as how:
                    said = _described(sides.keep(given[0], keep.expanduser(), how))
                output.console().print(terminal.text(f"Recorded {said} in {keep}."))
                return 0
            pair = [Side.of(label, each, Path(scratch)) for label, each in zip("AB", given, strict=True)]
            if step is None:  # a record has its own
                stored = (side.plain(Launching(1, 0, False, print)) for side in pair if not side.command)
                step = next((record.ranks[0].step for record in stored), None)
            return _compare(given, pair, settings, _launching(3, step, limit, logs), verbose)
    except signals.Interrupted as signal:
        return signal.code
    except JobError as error:
        for line in error.output:
            output.console(stderr=True).print(screen.Unbroken(terminal.text(f"  {line}")))
        raise


@contextmanager
def _launching(runs: int, step: int | None, limit: float | None, logs: bool) -> Iterator[Launching]:
    done = count()
    with bar.shown(stdio.own(stderr=True), runs) as starting:
        yield Launching(step or 1, limit or _PATIENCE, logs, lambda run: starting(min(next(done), runs - 1), run))


def _compare(
    given: list[str], pair: list[Side], settings: Settings, launching: AbstractContextManager[Launching], verbose: bool
) -> int:
    start = time.monotonic()
    with launching as how:
        found = sides.compared(pair[0], pair[1], how)
    results = found.results()
    for result in results:
        known.mark(result, settings.known)
    heading = [
        f"{side.label}: {text} ({_described(each)})"
        for side, text, each in zip(pair, given, found.records, strict=True)
    ]
    environment = survey.environment([], settings) | {"seconds": round(time.monotonic() - start, 2)}
    environment["device"] = found.records[1].ranks[0].device
    stored = {"commands": given, "step": found.records[0].ranks[0].step, "strict": settings.strict}
    run = Run(environment, stored, results, outline=comparison.outline(results, heading))
    for path in settings.out_paths:
        reports.write(run, path)
    if settings.format == "table":
        comparison.show(output.console(), results, heading, verbose)
    else:
        output.print_run(run, settings.format, verbose)
        output.console(stderr=True).print(terminal.text(comparison.closing_line(results)))
    decision = gate.of_step(results, settings.strict)
    output.print_errors([found.obstacle or decision.cause])
    return decision.code


def _described(record: Record) -> str:
    passes = counted(record.passes, "backward pass", "es")
    return f"step {record.ranks[0].step:,} on {counted(len(record.ranks), 'rank')}, {passes}, {record.precision}"
