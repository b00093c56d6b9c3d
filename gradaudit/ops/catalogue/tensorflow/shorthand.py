"""Short ways to define ops, so that each takes a line or two."""

from collections.abc import Callable
from typing import Any

from gradaudit.ops.catalogue import blocks
from gradaudit.ops.definition import Op, Sampler, op


def each(paths: str, sampler: Sampler, dtypes: tuple[str, ...] = blocks.REAL, **traits: Any) -> list[Op]:
    """An op for each of some paths under `tf`, named by the path's last part."""
    return [
        op(f"tensorflow:{path}", name=path.rpartition(".")[2], dtypes=dtypes, **traits)(sampler)
        for path in paths.split()
    ]


def named(
    name: str, target: Callable[..., Any] | str, sampler: Sampler, dtypes: tuple[str, ...] = blocks.REAL, **traits: Any
) -> list[Op]:
    """One op, whose target is a function or a path under `tf`."""
    return [
        op(f"tensorflow:{target}" if isinstance(target, str) else target, name=name, dtypes=dtypes, **traits)(sampler)
    ]
