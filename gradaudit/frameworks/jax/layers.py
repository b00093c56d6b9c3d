"""Which layer is running. JAX has none of its own, so this asks the objects whose methods are on the stack."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from gradaudit.frameworks import keras
from gradaudit.frameworks.recording import call_sites

_LIBRARIES = ("flax", "equinox")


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
        return inner.name
    # A transformation may have made a copy, and then the class must do.
    return next((path for path, item in _members(outer, "", set()) if item is inner), type(inner).__name__)


def _members(item: Any, path: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    yield path, item
    held: Any = enumerate(item) if isinstance(item, list | tuple) else item.items() if isinstance(item, dict) else ()
    if id(item) not in seen:
        seen.add(id(item))
        for key, inner in vars(item).items() if _is_layer(item) else held:
            yield from _members(inner, f"{path}.{key}".lstrip("."), seen)
