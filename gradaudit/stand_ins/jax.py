"""`check_grads`."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np

from gradaudit import backends
from gradaudit.model import names
from gradaudit.model.options import Options
from gradaudit.stand_ins.judging import Task

_MODES = {"fwd": "forward", "lin": "forward", "rev": "reverse"}


def check_grads(
    f: Callable[..., Any],
    args: Sequence[Any],
    order: int,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """As `jax.test_util.check_grads`, with gradaudit's verdict and diagnosis, in any dtype.

    `atol` and `rtol` can only loosen our tolerance. Where we reach no verdict, JAX's own checker decides.
    """
    __tracebackhide__ = True
    backends.require("jax")
    import jax.test_util

    args = tuple(args)
    words = dict.fromkeys(word for name, word in _MODES.items() if name in modes)
    if not words:
        raise ValueError(f"modes must name some of {', '.join(_MODES)}, not {modes!r}")
    # A mode includes those of lower order.
    composed = [names.canonical("mode", "-".join(each)) for each in product(words, repeat=max(order, 1))]
    # As JAX takes them: numbers are inputs too, and float64 is float32 unless it is switched on.
    inputs = jax.tree.map(lambda leaf: jax.numpy.asarray(leaf) if _is_float(leaf) else leaf, args)
    is_decided, failure = Task("jax", f, inputs, lambda leaf: True, Options(), atol, rtol).verdict(composed)
    if not is_decided:
        jax.test_util.check_grads(f, args, order, modes, atol, rtol, eps)
    if failure:
        raise AssertionError(failure)


def _is_float(leaf: Any) -> bool:
    return isinstance(leaf, float | complex | np.ndarray | np.generic) and np.asarray(leaf).dtype.kind in "fc"
