"""What a sweep is asked to do. Each setting is declared here, with its default and its limits, and nowhere else."""

from math import inf
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, ValidationError

from gradaudit.model import names, options
from gradaudit.model.case import OPTIONS, TIMEOUT, Case
from gradaudit.ops import tables
from gradaudit.ops.tables import Table, Words, spelt
from gradaudit.support.errors import UsageError, unknown
from gradaudit.sweep.known import Known

_STDOUT_FORMATS = ("table", "csv", "json")
_PER_CASE = ("device", "seed", "large", "tolerance", "tf32", "allow", "timeout", *OPTIONS)  # which each case carries


def _count(name: str, most: int) -> AfterValidator:
    def within(value: int) -> int:
        if not 1 <= value <= most:
            raise UsageError(f"{name} must be from 1 to {most:,}, not {value}")
        return value

    return AfterValidator(within)


def _seconds(value: float) -> float:
    if not 0 < value < inf:
        raise UsageError(f"timeout must be a positive number of seconds, not {value}")
    return value


def _format(word: str) -> str:
    if word.strip().lower() not in _STDOUT_FORMATS:
        raise unknown("format", word, _STDOUT_FORMATS)
    return word.strip().lower()


def _tags(words: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(tag.lower() for tag in names.split(words))


class FileSettings(Table):
    """The settings that a config file's [run] table may hold."""

    ops: Words = ()
    tags: Annotated[Words, AfterValidator(_tags)] = ()
    dtypes: Annotated[Words, spelt("dtype")] = ("all",)
    modes: Annotated[Words, spelt("mode")] = ("value", "reverse")
    executions: Annotated[Words, spelt("execution")] = ("eager",)
    device: Annotated[str, AfterValidator(names.device)] = "cpu"
    cases: Annotated[int, _count("cases", 100_000)] = 20
    seed: int = 0
    set: dict[str, Any] = Field(default_factory=dict)
    large: bool = False
    tolerance: Annotated[float, AfterValidator(names.tolerance)] | None = None
    tf32: bool = False
    outputs: Annotated[Any, AfterValidator(lambda given: given if given is None else options.selectors(given))] = None
    rtol: Annotated[float, AfterValidator(options.share)] | None = None
    backward: str | None = None
    baseline: str | None = None
    within: Annotated[float, AfterValidator(options.factor)] | None = None
    method: Annotated[str | None, AfterValidator(options.method_named)] = None
    allow: Annotated[Words, AfterValidator(options.allowed)] = ()
    strict: bool = False
    jobs: Annotated[int, _count("jobs", 512)] | None = None
    timeout: Annotated[float, AfterValidator(_seconds)] = TIMEOUT
    scheduler: str | None = None
    out: Words = ()
    format: Annotated[str, AfterValidator(_format)] = "table"


class Settings(FileSettings):
    """With those that only flags can give, and a file's known failures."""

    shapes: tuple[tuple[int, ...], ...] = ()
    inputs: str | None = None
    backend: Annotated[str, AfterValidator(lambda word: names.canonical("backend", word))] | None = None
    in_process: bool = False
    shard: tuple[int, int] | None = None
    first_number: int = 0  # of the cases; a replay starts elsewhere
    known: tuple[Known, ...] = ()
    skips_files: bool = False  # the config lists definitions that this sweep does not load
    is_as_configured: bool = False  # no flag has changed what kinds of case the config asks for

    @property
    def numbers(self) -> range:
        return range(self.first_number, self.first_number + self.cases)

    @property
    def out_paths(self) -> list[Path]:
        return [Path(name).expanduser() for name in self.out]

    @property
    def per_case(self) -> dict[str, Any]:
        """The arguments of `Case` that all of a sweep's cases share."""
        return {name: getattr(self, name) for name in _PER_CASE} | {"pins": dict(self.set)}

    def updated(self, **given: Any) -> Self:
        """These settings with other values, as users write them. None leaves a value as it is.

        Pins add up, and so does what is allowed.
        """
        values = {name: value for name, value in given.items() if value is not None}
        values |= {"set": self.set | values.get("set", {}), "allow": self.allow + options.allowed(given.get("allow"))}
        try:
            return self.model_validate(dict(self) | values)
        except ValidationError as invalid:
            key, cause = tables.mistake(Settings, invalid)
            is_worded = invalid.errors()[0]["type"] == "value_error"
            raise UsageError(cause if is_worded else f"{key}: {cause}") from None

    def of_case(self, case: Case) -> Self:
        """The settings that plan `case` again."""
        return self.model_copy(
            update={name: getattr(case, name) for name in _PER_CASE}
            | {"ops": (case.source.spec,), "shapes": case.source.shapes, "backend": case.source.backend}
            | {"inputs": case.source.inputs}
            | {"dtypes": (case.dtype,), "modes": (case.mode,), "executions": (case.execution,)}
            | {"set": case.pins, "first_number": case.number}
        )
