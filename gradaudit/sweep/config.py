"""The settings in a TOML file, and where that file is found."""

import os
from pathlib import Path

from pydantic import Field

from gradaudit.ops import imports, tables, toml_ops
from gradaudit.sweep.known import Known
from gradaudit.sweep.settings import FileSettings, Settings


class _File(toml_ops.File):
    run: FileSettings = FileSettings()
    known: list[Known] = Field(default_factory=list)


def discover() -> Path | None:
    """The nearest gradaudit.toml, or pyproject.toml with a table for us, from here upwards."""
    for folder in (Path.cwd(), *Path.cwd().parents):
        own, shared = folder / "gradaudit.toml", folder / "pyproject.toml"
        if own.is_file():
            return Path(os.path.relpath(own))
        if shared.is_file() and b"gradaudit" in shared.read_bytes() and tables.section(shared) is not None:
            return Path(os.path.relpath(shared))
    return None


def settings(path: Path) -> Settings:
    """A file's settings. Its own op definitions count among the ops to run."""
    file = tables.read(path, _File)
    toml_ops.definitions(path)  # so that a mistake in them is reported before any work
    listed = [_beside(path, spec) if imports.file_of(spec) else spec for spec in file.run.ops]
    ops = [spec for spec in listed if spec not in file.ops] + [str(path)] * bool(file.ops)
    out = [_beside(path, str(name)) for name in file.run.out]
    return Settings().updated(**dict(file.run) | {"ops": ops, "out": out, "known": file.known})


def _beside(path: Path, spec: str) -> str:
    """A path in a file is relative to that file."""
    return os.path.normpath(path.parent / os.path.expanduser(spec))
