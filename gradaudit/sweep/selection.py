"""From what the user named to the ops that a sweep will run."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from gradaudit.model.case import Source
from gradaudit.ops import catalogue, imports, loading
from gradaudit.ops.definition import Op
from gradaudit.support.errors import UsageError, unknown
from gradaudit.sweep.settings import Settings


@dataclass(frozen=True)
class Selected:
    """What planning needs to know of an op. Plain data, unlike the op."""

    name: str
    source: Source
    backend: str
    dtypes: tuple[str, ...]
    modes: tuple[str, ...]
    tags: tuple[str, ...]
    named: bool  # outright, not through a glob or a tag
    bundle: str = ""  # the file or module that was named as a whole, if that brought the op in


def select(settings: Settings) -> list[Selected]:
    """Runs users' code, to load their definitions."""
    found: list[tuple[Op, Source, bool, str]] = []
    for spec in settings.ops:
        path = imports.file_of(spec)
        if path and "::" not in spec:
            if not (ops := loading.in_file(path)):
                raise UsageError(
                    f"{path} defines no op; see gradaudit.op, or name a function: {path}::NAME --shape 4,8"
                )
            found += [(op, Source(f"{spec}::{name}"), True, spec) for name, op in ops.items()]
        elif not loading.is_name(spec):
            defined = path and spec.rpartition("::")[2] in loading.in_file(path)
            backend = settings.backend or ("numpy" if settings.backward else None)
            source = Source(spec) if defined else Source(spec, settings.shapes, backend, settings.inputs)
            found.append((loading.find(source), source, True, ""))
    if settings.shapes and not any(source.shapes for _, source, _, _ in found):
        raise UsageError("--shape is for a function without a definition; to size a defined op, use --set")
    if settings.inputs and not any(source.inputs for _, source, _, _ in found):
        raise UsageError("--inputs is for a function without a definition, as in: mypkg.ops:gelu --inputs x.npz")
    wanted = [spec for spec in settings.ops if loading.is_name(spec)]
    if wanted or not settings.ops:
        pool = [*loading.installed().values(), *catalogue.ops().values()]
        for op, named in from_catalogue(pool, wanted, settings, partial=bool(found)):
            if catalogue.ops().get(op.name, op) is not op:
                raise UsageError(f"an installed package's op has the name of the built-in '{op.name}'; rename it")
            found.append((op, Source(op.name), named, ""))
    if settings.tags:
        found = [item for item in found if set(item[0].tags) & set(settings.tags)]
        if not found:
            raise UsageError(f"none of the ops named has the tag {' or '.join(settings.tags)}")

    selected: dict[str, Selected] = {}
    for op, source, named, bundle in found:
        own = Selected(op.name, source, loading.backend_of(op), op.dtypes, op.modes, op.tags, named, bundle)
        if settings.backward and own.backend != "numpy":
            raise UsageError(f"--backward is for a function in plain numpy, and '{op.name}' runs in {own.backend}")
        first = selected.setdefault(op.name, own)
        if named and not first.named:
            selected[op.name] = own
        if first.source != source and loading.find(first.source) is not op:
            raise UsageError(f"two ops are named '{op.name}': {first.source.spec} and {source.spec}")
    return list(selected.values())


def from_catalogue(pool: list[Op], wanted: list[str], settings: Settings, partial: bool) -> list[tuple[Op, bool]]:
    """The ops that names, globs and tags pick, and whether each was named outright."""
    tags = settings.tags or (() if settings.ops else ("core",))
    for tag in () if partial else tags:
        if not any(tag in op.tags for op in pool):
            raise unknown("tag", tag, {tag for op in pool for tag in op.tags})
    found = [] if settings.ops else [(op, False) for op in pool]
    for spec in wanted:
        matches = [op for op in pool if fnmatchcase(op.name.lower(), spec.lower())]
        if not matches:
            raise unknown("op", spec, [op.name for op in pool])
        found += [(op, op.name.lower() == spec.lower()) for op in matches]
    return [(op, named) for op, named in found if not tags or set(op.tags) & set(tags)]
