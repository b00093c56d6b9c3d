"""Values as users write them in TOML tables and flags, with errors that name the file and the key."""

import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, ValidationError

from gradaudit.model import names
from gradaudit.support.errors import UsageError, unknown


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


T = TypeVar("T", bound=Table)


def as_tuple(value: Any) -> Any:
    """One word stands for a list of one."""
    return (value,) if isinstance(value, str) else tuple(value) if isinstance(value, list) else value


def spelt(kind: str) -> AfterValidator:
    """Puts a list of dtypes, modes or executions in standard spelling."""
    return AfterValidator(partial(names.canonical_list, kind))


Words = Annotated[tuple[str, ...], BeforeValidator(as_tuple)]


def read(path: Path, model: type[T]) -> T:
    data = section(path)
    if data is None:
        raise UsageError(f"{path} has no [tool.gradaudit] table")
    try:
        return model.model_validate(data, strict=True)
    except ValidationError as invalid:
        raise UsageError("{}: {}: {}".format(path, *mistake(model, invalid))) from None


def section(path: Path) -> dict[str, Any] | None:
    """The part of a file that is ours."""
    try:
        data = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path}: not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(f"{path}: {error}") from None
    if path.name.lower() != "pyproject.toml":
        return data
    tools = data.get("tool")
    ours = tools.get("gradaudit") if isinstance(tools, dict) else None
    if not isinstance(ours, dict | None):
        raise UsageError(f"{path}: tool.gradaudit must be a table, not {ours!r}")
    return ours


def mistake(model: type[Table], invalid: ValidationError) -> tuple[str, str]:
    """The key at fault, and what is wrong with it."""
    # A misspelt key also shows as a missing one, and the spelling is the more useful news.
    problem = min(invalid.errors(), key=lambda error: error["type"] != "extra_forbidden")
    match problem["type"]:
        case "extra_forbidden":
            cause = _misspelt(model, problem["loc"])
        case "missing":
            cause = "this key is required"
        case "value_error":
            cause = str(problem["ctx"]["error"])
        case "tuple_type":  # TOML has no tuples
            cause = f"Input should be a valid list, not {problem['input']!r}"
        case _:
            cause = f"{problem['msg']}, not {problem['input']!r}"
    return ".".join(map(str, problem["loc"])), cause


@contextmanager
def at(path: Path, key: str) -> Iterator[None]:
    """Put the file and the key in front of an error."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{path}: {key}: {error}") from None


def _misspelt(model: Any, location: tuple[int | str, ...]) -> str:
    *parents, key = location
    for part in parents:
        model = model.model_fields[part].annotation if _is_table(model) else get_args(model)[-1]
        model = get_args(model)[0] if hasattr(model, "__metadata__") else model
    for name, field in model.model_fields.items():
        if _is_table(field.annotation) and key in field.annotation.model_fields:
            return f"this key belongs in the [{name}] table"
    return str(unknown("key", str(key), model.model_fields))


def _is_table(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, Table)
