"""A pytree of a library's own class, such as an Equinox module, as a plain dict that the audit can look into."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

from gradaudit.frameworks.recording import nesting


def opened(run: Callable[..., Any], args: Sequence[Any]) -> tuple[Callable[..., Any], list[Any]]:
    """The same call, with a dict of its arrays in place of each such argument."""
    parts = [_opened(item) for item in args]

    def call(*given: Any, **kwargs: Any) -> Any:
        return run(*(rebuild(item) for (_, rebuild), item in zip(parts, given, strict=True)), **kwargs)

    return call, [item for item, _ in parts]


def _opened(tree: Any) -> tuple[Any, Callable[[Any], Any]]:
    named, structure = jax.tree_util.tree_flatten_with_path(tree)
    leaves = {jax.tree_util.keystr(path, simple=True, separator=".") or str(i): x for i, (path, x) in enumerate(named)}
    leaves = leaves if len(leaves) == len(named) else {str(i): x for i, (_, x) in enumerate(named)}
    arrays = {name: leaf for name, leaf in leaves.items() if _is_array(leaf)}
    if len(nesting.leaves({"": tree}, _is_array)) >= len(arrays):
        return tree, lambda given: given
    others = {name: None if name in arrays else leaf for name, leaf in leaves.items()}
    return arrays, lambda given: structure.unflatten((others | given).values())


def _is_array(item: Any) -> bool:
    return isinstance(item, jax.Array)
