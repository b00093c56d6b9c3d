"""Nested lists, tuples and mappings, as flat lists of named leaves."""

import copy
import dataclasses
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from typing import Any

import numpy as np

Rebuild = Callable[[list[Any]], Any]


def is_remark(output: Any) -> bool:
    """Whether an output is something beside the numbers, such as a name. Any other object may hide a tensor."""
    return output is None or isinstance(output, str | bytes | Enum | type | np.dtype)


def flatten(tree: Any) -> tuple[list[tuple[str, Any]], Rebuild]:
    """Each leaf with its path, such as `[0]['w']`, and a function that puts new leaves in their places."""
    return list(_leaves(tree, "")), lambda leaves: _rebuild(tree, iter(leaves))


def with_dataclasses(
    outer: Callable[[Any], tuple[list[tuple[str, Any]], Rebuild]], is_tensor: Callable[[Any], bool], tree: Any
) -> tuple[list[tuple[str, Any]], Rebuild]:
    """As `outer(tree)`, but it also opens any kind of dict, and a dataclass that holds a tensor."""

    def opened(leaf: Any) -> tuple[list[tuple[str, Any]], Rebuild]:
        if isinstance(leaf, dict):
            named, rebuild = flatten(leaf)
            return _joined([(path, *with_dataclasses(outer, is_tensor, item)) for path, item in named], rebuild)
        is_instance = dataclasses.is_dataclass(leaf) and not isinstance(leaf, type) and not is_tensor(leaf)
        keys = [field.name for field in dataclasses.fields(leaf) if hasattr(leaf, field.name)] if is_instance else []
        parts = [(f".{key}", *with_dataclasses(outer, is_tensor, getattr(leaf, key))) for key in keys]
        if not any(is_tensor(item) for _, named, _ in parts for _, item in named):
            return [("", leaf)], lambda leaves: leaves[0]

        def build(values: list[Any]) -> Any:
            twin = copy.copy(leaf)
            for key, value in zip(keys, values, strict=True):
                object.__setattr__(twin, key, value)  # it may be frozen
            return twin

        return _joined(parts, build)

    named, rebuild = outer(tree)
    return _joined([(path, *opened(leaf)) for path, leaf in named], rebuild)


def _joined(parts: list[tuple[str, list[tuple[str, Any]], Rebuild]], build: Rebuild) -> tuple[Any, Rebuild]:
    def rebuild(leaves: list[Any]) -> Any:
        rest = iter(leaves)
        return build([inner([next(rest) for _ in named]) for _, named, inner in parts])

    return [(prefix + path, leaf) for prefix, named, _ in parts for path, leaf in named], rebuild


def _leaves(tree: Any, path: str) -> Iterator[tuple[str, Any]]:
    if isinstance(tree, Mapping):
        # Sorted, because tracing a function can reorder its dictionaries.
        for key in sorted(tree, key=str):
            yield from _leaves(tree[key], f"{path}[{key!r}]")
    elif isinstance(tree, list | tuple):
        for position, item in enumerate(tree):
            yield from _leaves(item, f"{path}[{position}]")
    else:
        yield path, tree


def _rebuild(tree: Any, leaves: Iterator[Any]) -> Any:
    if isinstance(tree, Mapping):
        built = {key: _rebuild(tree[key], leaves) for key in sorted(tree, key=str)}
        return _like(tree, {key: built[key] for key in tree})
    if isinstance(tree, list | tuple):
        items = [_rebuild(item, leaves) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return next(leaves)


def _like(mapping: Mapping[Any, Any], items: dict[Any, Any]) -> Any:
    """A subclass of dict stays one, since the function may use its attributes."""
    if type(mapping) is dict or not isinstance(mapping, dict):
        return items
    # Not by its constructor, which may take anything, nor by its own __setitem__, which may refuse.
    base: Any = next(kind for kind in (OrderedDict, defaultdict, dict) if isinstance(mapping, kind))
    twin = base.__new__(type(mapping))
    for key, item in items.items():
        base.__setitem__(twin, key, item)
    if isinstance(mapping, defaultdict):
        twin.default_factory = mapping.default_factory
    if type(mapping).__dictoffset__:
        own = vars(mapping)
        vars(twin).update(own | {key: items[key] for key in own if key in items and own[key] is mapping[key]})
    return twin
