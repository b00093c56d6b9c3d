"""What a definition file imports, found without running it."""

import ast
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gradaudit import frameworks

# On a cluster's worker, the folder that holds copies of the user's files under their original paths.
mirror: Path | None = None


class Imports(NamedTuple):
    files: set[Path]  # the file itself, and the user's own files that it needs
    frameworks: set[str]


def file_of(spec: str) -> Path | None:
    """The file in FILE or FILE::NAME."""
    path = Path(spec.partition("::")[0])
    if path.suffix.lower() not in (".py", ".toml"):
        return None
    return mirrored(mirror, path) if mirror and path.is_absolute() else path.expanduser()


def mirrored(folder: Path, path: Path) -> Path:
    return folder.joinpath(*path.parts[1:])


def root_of(path: Path) -> Path:
    """The folder that must be on the import path: the one above the file's outermost package."""
    return next(folder for folder in path.parents if not (folder / "__init__.py").is_file() or folder == folder.parent)


def scan(path: Path) -> Imports:
    path = path.resolve()
    root = root_of(path)
    found = Imports({path, *path.parent.glob("*.so")}, set())
    _follow([path.relative_to(root).parts[0]] if root != path.parent else [], [root], found)
    _follow(_imported(path), [root, Path.cwd()], found)
    return found


def scan_target(target: str, folders: list[Path]) -> Imports:
    """For "module:name", with the module perhaps in one of `folders`."""
    found = Imports(set(), set())
    _follow([target.partition(":")[0].strip()], folders, found)
    return found


def _follow(modules: list[str], folders: list[Path], found: Imports) -> None:
    """Keras names no framework: a file may choose one for it, and loading TensorFlow ahead would come first."""
    for top in {module.partition(".")[0] for module in modules} - {"", "gradaudit", "keras"}:
        if framework := frameworks.of_module(top):
            found.frameworks.add(framework)
            continue
        for folder in folders:
            package = [file for pattern in ("*.py", "*.so") for file in (folder / top).rglob(pattern)]
            for file in {folder / f"{top}.py", *package} - found.files:
                if file.is_file():
                    found.files.add(file)
                    _follow(_imported(file), folders, found)


def _imported(path: Path) -> list[str]:
    # A file that cannot be parsed is reported when it is imported.
    with suppress(SyntaxError, ValueError, OSError):
        nodes = list(ast.walk(ast.parse(path.read_bytes())))
        plain = [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
        return plain + [node.module or "" for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    return []
