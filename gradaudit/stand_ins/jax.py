"""`check_grads`."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product
from typing import Any

from gradaudit import frameworks
from gradaudit.frameworks.interface.stock_call import LeftToStock
from gradaudit.model import names
from gradaudit.stand_ins import decision, remarks

_MODES = {"fwd": "forward", "lin": "forward", "rev": "reverse"}
_USUAL_WORDS = "\nNot equal to tolerance"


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

    given = f, tuple(args), order, modes, atol, rtol, eps
    try:
        failure, is_tolerated = decision.verdict(call := stock.call_of(*given[:2], atol, rtol), _composed(modes, order))
    except LeftToStock as why:
        remarks.leave_to_stock(why)
    else:
        if failure:
            raise AssertionError(decision.message(failure, partial(stock.leading_words, *given), _USUAL_WORDS))
        # JAX applies a tolerance to sums over all entries, which errors that are each within it can still exceed.
        if not is_tolerated or stock.is_in_half_precision(call):
            return
    stock.run(*given)


def _composed(modes: Sequence[str], order: int) -> list[str]:
    """A mode includes those of lower order."""
    words = dict.fromkeys(word for name, word in _MODES.items() if name in modes)
    if not words or order > names.HIGHEST_ORDER:
        raise LeftToStock(f"we judge the modes {', '.join(_MODES)}, up to order {names.HIGHEST_ORDER}")
    return ["-".join(each) for each in product(words, repeat=max(order, 1))]
