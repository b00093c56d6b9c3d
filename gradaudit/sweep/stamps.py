"""Digests of what results depend on, so that a resumed sweep and a merge take only results that belong together."""

import hashlib
import inspect
import json
import sys
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from gradaudit.model.result import Sweep
from gradaudit.ops import imports, loading, toml_ops
from gradaudit.support.errors import is_hand_written, is_users
from gradaudit.sweep import plan
from gradaudit.sweep.selection import Selected
from gradaudit.sweep.settings import Settings


def of_op(op: Selected, settings: Settings, environment: dict[str, Any]) -> str:
    """Runs where the op is loaded."""
    versions = [environment[key] for key in ("gradaudit", "python", "numpy", op.backend)]
    return _digest(_code(op, settings, binaries=True), op.source.shapes, settings.per_case, versions)


def of_sweep(ops: Sequence[Selected], settings: Settings, environment: dict[str, Any]) -> Sweep:
    """Shards run on several machines, so this leaves out paths, hardware and what each has compiled for itself."""
    groups = plan.groups(ops, settings)
    work = [(op.name, *rest) for op, *rest in groups], [(_code(op, settings, False), op.source.shapes) for op in ops]
    versions = environment["gradaudit"], [environment[op.backend].get("version") for op in ops]
    shared = settings.per_case | {"timeout": None, "device": settings.device.partition(":")[0]}
    rules = settings.strict, [entry.model_dump() for entry in settings.known]
    return Sweep(_digest(work, settings.cases, shared, rules, versions), len(groups) * settings.cases)


def _code(selected: Selected, settings: Settings, binaries: bool) -> list[Any]:
    op, home = loading.find(selected.source), imports.file_of(selected.source.spec)
    parts = [op.target, op.sampler, op.reference, op.gradient, op.options.baseline, settings.baseline]
    parts += [op.options.backward, settings.backward]
    modules = {module for part in parts if part for module in _modules(part)}
    files = {file for module in modules for file in _files(getattr(sys.modules.get(module), "__file__", None) or "")}
    # An installed package's other files go by its version.
    found: list[Any] = sorted(str(getattr(sys.modules.get(m.partition(".")[0]), "__version__", "")) for m in modules)
    if home and home.suffix.lower() == ".toml":
        found.append(toml_ops.table_of(home, op.name))  # not the whole file, whose known failures may change
    elif home:
        files |= _files(str(home.resolve()))
    found += [_content(Path(selected.source.inputs).expanduser())] if selected.source.inputs else []
    return [*found, *sorted(_content(file) for file in files if binaries or file.suffix == ".py")]


def _modules(part: Any) -> Iterable[str]:
    if isinstance(part, str):
        yield part.partition(":")[0].strip()
    part = inspect.unwrap(loading.resolve(part))
    # The class behind a method, and the function behind a partial.
    for each in (part, getattr(part, "__self__", None), getattr(part, "func", None)):
        if isinstance(module := getattr(each, "__module__", None), str):
            yield module


@cache
def _files(name: str) -> frozenset[Path]:
    if not (Path(name).is_file() and is_hand_written(name)):
        return frozenset()
    return frozenset(imports.scan(Path(name)).files if is_users(name) else [Path(name)])


@cache
def _content(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]
