"""What a sweep will import, so that workers can load it ahead and a cluster can be sent it."""

from pathlib import Path

from gradaudit import frameworks
from gradaudit.ops import catalogue, imports, loading
from gradaudit.support.errors import UsageError
from gradaudit.sweep.selection import from_catalogue
from gradaudit.sweep.settings import Settings


def needs(settings: Settings) -> imports.Imports:
    """The user's files and the frameworks that a sweep will import, found without importing them."""
    scans = []
    for spec in settings.ops:
        if (path := imports.file_of(spec)) and not path.is_file():
            raise UsageError(f"{path}: no such file")
        if path and path.suffix.lower() == ".toml":
            ops = loading.in_file(path).values()
            targets = [
                t for op in ops for t in (op.target, op.reference, op.options.baseline, op.options.backward) if t
            ]
            scans += [imports.scan_target(target, [path.resolve().parent, Path.cwd()]) for target in targets]
            scans.append(imports.Imports({path.resolve()}, set()))
        elif path or loading.is_callable(spec):
            scans.append(imports.scan(path) if path else imports.scan_target(spec, [Path.cwd()]))
    needed = set().union(*(scan.frameworks for scan in scans))
    # An installed package can add ops, but loading it would import its framework into this process.
    pool = [] if loading.plugins() else list(catalogue.ops().values())
    if pool and (settings.tags or not scans or any(map(loading.is_name, settings.ops))):
        built_in = from_catalogue(
            pool, [spec for spec in settings.ops if loading.is_name(spec)], settings, partial=bool(scans)
        )
        for op, _ in built_in:
            frameworks.require(loading.backend_of(op))
            needed.add(loading.backend_of(op))
    scans += [imports.scan_target(target, [Path.cwd()]) for target in (settings.baseline, settings.backward) if target]
    return imports.Imports(set().union(*(scan.files for scan in scans)), needed)
