"""Keras, on whichever framework it runs."""

import os
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any


def framework() -> str:
    """The one that Keras runs on, or would if it were imported now."""
    if module := getattr(sys.modules.get("keras"), "backend", None):
        return module.backend()
    return os.environ.get("KERAS_BACKEND", "").strip().lower() or "tensorflow"


def runs_on(name: str) -> bool:
    return "keras" in sys.modules and framework() == name


def unchanged(name: str) -> AbstractContextManager[Any]:
    """Around calls in a framework, which leave the moving statistics and seeds of any Keras layers as they were."""
    return sys.modules["keras"].StatelessScope() if runs_on(name) else nullcontext()


def is_layer(item: Any) -> bool:
    return isinstance(item, getattr(sys.modules.get("keras"), "Layer", ()))


def members(layer: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """A layer, those in it and the tensors of their weights, with their paths. The innermost come last."""
    yield path, layer
    yield from ((f"{path}.{variable.name}".lstrip("."), variable.value) for variable in layer.weights)
    for inner in layer._flatten_layers(include_self=False, recursive=False):
        yield from members(inner, f"{path}.{inner.name}".lstrip("."))
