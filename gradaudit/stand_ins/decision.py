"""What the stand-ins share: which tensors count, the caller's tolerances, and when the stock checker decides."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from gradaudit.checks import direct
from gradaudit.checks.subject.call import Call
from gradaudit.frameworks.interface.stock_call import LeftToStock, StockCall
from gradaudit.model.arguments import Tensor
from gradaudit.model.causes import Cause
from gradaudit.model.options import Options
from gradaudit.model.result import Result
from gradaudit.stand_ins import remarks
from gradaudit.support.errors import UsageError

_LOOSEST = 0.99  # rtol
_NOT_FINITE = {"not-finite", "contaminated", "overflow"}
_QUICK = 2**20  # entries of a Jacobian that a stock checker builds in moments


class Verdict(NamedTuple):
    failure: Result | None = None
    is_tolerated: bool = False  # it is wrong, and within the caller's tolerance


def verdict(given: StockCall, modes: Iterable[str]) -> Verdict:
    """Raises LeftToStock if we cannot judge, or the function raised what its caller must see as it is."""
    doubts, said, is_tolerated = list[LeftToStock](), dict[str, None](), False
    for mode in modes:
        strict = result = _audit(given, mode, given.options)
        if _is_wrong(result) and (given.atol or given.rtol):
            # In a second check, so that a wide tolerance never costs a verdict that ours has reached.
            result = _with_tolerances(given, mode, strict)
        if _is_wrong(result):
            return Verdict(result)
        if result.verdict != "pass":
            doubts.append(LeftToStock(f"{result.verdict}: {result.reason}", result.op))
        elif any(_NOT_FINITE & set(gradient.counts) for gradient in result.gradients.values()):
            # We judge around such entries, and a suite may count on its checker to refuse them.
            doubts.append(LeftToStock(result.reason, result.op))
        elif result is not strict:
            said[f"{result.op} passes only by the caller's tolerance: {strict.reason}"], is_tolerated = None, True
        notices = (notice for notice in result.warnings if not notice.accepted)
        said |= dict.fromkeys(f"{result.op}: {notice.name}: {notice.message}" for notice in notices)
    for remark in said:
        remarks.say(remark)
    if doubts:
        raise doubts[0]
    return Verdict(None, is_tolerated)


def message(failure: Result, stock_words: Callable[[], str | None], usual_words: str) -> str:
    """Our diagnosis, after the words with which the stock checker fails this call, since a test may match those."""
    size = sum(sum(gradient.counts.values()) for gradient in failure.gradients.values())
    is_quick = (size if failure.method == "jacobian" else size**2) <= _QUICK
    return f"{(is_quick and stock_words()) or usual_words}\n{failure}"


def _with_tolerances(given: StockCall, mode: str, strict: Result) -> Result:
    if isinstance(given.atol, dict) or isinstance(given.rtol, dict):
        raise LeftToStock(f"it needs the tolerances that are given by dtype: {strict.reason}", strict.op)
    rtol = min(given.rtol or 0, _LOOSEST)
    loose = replace(given.options, atol=given.atol or 0, rtol=rtol, entry_rtol=rtol)
    result = _audit(given, mode, loose)
    # They hold for each entry of the Jacobian, and a probe sees only sums of those.
    is_open = result.verdict == "pass" and result.method == "probe"
    return _audit(given, mode, replace(loose, method="jacobian")) if is_open else result


def _audit(given: StockCall, mode: str, options: Options) -> Result:
    options = replace(options, allow=(*options.allow, "constant"))
    request = direct.Request(mode, backend=given.backend, options=options)
    try:
        return direct.audit(given.fn, given.inputs, request, partial(_only, given))
    except UsageError as refusal:
        raise LeftToStock(str(refusal).partition(";")[0]) from None  # without the remedy, which is for `check`


def _only(given: StockCall, call: Call) -> Call:
    passed, bound = (
        [leaf for item in items for _, leaf in call.backend.flatten(item)[0]]
        for items in (given.inputs, call.args.args)
    )
    wanted = [(leaf, ours) for leaf, ours in zip(passed, bound, strict=True) if given.is_wanted(leaf)]
    names = {ours.name for _, ours in wanted if isinstance(ours, Tensor) and ours.wrt}
    # gradcheck moves an input in place, so a function may ignore its argument and use the tensor itself.
    reached = zip(call.state.weights, call.weight_positions, strict=True)
    names |= {call.tensors[at].name for weight, at in reached if any(weight.variable is x for x, _ in wanted)}
    return direct.only(call, [tensor for tensor in call.tensors if tensor.name in names])


def _is_wrong(result: Result) -> bool:
    return result.verdict in ("fail", "crash") and result.cause != Cause.BACKWARD_RAISED
