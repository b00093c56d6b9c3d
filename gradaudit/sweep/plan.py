"""The cases of a sweep."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import NamedTuple

from gradaudit.model import names
from gradaudit.model.case import Case
from gradaudit.support.errors import UsageError
from gradaudit.sweep.selection import Selected
from gradaudit.sweep.settings import Settings

_MAX_SWEEP = 2_000_000


class Group(NamedTuple):
    op: Selected
    dtype: str
    mode: str
    execution: str


def groups(ops: Sequence[Selected], settings: Settings) -> list[Group]:
    """An op that has nothing of what was asked for is left out, unless it was asked for by itself."""
    executions = _among(settings.executions, names.EXECUTIONS)
    found = [Group(op, *rest) for op in ops for rest in product(dtypes(op, settings), _modes(op, settings), executions)]
    served = {group.op.bundle for group in found} - {""}
    for op in ops:
        if op.named and op.bundle not in served and (lack := lacking(op, settings)):
            raise UsageError(lack)
    if not found:
        raise UsageError("none of the ops has the dtypes and modes asked for")
    if (total := len(found) * settings.cases) > _MAX_SWEEP:
        raise UsageError(f"the sweep has {total:,} cases, and the limit is {_MAX_SWEEP:,}")
    return found


def cases(ops: Sequence[Selected], settings: Settings, stamps: Mapping[str, str] | None = None) -> list[Case]:
    index, count = settings.shard or (1, 1)
    shared, stamps = settings.per_case, stamps or {}
    return [
        Case(op.name, op.source, op.backend, dtype, mode, execution, number=n, stamp=stamps.get(op.name, ""), **shared)
        for position, ((op, dtype, mode, execution), n) in enumerate(product(groups(ops, settings), settings.numbers))
        if position % count == index - 1
    ]


def dtypes(op: Selected, settings: Settings) -> list[str]:
    # A function without a definition declares nothing, so any dtype may be asked of it.
    anything = (op.source.shapes or op.source.inputs) and "all" not in settings.dtypes
    return _among(settings.dtypes, names.DTYPES if anything else op.dtypes)


def lacking(op: Selected, settings: Settings) -> str | None:
    """Why the op has no case."""
    if not dtypes(op, settings):
        return f"'{op.name}' does not declare {', '.join(settings.dtypes)}; it has {', '.join(op.dtypes)}"
    if not _modes(op, settings):
        return f"'{op.name}' has nothing to check in mode {settings.modes[0]}; it has {', '.join(op.modes)}"
    return None


def _modes(op: Selected, settings: Settings) -> list[str]:
    """Every op has the derivatives that `all` leaves out."""
    return _among(settings.modes, op.modes) + [m for m in settings.modes if names.order(m) and m not in names.MODES]


def _among(asked: Sequence[str], offered: Sequence[str]) -> list[str]:
    return [item for item in offered if item in asked or "all" in asked]
