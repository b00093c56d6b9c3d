"""Results as files: one module for each format."""

import importlib
from pathlib import Path

from gradaudit.model.result import Run
from gradaudit.reports.files import write_atomically
from gradaudit.support.errors import UsageError, unknown

_FORMATS = {".csv": "csv", ".json": "json", ".xml": "junit", ".html": "html", ".md": "markdown"}


def render(run: Run, form: str) -> str:
    return importlib.import_module(f"gradaudit.reports.{form}").render(run)


def format_of(path: Path) -> str:
    if path.suffix.lower() not in _FORMATS:
        raise UsageError(f"{path}: {unknown('ending', path.suffix, _FORMATS)}")
    return _FORMATS[path.suffix.lower()]


def write(run: Run, path: Path) -> None:
    # A file name that is not valid text can reach a reason as a lone surrogate.
    write_atomically(path, render(run, format_of(path)).encode(errors="replace"))
