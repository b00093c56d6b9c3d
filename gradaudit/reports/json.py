"""The stored form of a run: strict JSON, which `report`, `diff`, `replay` and `--resume` read back."""

import json
import math
from functools import cache
from pathlib import Path
from typing import Any

from gradaudit.model.causes import Cause
from gradaudit.model.result import Result, Run
from gradaudit.support.errors import UsageError

SCHEMA_VERSION = 1


def render(run: Run) -> str:
    head = {"schema_version": SCHEMA_VERSION, "complete": run.complete, "sweep": plain(run.sweep)}
    head |= {"environment": plain(run.environment), "settings": plain(run.settings)}
    head |= {"outline": run.outline} if run.outline else {}
    # A line for each result keeps a large file quick to write and easy to grep.
    results = ",\n".join(f"    {line(result)}" for result in run.results)
    return json.dumps(head, indent=2).removesuffix("\n}") + f',\n  "results": [\n{results}\n  ]\n}}\n'


def line(result: Result) -> str:
    # Readers expect a number here. The worst entry and the reason say what was not finite.
    return encode(vars(result) | ({} if math.isfinite(result.max_error or 0) else {"max_error": None}))


def encode(value: Any, ensure_ascii: bool = True) -> str:
    try:
        # Several times faster than a walk in Python, which counts when Ctrl-C ends a long sweep.
        return _encoder(ensure_ascii).encode(value)
    except ValueError:
        return _encoder(ensure_ascii).encode(plain(value))


@cache
def _encoder(ensure_ascii: bool) -> json.JSONEncoder:
    return json.JSONEncoder(
        ensure_ascii=ensure_ascii, allow_nan=False, default=lambda value: getattr(value, "__dict__", None) or str(value)
    )


def plain(value: Any) -> Any:
    """JSON has no NaN or infinity, so they become the strings "nan", "inf" and "-inf"."""
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", None)
    return str(value) if fields is None else {key: plain(item) for key, item in fields.items()}


def read(path: Path) -> Run:
    try:
        data = json.loads(path.read_bytes())
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is cut short or is not JSON ({error})") from None
    if not isinstance(data, dict) or type(data.get("schema_version")) is not int or "results" not in data:
        raise UsageError(f"{path} is not a gradaudit results file")
    if data["schema_version"] > SCHEMA_VERSION:
        raise UsageError(
            f"{path} has schema version {data['schema_version']}, and this gradaudit reads up to {SCHEMA_VERSION}; "
            "install a newer one"
        )
    run: Run = validate(Run, data, path)
    for result in run.results:
        result.cause = result.cause or _cause_in_words(result)
    return run


def _cause_in_words(result: Result) -> Cause | None:
    """A file may have results with no cause. These two change a gate's message and a report's groups."""
    if result.verdict == "error" and "memory ran out" in result.reason:
        return Cause.OUT_OF_MEMORY
    return Cause.BACKWARD_RAISED if result.verdict == "fail" and "the backward pass raised" in result.reason else None


def validate(kind: type, data: Any, path: Path) -> Any:
    from pydantic import ValidationError  # slow to import, and only reading needs it

    try:
        return _adapter(kind).validate_python(data)
    except ValidationError as invalid:
        problem = invalid.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        raise UsageError(f"{path} is not a valid gradaudit results file: {where}: {problem['msg']}") from None


@cache
def _adapter(kind: type) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
