"""A framework's private names, which any release may take away."""

import pkgutil
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from gradaudit.support.errors import UsageError


def untested(package: str, trouble: str) -> UsageError:
    return UsageError(
        f"this gradaudit does not work with {package} {import_module(package).__version__}: {trouble}. "
        f"Upgrade gradaudit, or install a release of {package} that docs/frameworks.md lists"
    )


def private_names(package: str, **homes: str) -> Callable[[str], Any]:
    """A module's `__getattr__`. A name is looked up when it is imported, so its loss stops only its users."""
    return lambda name: _find(package, homes, name)


def _find(package: str, homes: Mapping[str, str], name: str) -> Any:
    if name not in homes:
        raise AttributeError(name)
    try:
        return pkgutil.resolve_name(homes[name])
    except (ImportError, AttributeError):
        raise untested(package, f"it has no {homes[name].replace(':', '.')}") from None
