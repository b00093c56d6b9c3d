"""What the user asks of a search."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from gradaudit.model import options
from gradaudit.support.errors import UsageError
from gradaudit.sweep.known import Known


@dataclass(frozen=True)
class SearchOptions:
    budget: float | None = None  # seconds
    only: Sequence[str] = ()  # names or globs of units
    known: Sequence[Known] = ()
    allow: tuple[str, ...] = ()
    seed: int = 0

    def __post_init__(self) -> None:
        is_number = isinstance(self.budget, int | float) and not isinstance(self.budget, bool)
        if self.budget is not None and not (is_number and 0 < self.budget < math.inf):
            raise UsageError(f"budget must be a positive number of seconds, not {self.budget!r}")

    @classmethod
    def of(cls, budget: Any, only: Any, reasons: Any, allow: Any, seed: int) -> "SearchOptions":
        """From the arguments of `locate`."""
        if not (
            isinstance(reasons, Mapping) and all(isinstance(it, str) and it for pair in reasons.items() for it in pair)
        ):
            raise UsageError(f"known takes a dict from the names of units to reasons, not {reasons!r}")
        entries = [Known(op=(op,), reason=reason) for op, reason in reasons.items()]
        return cls(budget, [only] if isinstance(only, str) else list(only), entries, options.allowed(allow), int(seed))

    def covers(self, op: str) -> bool:
        return not self.only or any(fits(op, glob) for glob in self.only)


def fits(op: str, glob: str) -> bool:
    """A path stands for all that is under it."""
    op, glob = op.lower(), glob.strip().lower()
    return op == glob or any(fnmatchcase(op, form.format(glob)) for form in ("{}", "{}.*", "{}: *", "*: {}"))
