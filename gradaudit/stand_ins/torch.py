"""`gradcheck` and `gradgradcheck`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from gradaudit import frameworks
from gradaudit.frameworks.interface.stock_call import LeftToStock
from gradaudit.stand_ins import decision, remarks

_SPREADS = 4  # times the widest gap seen between two backward passes, which an error from the truth stays within


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_batched_forward_grad: bool = False,
    check_forward_ad: bool = False,
    check_backward_ad: bool = True,
    fast_mode: bool = False,
    masked: bool | None = None,
) -> bool:
    """As `torch.autograd.gradcheck`, with gradaudit's verdict and diagnosis, in any dtype.

    `atol` and `rtol` can only loosen our tolerance. Where we reach no verdict, PyTorch's checker decides.
    """
    given = dict(locals())
    __tracebackhide__ = True
    _require(check_forward_ad or check_backward_ad, "one of check_forward_ad and check_backward_ad must be True")
    _require(check_backward_ad or not check_batched_grad, "check_batched_grad needs check_backward_ad")
    _require(check_forward_ad or not check_batched_forward_grad, "check_batched_forward_grad needs check_forward_ad")
    modes = ["reverse"] * bool(check_backward_ad) + ["forward"] * bool(check_forward_ad)
    return _run("gradcheck", given, modes)


def gradgradcheck(
    func: Callable[..., Any],
    inputs: Any,
    grad_outputs: Any = None,
    *,
    eps: float | None = None,
    atol: float | None = None,
    rtol: float | None = None,
    gen_non_contig_grad_outputs: bool = False,
    raise_exception: bool = True,
    nondet_tol: float = 0.0,
    check_undefined_grad: bool = True,
    check_grad_dtypes: bool = False,
    check_batched_grad: bool = False,
    check_fwd_over_rev: bool = False,
    check_rev_over_rev: bool = True,
    fast_mode: bool = False,
    masked: bool = False,
) -> bool:
    """As `torch.autograd.gradgradcheck`; see `gradcheck`. The first derivative must be right too."""
    given = dict(locals())
    __tracebackhide__ = True
    _require(check_fwd_over_rev or check_rev_over_rev, "one of check_fwd_over_rev and check_rev_over_rev must be True")
    _require(check_rev_over_rev or not check_undefined_grad, "check_undefined_grad needs check_rev_over_rev")
    _require(check_rev_over_rev or not check_batched_grad, "check_batched_grad needs check_rev_over_rev")
    modes = ["reverse-reverse"] * bool(check_rev_over_rev) + ["forward-reverse"] * bool(check_fwd_over_rev)
    return _run("gradgradcheck", given, modes)


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise AssertionError(message)


def _run(name: str, given: dict[str, Any], modes: Sequence[str]) -> bool:
    __tracebackhide__ = True
    frameworks.require("torch")
    from gradaudit.frameworks.torch import stock  # late, so that the names can be imported without PyTorch

    try:
        complaint = _complaint(name, given, modes)
    except LeftToStock as why:
        remarks.leave_to_stock(why)
    else:
        if complaint and given["raise_exception"]:
            raise stock.GradcheckError(complaint)
        return not complaint
    return stock.run(name, given)


def _complaint(name: str, given: dict[str, Any], modes: Sequence[str]) -> str | None:
    __tracebackhide__ = True
    from gradaudit.frameworks.torch import stock

    call = stock.call_of(given)
    if given["nondet_tol"] and 0 < (spread := stock.spread(name, given, call)) <= given["nondet_tol"]:
        call = call._replace(atol=(call.atol or 0) + min(_SPREADS * spread, given["nondet_tol"]))
    if failure := decision.verdict(call, modes).failure:
        words = partial(stock.leading_words, name, given) if given["raise_exception"] else lambda: None
        return decision.message(failure, words, "Jacobian mismatch for this call:")
    return stock.side_complaint(name, given, call)
