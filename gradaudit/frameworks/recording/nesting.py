"""Tensors inside containers and plain objects, such as a model's output or its cache of keys and values."""

from collections.abc import Callable
from enum import Enum
from types import ModuleType
from typing import Any

from gradaudit.support import trees

_DEPTH = 4  # objects within objects
_MAX_ITEMS = 1024  # a longer list or dict is data


def mapped(item: Any, is_leaf: Callable[[Any], bool], change: Callable[[str, Any], Any], path: str = "") -> Any:
    """A copy with `change(path, leaf)` for each leaf. Code may write into the copy, and the original stays."""
    copies: dict[int, Any] = {}

    def visit(item: Any, path: str, depth: int) -> Any:
        if is_leaf(item):
            return change(path, item)
        if isinstance(item, list | tuple | dict):
            if len(item) > _MAX_ITEMS:
                return item
            named, rebuild = trees.flatten(item)
            return rebuild([visit(leaf, path + inner, depth) for inner, leaf in named])
        if id(item) not in copies and depth < _DEPTH and (twin := _blank(item)) is not None:
            copies[id(item)] = twin
            vars(twin).update({key: visit(held, f"{path}.{key}", depth + 1) for key, held in vars(item).items()})
        return copies.get(id(item), item)

    return visit(item, path, 0)


def leaves(named: dict[str, Any], is_leaf: Callable[[Any], bool]) -> dict[str, Any]:
    """Those in each item, by its name and their path."""
    found: dict[str, Any] = {}
    for name, item in named.items():
        mapped(item, is_leaf, found.setdefault, name)
    return found


def _blank(item: Any) -> Any:
    """An empty object of the same class, if the item is nothing more than its attributes."""
    kind = type(item)
    if callable(item) or isinstance(item, ModuleType | Enum) or not kind.__dictoffset__ or not vars(item):
        return None
    # A copy that cleaned up after itself would close the original's files. A tensor has more than its attributes.
    if hasattr(kind, "__del__") or hasattr(kind, "dtype") or any(vars(k).get("__slots__") for k in kind.__mro__):
        return None
    try:
        return object.__new__(kind)
    except TypeError:  # it has a part in C
        return None
