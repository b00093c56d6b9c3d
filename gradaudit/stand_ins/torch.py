"""`gradcheck` and `gradgradcheck`."""

from collections.abc import Callable, Sequence
from typing import Any

from gradaudit import frameworks
from gradaudit.frameworks.interface.stock_call import LeftToStock
from gradaudit.stand_ins import decision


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

    `atol`, `rtol` and `nondet_tol` can only loosen our tolerance. Where we reach no verdict, PyTorch's checker decides.
    """
    given = dict(locals())
    __tracebackhide__ = True
    _require(check_forward_ad or check_backward_ad, "one of check_forward_ad and check_backward_ad must be True")
    _require(check_backward_ad or not check_batched_grad, "check_batched_grad needs check_backward_ad")
    _require(check_forward_ad or not check_batched_forward_grad, "check_batched_forward_grad needs check_forward_ad")
    modes = ["reverse"] * bool(check_backward_ad) + ["forward"] * bool(check_forward_ad)
    batched = ["reverse"] * bool(check_batched_grad) + ["forward"] * bool(check_batched_forward_grad)
    return _run("gradcheck", given, modes, batched)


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
    return _run("gradgradcheck", given, modes, ["reverse-reverse"] * bool(check_batched_grad))


def _require(holds: bool, message: str) -> None:
    if not holds:
        raise AssertionError(message)


def _run(name: str, given: dict[str, Any], modes: Sequence[str], batched: Sequence[str]) -> bool:
    __tracebackhide__ = True
    frameworks.require("torch")
    from gradaudit.frameworks.torch import batching, stock  # late, so that the names can be imported without PyTorch

    try:
        call = stock.call_of(given)
        is_decided, failure = decision.verdict(call, modes)
    except LeftToStock as why:
        is_decided, failure = decision.left_to_stock(str(why))
    if not is_decided:
        return stock.run(name, given)
    for mode in batched:
        failure = failure or batching.failure(call.fn, call.inputs, mode, call.atol or 0)
    if failure and given["raise_exception"]:
        raise stock.GradcheckError(failure)
    return not failure
