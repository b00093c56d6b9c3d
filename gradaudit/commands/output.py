"""Where a command's output goes."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rich.console import Console

from gradaudit import reports
from gradaudit.commands import stdio
from gradaudit.model.result import Run
from gradaudit.reports import files, screen, terminal
from gradaudit.support.errors import UsageError


def console(stderr: bool = False) -> Console:
    return screen.console(stdio.own(stderr))


@contextmanager
def claimed(paths: Iterable[Path]) -> Iterator[None]:
    """Refuse files that cannot be written, and keep other runs from them."""
    with ExitStack() as claims:
        for path in {os.path.realpath(path): path for path in paths}.values():
            reports.format_of(path)
            claims.enter_context(files.claimed(path))
        yield


def print_run(run: Run, form: str, verbose: bool) -> None:
    if form == "table":
        terminal.show(console(), run, verbose)
    else:
        print_text(reports.render(run, form))


def print_text(text: str) -> None:
    print(text, end="", file=stdio.own(), flush=True)


def print_errors(causes: Iterable[str]) -> None:
    for cause in filter(None, causes):
        console(stderr=True).print(screen.Unbroken(terminal.text(f"error: {cause}")))


def require_table_or_json(form: str) -> None:
    if form == "csv":
        raise UsageError("this command's formats are table and json")
