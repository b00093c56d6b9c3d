"""A step with a wrong gradient and a stop, on which the recorder shows that its hooks still fire."""

from typing import Any

import jax

UNITS = {"gradient"}


@jax.custom_vjp
def _doubled(x: Any) -> Any:
    return x


_doubled.defvjp(lambda x: (x, None), lambda _, dy: (2 * dy,))


def step(x: Any) -> Any:
    return (_doubled(x) * jax.lax.stop_gradient(x)).sum()
