"""From a command's flags to settings. A flag's parameter has the name of its setting."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from gradaudit.model import names
from gradaudit.ops import loading, tables, toml_ops
from gradaudit.support.errors import UsageError
from gradaudit.sweep import config
from gradaudit.sweep.settings import Settings


def alone(flags: Mapping[str, Any]) -> Settings:
    return Settings().updated(**parsed(flags))


def over_catalogue(flags: Mapping[str, Any]) -> Settings:
    """For a command that covers every op unless it is told otherwise."""
    return alone(flags if flags["ops"] or flags["tags"] else {**flags, "ops": ["*"]})


# Any other flag may change which cases fail.
_SAME_CASES = frozenset(
    {"ops", "tags", "cases", "seed", "strict", "jobs", "timeout", "scheduler", "in_process", "out", "format"}
)


def over_config(path: Path | None, flags: Mapping[str, Any]) -> Settings:
    """The flags on top of the config file, which is at `path` or else is looked for."""
    given = parsed(flags)
    ops = given.pop("ops", [])
    if given.get("inputs"):  # every case would have the same ones
        given.setdefault("cases", 1)
    # A TOML file named as an op brings its settings along.
    named = None if path else next((spec for spec in ops if spec.lower().endswith(".toml")), None)
    chosen = path or named
    path = Path(chosen).expanduser() if chosen else config.discover()
    result = config.settings(path) if path else Settings()
    if path and chosen and not tables.section(path) and not (given.get("tags") or (ops and not named)):
        raise UsageError(f"{path} has no settings and no ops; to audit the core ops, leave it out")
    if ops or given.get("tags"):
        own = {name: f"{path}::{name}" for name in toml_ops.definitions(path)} if path else {}
        specs = [item for spec in ops for item in (result.ops if spec == named else [own.get(spec, spec)])]
        skips_files = bool(ops) and any(not loading.is_name(spec) and spec not in specs for spec in result.ops)
        result = result.updated(ops=specs if ops else None, tags=None if named else (), skips_files=skips_files)
    flagged = result.updated(**given)
    is_same = all(getattr(flagged, name) == getattr(result, name) for name in given.keys() - _SAME_CASES)
    return flagged.updated(is_as_configured=is_same)


def over_known(path: Path | None, flags: Mapping[str, Any]) -> Settings:
    """For a command that takes from the config only what is accepted. Its files are those of `run`."""
    path = path.expanduser() if path else config.discover()
    file = config.settings(path) if path else Settings()
    return Settings(known=file.known, allow=file.allow, strict=file.strict).updated(**parsed(flags))


def parsed(flags: Mapping[str, Any]) -> dict[str, Any]:
    """The flags that are settings and were given, with the syntax that only a command line has taken apart."""
    syntax: dict[str, Callable[[Any], Any]] = {
        "ops": lambda words: [op for word in words for op in ([word] if os.path.exists(word) else names.split([word]))],
        "set": lambda words: dict(map(_pin, words)),
        "shapes": lambda words: list(map(_shape, words)),
        "shard": _shard,
    }
    given = {name: value for name, value in flags.items() if name in Settings.model_fields and value is not None}
    return {name: syntax[name](value) if name in syntax else value for name, value in given.items()}


def _pin(text: str) -> tuple[str, str]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not name or not value:
        raise UsageError(f"--set takes NAME=VALUE, not '{text}'")
    return name, value


def _shape(text: str) -> tuple[int, ...]:
    sizes = text.lower().strip(" ()[]").replace("x", " ").replace(",", " ").split()
    if not all(size.isdecimal() for size in sizes):
        raise UsageError(f"--shape takes sizes such as 4,8, not '{text}'")
    return tuple(map(int, sizes))


def _shard(text: str) -> tuple[int, int]:
    index, _, count = (part.strip() for part in text.partition("/"))
    if not (index.isdecimal() and count.isdecimal() and 1 <= int(index) <= int(count)):
        raise UsageError(f"shard takes I/N with I from 1 to N, not '{text}'")
    return int(index), int(count)
