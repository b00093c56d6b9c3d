"""Results appended as they arrive, so that even a killed sweep can be resumed."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gradaudit.model.result import Result
from gradaudit.reports import json as stored
from gradaudit.reports.files import beside, write_atomically
from gradaudit.support.errors import UsageError


class Journal:
    """Kept beside the first output file until the sweep is complete."""

    def __init__(self, outputs: Sequence[Path]) -> None:
        self._stored = [path for path in outputs if path.suffix.lower() == ".json"]
        first = [*self._stored, *outputs][:1]
        self._path = beside(first[0], "{}.partial") if first else None

    def earlier(self) -> list[Result]:
        if self._path is None:
            raise UsageError("--resume needs the --out file of the sweep that it continues")
        if not self._path.exists():
            return next((stored.read(path).results for path in self._stored if path.exists()), [])
        results = []
        for line in self._path.read_bytes().splitlines():
            with suppress(ValueError):  # a kill can cut the last line short; that case runs again
                results.append(stored.validate(Result, json.loads(line), self._path))
        return results

    def start(self, results: Sequence[Result]) -> None:
        if self._path:
            write_atomically(self._path, "".join(f"{stored.line(result)}\n" for result in results).encode())

    def add(self, result: Result) -> None:
        if self._path:
            # A full disk must not end the sweep: its results can still reach the screen.
            with suppress(OSError), self._path.open("a", encoding="utf-8") as file:
                file.write(f"{stored.line(result)}\n")

    def remove(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)
