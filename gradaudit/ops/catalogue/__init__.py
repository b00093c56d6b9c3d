"""The built-in ops: a module for each family. Listing them imports no framework."""

import importlib
import pkgutil
from dataclasses import replace
from functools import cache
from types import ModuleType

from gradaudit.model import names
from gradaudit.ops.definition import Op
from gradaudit.support.errors import UsageError


@cache
def ops() -> dict[str, Op]:
    """Every op, tagged with its framework and family. A framework's ops are in the package of that name."""
    found: dict[str, Op] = {}
    for backend in names.AUTODIFFS:
        package = importlib.import_module(f"{__name__}.{backend}")
        for info in pkgutil.iter_modules(package.__path__):
            # A bare family, such as linalg, must not bring in a framework that may not be installed.
            family = info.name if backend == "tensorflow" else f"{backend}.{info.name}"
            for name, op in collect(importlib.import_module(f"{package.__name__}.{info.name}")).items():
                assert name not in found, f"two built-in ops are named {name}"
                found[name] = replace(op, backend=backend, tags=tuple(dict.fromkeys([*op.tags, backend, family])))
    return found


def collect(module: ModuleType) -> dict[str, Op]:
    """The ops among a module's globals, and in its lists."""
    places = [(key, value) for key, value in vars(module).items() if isinstance(value, Op)]
    lists = [(key, value) for key, value in vars(module).items() if isinstance(value, list | tuple)]
    places += [(f"{key}[{i}]", item) for key, value in lists for i, item in enumerate(value) if isinstance(item, Op)]
    return by_name(places, f" in {getattr(module, '__file__', module.__name__)}")


def by_name(places: list[tuple[str, Op]], where: str) -> dict[str, Op]:
    """Ops, each with the place that it was found in. Of two with one name, one would go unaudited."""
    found: dict[str, tuple[str, Op]] = {}
    for place, op in places:
        first_place, first = found.setdefault(op.name, (place, op))
        if first is not op:
            raise UsageError(f"two ops are named '{op.name}': {first_place} and {place}{where}; give each a name=")
    return {name: op for name, (_, op) in found.items()}
