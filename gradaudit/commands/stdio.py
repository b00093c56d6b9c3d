"""The command's own stdout and stderr, which an op cannot close or write into, and which never raise."""

import io
import os
import sys
from typing import Any, TextIO

_own: dict[bool, "_Stream"] = {}


class _Stream(io.TextIOWrapper):
    """After a failed write, it notes the error and discards the rest."""

    failure: OSError | None = None

    def write(self, text: str) -> int:
        self._guarded(super().write, text)
        return len(text)

    def flush(self) -> None:
        self._guarded(super().flush)

    def _guarded(self, action: Any, *arguments: Any) -> None:
        try:
            action(*arguments)
        except OSError as error:
            self.failure = self.failure or error
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self.fileno())


def install() -> None:
    for is_stderr, given in ((False, sys.stdout), (True, sys.stderr)):
        if isinstance(given, io.TextIOWrapper) and given in (sys.__stdout__, sys.__stderr__):
            copy = open(os.dup(given.fileno()), "wb")  # noqa: SIM115, it lasts as long as the process
            _own[is_stderr] = _Stream(copy, given.encoding, "backslashreplace", line_buffering=is_stderr)
    sys.stdout, sys.stderr = own(), own(stderr=True)


def own(stderr: bool = False) -> TextIO:
    return _own.get(stderr) or (sys.stderr if stderr else sys.stdout)


def lost_output() -> str | None:
    """Why stdout is incomplete. A reader that has closed its pipe, as `head` does, wanted no more."""
    if (stream := _own.get(False)) is None:
        return None
    stream.flush()
    is_lost = stream.failure and not isinstance(stream.failure, BrokenPipeError)
    return f"cannot write to stdout: {stream.failure.strerror}" if stream.failure and is_lost else None
