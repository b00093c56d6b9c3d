"""Which layer is running. JAX has none of its own, so this asks the objects whose methods are on the stack."""

import inspect
import os
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from gradaudit.frameworks import keras
from gradaudit.frameworks.recording import call_sites
from gradaudit.support import reach
from gradaudit.support.errors import is_hand_written, package_of

_LIBRARIES = ("flax", "equinox")
# Their rules and stops are the insides of their loops and solvers, and are only right as a whole.
_SOLVERS = ("equinox", "diffrax", "optimistix", "lineax")


def is_written(file: str) -> bool:
    return is_hand_written(file) and package_of(file) not in _SOLVERS


def is_stock(function: Any) -> bool:
    place = call_sites.of_function(function)
    return not place or not is_written(os.path.abspath(place.rpartition(":")[0]))


def unwrapped(function: Any) -> Any:
    """The user's function, which such a library may have put into one of its own."""
    inside = (item for item in reach.reached([function]) if inspect.isfunction(item) and not is_stock(item))
    return next(inside, function) if is_stock(function) else function


def path_now() -> str:
    """From the outermost layer, which has no name in it, to the innermost."""
    running = [item for frame in call_sites.frames() if _is_layer(item := frame.f_locals.get("self"))]
    layers = list({id(layer): layer for layer in reversed(running)}.values())
    if layers and (scope := vars(layers[-1]).get("scope")) is not None:  # in Flax linen
        return ".".join(scope.path)
    names = (_name(inner, outer) for outer, inner in pairwise(layers))
    return ".".join(filter(None, names))


def _is_layer(item: Any) -> bool:
    kinds = (kind for kind in type(item).__mro__ if kind.__name__ == "Module")
    is_module = any(kind.__module__.partition(".")[0] in _LIBRARIES for kind in kinds)
    # Equinox makes modules of its own wrappers, such as that of `filter_vmap`.
    return keras.is_layer(item) or (is_module and not type(item).__module__.startswith("equinox._"))


def _name(inner: Any, outer: Any) -> str:
    if keras.is_layer(inner):
        return "" if inner is getattr(outer, "_functional", None) else inner.name  # a Sequential's own
    # A transformation may have made a copy, and then the class must do.
    return next((path for path, item in _members(outer, "", set()) if item is inner), type(inner).__name__)


def _members(item: Any, path: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    yield path, item
    held: Any = enumerate(item) if isinstance(item, list | tuple) else item.items() if isinstance(item, dict) else ()
    if id(item) not in seen:
        seen.add(id(item))
        for key, inner in vars(item).items() if _is_layer(item) else held:
            yield from _members(inner, f"{path}.{key}".lstrip("."), seen)
