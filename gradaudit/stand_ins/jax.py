"""`check_grads`."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

from gradaudit import frameworks
from gradaudit.model import names
from gradaudit.stand_ins import decision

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
    frameworks.require("jax")
    from gradaudit.frameworks.jax import stock  # late, so that the name can be imported without JAX

    args = tuple(args)
    words = dict.fromkeys(word for name, word in _MODES.items() if name in modes)
    if not words:
        raise ValueError(f"modes must name some of {', '.join(_MODES)}, not {modes!r}")
    # A mode includes those of lower order.
    composed = [names.canonical("mode", "-".join(each)) for each in product(words, repeat=max(order, 1))]
    is_decided, failure = decision.verdict(stock.call_of(f, args, atol, rtol), composed)
    if not is_decided:
        stock.run(f, args, order, modes, atol, rtol, eps)
    if failure:
        raise AssertionError(failure)
