"""A progress bar over the units of a model."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from gradaudit.model.prose import printable
from gradaudit.reports import screen


@contextmanager
def shown(stream: TextIO, total: int) -> Iterator[Callable[[int, str], None]]:
    """On a terminal only. Tell it how many units are done, and which is next."""
    console = screen.console(stream)
    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task("", total=total)
        yield lambda done, op: progress.update(task, completed=done, description=printable(op))
