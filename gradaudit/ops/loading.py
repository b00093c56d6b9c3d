"""Finding an op's definition: in the catalogue, an installed package, a Python or TOML file, or nowhere."""

import importlib
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from contextlib import chdir
from dataclasses import replace
from functools import cache, reduce
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from gradaudit import frameworks
from gradaudit.model import names
from gradaudit.model.advice import Way
from gradaudit.model.arguments import Args
from gradaudit.model.case import Source
from gradaudit.model.options import Options
from gradaudit.ops import catalogue, imports, inputs, toml_ops
from gradaudit.ops.definition import Op
from gradaudit.ops.draw import Draw
from gradaudit.support import reach
from gradaudit.support.errors import UsageError, describe, unknown
from gradaudit.support.seeds import stable_seed


def is_callable(spec: str) -> bool:
    return ":" in spec and not imports.file_of(spec)


def is_name(spec: str) -> bool:
    """Whether it is a name or a glob in the catalogue."""
    return not imports.file_of(spec) and not is_callable(spec)


def ways(source: Source) -> tuple[Way, ...]:
    """How the user of a command can say more about this op."""
    if source.shapes or source.inputs or not (path := imports.file_of(source.spec)):
        return ("flags",)
    return "flags", "definition" if path.suffix.lower() == ".py" else "toml"


@cache
def find(source: Source) -> Op:
    if path := imports.file_of(source.spec):
        ops, name = in_file(path), source.spec.rpartition("::")[2]
        if name in ops:
            return ops[name]
        home = _import_file(path) if path.suffix.lower() == ".py" else None
        if callable(target := reduce(lambda owner, key: getattr(owner, key, None), name.split("."), home)):
            return _undefined(source, name, target)
        raise unknown(f"op in {path}:", name, ops)
    if is_callable(source.spec):
        return _undefined(source, source.spec.rpartition(":")[2], resolve(source.spec))
    ops = catalogue.ops() if source.spec in catalogue.ops() else installed()
    if source.spec not in ops:
        raise unknown("op", source.spec, [*catalogue.ops(), *ops])
    return ops[source.spec]


@cache
def in_file(path: Path) -> dict[str, Op]:
    """The ops that a file defines, by name."""
    if path.suffix.lower() == ".py":
        return catalogue.collect(_import_file(path))
    if not path.is_file():
        raise UsageError(f"{path}: no such file")
    _add_to_path(Path.cwd())
    _add_to_path(path.resolve().parent)
    return toml_ops.definitions(path)


def plugins() -> EntryPoints:
    return entry_points(group="gradaudit.ops")


@cache
def installed() -> dict[str, Op]:
    """The ops that packages add. An entry point names an op, or a module that defines some."""
    places = []
    for point in plugins():
        loaded = _as_users_code(f"the entry point '{point.name}'", point.load)
        places += [
            (point.value, op) for op in ([loaded] if isinstance(loaded, Op) else catalogue.collect(loaded).values())
        ]
    return catalogue.by_name(places, ", which are entry points")


def resolve(target: Any) -> Any:
    """A callable, from itself or from "module:attribute"."""
    if not isinstance(target, str):
        return target
    module_name, _, path = (part.strip() for part in target.partition(":"))
    if not path:
        raise UsageError(f"the target '{target}' must have the form module:name")
    if framework := frameworks.of_module(module_name):
        frameworks.require(framework)
    if str(Path.cwd()) not in sys.path:
        _add_to_path(Path.cwd())
    module = _as_users_code(f"importing {module_name}", lambda: importlib.import_module(module_name))

    def attribute(owner: Any, name: str) -> Any:
        if not hasattr(owner, name):
            raise unknown(f"name in '{target}':", name, dir(owner))
        return getattr(owner, name)

    found = reduce(attribute, path.split("."), module)
    if not callable(found):
        raise UsageError(f"the target '{target}' is not callable")
    return found


def backend_of(op: Op) -> str:
    """The framework that an op is written in. Ops that name it are not imported to find out."""
    if op.backend or op.options.backward is not None:
        return op.backend or "numpy"
    # Keras may take its framework from a file, and only says so once it is imported.
    is_named = isinstance(op.target, str) and not op.target.strip().startswith("keras")
    if is_named and (name := frameworks.of_module(op.target.partition(":")[0])):
        return name
    code = [resolve(op.target), op.sampler]
    return frameworks.written_in(code, beside=code) or frameworks.DEFAULT


def _undefined(source: Source, name: str, target: Callable[..., Any]) -> Op:
    if not source.inputs:
        return _from_shapes(source, name, target)
    if source.shapes:
        raise UsageError("--inputs and --shape both say what the arguments are; give one of them")
    given = inputs.read(Path(source.inputs).expanduser(), target)
    options = Options(outputs=tuple(given.upstream), cotangent=tuple(given.upstream.values()))
    is_usable = all(np.isfinite(array).all() for array in given.upstream.values()) and given.upstream
    options = options if is_usable else replace(options, cotangent=None)
    return Op(
        name, target, lambda draw: given.cast(draw.dtype), (given.dtype,), backend=source.backend, options=options
    )


def _from_shapes(source: Source, name: str, target: Callable[..., Any]) -> Op:
    if not source.shapes:
        raise UsageError(
            f"'{source.spec}' has no definition, so it needs one --shape for each input, as in --shape 4,8, "
            "or --inputs FILE"
        )
    # Stored cases were drawn under the names in the signature, which `Function.apply` hides.
    count = len(source.shapes)
    drawn = list(
        zip(reach.signature_names(target, count), reach.parameter_names(target, count), source.shapes, strict=True)
    )

    def sampler(draw: Draw) -> Args:
        return Args(*(replace(draw.tensor(key, shape), name=name) for key, name, shape in drawn))

    kinds = names.NUMPY_DTYPES if source.backend == "numpy" else names.REAL_DTYPES
    return Op(name, target, sampler, dtypes=kinds, backend=source.backend)


@cache
def _import_file(path: Path) -> ModuleType:
    """Import a file as Python would: as part of its package if it has one, with its neighbours in reach."""
    if not path.is_file():
        raise UsageError(f"{path}: no such file")
    needs = imports.scan(path)
    # Layers made at import then have the same weights in every process. Keras draws its seeds from Python's.
    for framework in {"numpy"} | (needs.frameworks & set(sys.modules)):
        frameworks.load(framework).context.seed(0)
    path = path.resolve()
    root = imports.root_of(path)
    _add_to_path(Path.cwd())
    _add_to_path(root)
    for neighbour in needs.files - {path}:
        # Python would hand this file the other one, and the audit would be of the wrong code.
        other = getattr(sys.modules.get(neighbour.stem), "__file__", None) if neighbour.parent == root else None
        if other and neighbour.suffix == ".py" and Path(other).resolve() != neighbour:
            raise UsageError(f"{neighbour} has the name of {other}, which is already imported; rename one of them")
    parts = path.relative_to(root).with_suffix("").parts
    name = ".".join(parts).removesuffix(".__init__")

    def load() -> ModuleType:
        found = None if "." in path.stem or name in sys.builtin_module_names else _origin(name)
        if found and Path(found).resolve() == path:
            # By its own name, so that a neighbour that imports it does not run it a second time.
            return importlib.import_module(name)
        alias = f"gradaudit_file_{stable_seed(path):x}"
        spec = importlib.util.spec_from_loader(alias, importlib.machinery.SourceFileLoader(alias, str(path)))
        assert spec and spec.loader
        module = sys.modules[alias] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        return module

    return _as_users_code(path.name, load)


def _origin(name: str) -> str | None:
    if name in sys.modules:
        return getattr(sys.modules[name], "__file__", None)
    spec = importlib.util.find_spec(name)
    return spec.origin if spec else None


def _add_to_path(folder: Path) -> None:
    if sys.path[:1] != [str(folder)]:
        sys.path[:] = [str(folder), *(entry for entry in sys.path if entry != str(folder))]
        importlib.invalidate_caches()


def _as_users_code(what: str, run: Callable[[], Any]) -> Any:
    try:
        with chdir(Path.cwd()):  # other files are named relative to it
            return run()
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and (framework := frameworks.of_module(error.name or "")):
            frameworks.require(framework)
        raise UsageError(f"{what} raised {describe(error)}") from None
