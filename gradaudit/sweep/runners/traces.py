"""What a task leaves on disk, so that it can be read after its worker has died."""

import signal
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

RETIRED = "Retired before the task began"
_TAIL_BYTES = 2**16
_TAIL_LINES = 12


@dataclass(frozen=True)
class Traces:
    output: Path  # all that the task printed
    state: Path  # the worker's process id; then its Python stack, if it crashed or ran out of time

    def worker(self) -> int | None:
        pid = _end_of(self.state).partition("\n")[0]
        return int(pid) if pid.isdecimal() else None

    def has_lost_its_worker(self) -> bool:
        return (pid := self.worker()) is not None and not psutil.pid_exists(pid)

    def was_declined(self) -> bool:
        return RETIRED in _end_of(self.state)

    def has_timed_out(self) -> bool:
        return "\nTimeout (" in _end_of(self.state)

    def last_words(self) -> str:
        """The last of what the task wrote, and of its stack only the user's own frames."""
        others = ("site-packages", "dist-packages", str(Path(__file__).parents[2]), sys.base_prefix, '"<')
        frames = [line.strip() for line in _end_of(self.state).splitlines() if line.startswith('  File "')]
        users = [line for line in frames if not any(part in line for part in others)]
        lines = [line[:300] for line in _end_of(self.output).splitlines() if line.strip()][-_TAIL_LINES:]
        opening = "; its output ends:" if lines else "; it was in:" if users else ""
        return "\n".join([opening, *lines, *users[:2]])

    def echo(self) -> None:
        with suppress(FileNotFoundError), self.output.open(errors="replace") as file:
            sys.stderr.writelines(file)

    def remove(self) -> None:
        self.output.unlink(missing_ok=True)
        self.state.unlink(missing_ok=True)


def ending(code: int) -> str:
    with suppress(ValueError):
        return f"died of {signal.Signals(-code).name}"
    return f"exited with code {code}"


def _end_of(path: Path) -> str:
    """A kernel that prints in an endless loop leaves gigabytes."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - _TAIL_BYTES))
        return file.read().decode(errors="replace")
    return ""
