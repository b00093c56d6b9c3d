"""Short ways to define ops, so that each takes a line or two."""

from typing import Any

from gradaudit.ops.catalogue.blocks import REAL
from gradaudit.ops.definition import Op, Sampler, op


def each(module: str, functions: str, sampler: Sampler, dtypes: tuple[str, ...] = REAL, **traits: Any) -> list[Op]:
    """An op for each of some functions of a module under `jax`, named by its path."""
    return [
        op(f"jax.{module}:{name}", name=f"jax.{module}.{name}", dtypes=dtypes, **traits)(sampler)
        for name in functions.split()
    ]


def named(name: str, target: Any, sampler: Sampler, dtypes: tuple[str, ...] = REAL, **traits: Any) -> list[Op]:
    """One op, whose target is a function or a path under `jax`."""
    target = f"jax:{target}" if isinstance(target, str) else target
    return [op(target, name=f"jax.{name}", dtypes=dtypes, **traits)(sampler)]
