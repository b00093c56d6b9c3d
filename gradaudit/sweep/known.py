"""Failures that are understood, and should not gate."""

from collections import Counter
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from math import inf
from typing import Annotated, Any

from pydantic import Field, ValidationInfo, field_validator

from gradaudit.model import names
from gradaudit.model.faults import faults_of
from gradaudit.model.result import FINDINGS, Fault, Result
from gradaudit.ops.tables import Table, Words
from gradaudit.support.errors import UsageError, unknown

_NO_PATTERN = "none"
_CURED = 20  # cases of each op, dtype, mode and execution, which is what a sweep draws by default


class Known(Table):
    """One `[[known]]` entry. An empty field matches anything."""

    op: Words
    reason: Annotated[str, Field(min_length=1)]
    dtype: Words = ()
    mode: Words = ()
    execution: Words = ()
    where: dict[str, Any] = Field(default_factory=dict)  # for each draw a value, a list, or {min, max}
    input: Words = ()  # names or globs of the inputs whose gradients are wrong
    pattern: Words = ()
    message: str = ""  # a piece of the fault's reason

    @field_validator("dtype", "mode", "execution")
    @classmethod
    def _spelt(cls, words: tuple[str, ...], field: ValidationInfo) -> tuple[str, ...]:
        return words and names.canonical_list(str(field.field_name), words)

    @field_validator("pattern")
    @classmethod
    def _named(cls, words: tuple[str, ...]) -> tuple[str, ...]:
        spelt, valid = [word.lower().replace("_", "-") for word in names.split(words)], (*names.PATTERNS, _NO_PATTERN)
        if wrong := [word for word in spelt if word not in valid]:
            raise unknown("pattern", wrong[0], valid)
        return tuple(spelt)

    @field_validator("where")
    @classmethod
    def _bounded(cls, where: dict[str, Any]) -> dict[str, Any]:
        for name, wanted in where.items():
            for key, bound in wanted.items() if isinstance(wanted, dict) else ():
                if key not in ("min", "max"):
                    raise unknown(f"key in {name}:", key, ["min", "max"])
                if not isinstance(bound, int | float):
                    raise UsageError(f"{name}.{key} must be a number, not {bound!r}")
        return where

    def covers(self, result: Result) -> bool:
        """Whether the result is of a case that this entry speaks of, whatever its verdict."""
        fields = ((self.dtype, result.dtype), (self.mode, result.mode), (self.execution, result.execution))
        draws = result.draws
        return (
            _is_among(result.op, self.op)
            and all(not allowed or "all" in allowed or value in allowed for allowed, value in fields)
            and all(name in draws and _fits(draws[name], wanted) for name, wanted in self.where.items())
        )

    def explains(self, result: Result, fault: Fault) -> bool:
        # That float32 passes says nothing of a fault's shape.
        patterns = fault.patterns + [_NO_PATTERN] * (set(fault.patterns) <= {"precision"})
        return (
            self.covers(result)
            # The result's own reason is the first fault's, and may have more words before it.
            and self.message in (result.reason if result.reason.endswith(fault.reason) else fault.reason)
            and (not self.input or _is_among(fault.input, self.input))
            and (not self.pattern or any(pattern in self.pattern for pattern in patterns))
        )

    def absent(self, ops: Sequence[str]) -> list[str]:
        """The entry's names and globs that fit none of these ops."""
        return [glob for glob in self.op if not any(_is_among(op, [glob]) for op in ops)]


def mark(result: Result, known: Sequence[Known]) -> None:
    """A failure is known only if each of its faults is."""
    faults = faults_of(result) if result.verdict in FINDINGS else []
    reasons = [next((entry.reason for entry in known if entry.explains(result, fault)), "") for fault in faults]
    for fault, reason in zip(faults, reasons, strict=True):
        fault.known = bool(reason)
    result.known = "; ".join(dict.fromkeys(reasons)) if reasons and all(reasons) else None


def stale(results: Sequence[Result], known: Sequence[Known], other_ops: Iterable[str] = ()) -> list[Known]:
    """The entries that can go, by a sweep that is as wide as its config."""
    unrun = set(other_ops) - {result.op for result in results}
    known = [entry for entry in known if not any(_is_among(op, entry.op) for op in unrun)]
    return [entry for entry in known if _is_cured(entry, [result for result in results if entry.covers(result)])]


def _is_cured(entry: Known, covered: Sequence[Result]) -> bool:
    """Many defects strike only some draws, so each kind of case that the entry speaks of must pass many times."""
    ran = [result for result in covered if result.verdict != "unsupported"]
    if any(result.verdict != "pass" and (not result.known or entry.reason in result.known) for result in ran):
        return False
    fields = {"dtype": entry.dtype, "mode": entry.mode, "execution": entry.execution}
    is_all_run = all({*named} - {"all"} <= {getattr(r, field) for r in covered} for field, named in fields.items())
    return is_all_run and min(Counter(result.group for result in ran).values(), default=0) >= _CURED


def _is_among(name: str, globs: Sequence[str]) -> bool:
    # A name such as params['w'] is no glob.
    return any(name == glob or fnmatchcase(name.lower(), glob.lower()) for glob in globs)


def _fits(value: Any, wanted: Any) -> bool:
    if isinstance(wanted, dict):
        return isinstance(value, int | float) and wanted.get("min", -inf) <= value <= wanted.get("max", inf)
    # TOML has no null, so None is written as text.
    return any(
        value == option or str(value) == option for option in [wanted, *(wanted if isinstance(wanted, list) else [])]
    )
