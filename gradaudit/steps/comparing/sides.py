"""One side of a comparison: a command to run, or the folder that one was recorded into."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from gradaudit.model.step_record import Plan
from gradaudit.steps import noise
from gradaudit.steps.comparing import launch, record
from gradaudit.steps.comparing.comparison import Comparison
from gradaudit.steps.comparing.record import Record
from gradaudit.support.errors import UsageError

_PLAIN, _SHAKEN = "plain", "shaken"  # its two runs, each in a folder of its own


@dataclass(frozen=True)
class Launching:
    step: int
    timeout: float
    logs: bool
    starting: Callable[[str], None]  # is told of each run


@dataclass(frozen=True)
class Side:
    label: str
    folder: Path
    command: str | None

    @classmethod
    def of(cls, label: str, given: str, scratch: Path) -> "Side":
        if not given.strip():
            raise UsageError(f"{label} is empty; give a command in quotes, or the folder of a record")
        folder = Path(os.path.expanduser(given.strip()))
        return cls(label, folder, None) if os.path.isdir(folder) else cls(label, scratch / label, given)

    def plain(self, how: Launching) -> Record:
        return self._run(_PLAIN, 0, how)

    def shaken(self, precision: str, how: Launching) -> Record:
        return self._run(_SHAKEN, noise.amplitude(precision), how)

    def _run(self, name: str, shake: float, how: Launching) -> Record:
        if self.command:
            how.starting(f"{self.label}{', shaken' * bool(shake)}: {self.command}")
            (self.folder / name).mkdir(parents=True, exist_ok=True)
            plan = Plan(str((self.folder / name).resolve()), how.step, shake)
            launch.run(self.command, self.label, plan, how.timeout, how.logs)
        return record.read(self.folder / name, self.label)


def compared(a: Side, b: Side, how: Launching) -> Comparison:
    """The side that computes more coarsely is shaken first."""
    comparison = Comparison(a.plain(how), b.plain(how))
    order = sorted((0, 1), key=lambda side: comparison.records[side].precision != comparison.precision)
    for side in order:
        if comparison.needs_noise:
            comparison.measure(side, (a, b)[side].shaken(comparison.precision, how))
    return comparison


def keep(command: str, folder: Path, how: Launching) -> Record:
    """Each machine of a job calls it, and none may find another record in the folder."""
    if record.is_complete(folder / _PLAIN):
        raise UsageError(f"{folder} holds a record already; name another folder, or delete it")
    side = Side("the command", folder, command)
    try:
        side.shaken((found := side.plain(how)).precision, how)
    except OSError as error:
        raise UsageError(f"{folder}: {error.strerror}") from None
    return found
