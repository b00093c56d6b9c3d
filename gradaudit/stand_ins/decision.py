"""What the stand-ins share: which tensors count, the caller's tolerances, and when the stock checker decides."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from gradaudit.checks import direct
from gradaudit.checks.subject.call import Call
from gradaudit.frameworks.interface.stock_call import StockCall
from gradaudit.model.arguments import Tensor
from gradaudit.model.causes import Cause
from gradaudit.model.options import Options
from gradaudit.model.result import Result
from gradaudit.stand_ins import remarks

_LOOSEST = 0.99  # rtol


class Verdict(NamedTuple):
    is_decided: bool  # or else we cannot judge, or the function raised what its caller must see as it is
    failure: str | None = None


def left_to_stock(why: str) -> Verdict:
    remarks.say(f"left to the stock checker: {why}")
    return Verdict(False)


def verdict(given: StockCall, modes: Iterable[str]) -> Verdict:
    doubts, said = list[str](), dict[str, None]()
    for mode in modes:
        result = _audit(given, mode, given.options)
        if _is_wrong(result) and (given.atol or given.rtol):
            if isinstance(given.atol, dict) or isinstance(given.rtol, dict):
                return left_to_stock(f"{result.op} needs the tolerances that are given by dtype: {result.reason}")
            # In a second check, so that a wide tolerance never costs a verdict that ours has reached.
            loose = replace(given.options, atol=given.atol or 0, rtol=min(given.rtol or 0, _LOOSEST))
            if (again := _audit(given, mode, loose)).verdict == "pass":
                said[f"{result.op} passes only by the caller's tolerance: {result.reason}"] = None
                continue
            result = again
        if _is_wrong(result):
            return Verdict(True, str(result))
        if result.verdict != "pass":
            doubts.append(f"{result.op} is left to the stock checker: {result.verdict}: {result.reason}")
        notices = (notice for notice in result.warnings if not notice.accepted)
        said |= dict.fromkeys(f"{result.op}: {notice.name}: {notice.message}" for notice in notices)
    for remark in [*said, *doubts[:1]]:
        remarks.say(remark)
    return Verdict(not doubts)


def _audit(given: StockCall, mode: str, options: Options) -> Result:
    options = replace(options, allow=(*options.allow, "constant"))
    return direct.audit(
        given.fn, given.inputs, direct.Request(mode, backend=given.backend, options=options), partial(_only, given)
    )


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
