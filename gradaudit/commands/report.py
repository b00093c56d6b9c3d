"""gradaudit report, which reads stored results and imports no framework."""

from pathlib import Path

from gradaudit import reports
from gradaudit.commands import output
from gradaudit.reports import json, summary, terminal
from gradaudit.sweep import gate, shards
from gradaudit.sweep.settings import Settings


def report(files: list[Path], settings: Settings, print_too: bool, verbose: bool, is_gate: bool) -> int:
    with output.claimed(settings.out_paths):
        run = shards.merge([json.read(path) for path in files])
        for path in settings.out_paths:
            reports.write(run, path)
    if print_too or not settings.out_paths:
        output.print_run(run, settings.format, verbose)
    else:
        output.console(stderr=True).print(terminal.text(summary.closing_line(run)))
    decision = gate.of_stored(run) if is_gate else gate.Decision(0)
    output.print_errors([decision.cause])
    return decision.code
