"""A kernel that says that it runs in half precision only is unsupported in the other dtypes, and not broken."""

import linecache
import re
import traceback
from collections.abc import Iterator

from gradaudit.checks.subject.call import Call
from gradaudit.checks.subject.program import Program
from gradaudit.model import names
from gradaudit.model.causes import Cause
from gradaudit.model.result import Result
from gradaudit.support.errors import describe, survivable

_EITHER = r"(half|16.bit|low).precision|half,? (and|or) bfloat16|half, bfloat16"
_SPELLINGS = {
    "float16": re.compile(rf"\b(k?float16|fp16|f16|khalf|torch\.half|half (only|tensors?|d?types?)|{_EITHER})\b"),
    "bfloat16": re.compile(rf"\b(k?bfloat16|bf16|{_EITHER})\b"),
}
_DEMAND = re.compile(r"\b(only|must|should|needs?|(un)?support\w*|expect\w*|requir\w+|\w*assert)\b")
_GIVEN = re.compile(r"\b(got|received|found|given)\b[^,;]*|\bnot [\w.]*16\b")
# Two tensors that disagree are a bug in the caller, in whichever dtype they happen to agree.
_MIX_UP = re.compile(r"\bsame\b|match|expected scalar type|c10::")
# PyTorch's attention, held to its fused kernels, gives its reasons in warnings.
_NO_FUSED_KERNEL = re.compile(r"no available kernel|no viable backend")


def reconsider(result: Result, call: Call) -> None:
    """Make an error that asks for a half dtype `unsupported`, if giving the function that dtype silences it."""
    if result.verdict != "error" or call.dtype not in names.REAL_DTYPES or (error := _refusal(call, None)) is None:
        return
    wanted = _asked_for(error)
    if call.dtype not in wanted and any(_refusal(call, dtype) is None for dtype in wanted):
        result.conclude(Cause.UNSUPPORTED, f"it runs in {' or '.join(wanted)} only: {describe(error)}")


def _refusal(call: Call, precision: str | None) -> Exception | None:
    try:
        _ = Program.of(call, "eager", precision).y
    except survivable() as error:
        return error if _asked_for(error) else None
    finally:
        call.state.rewind()
    return None


def _asked_for(error: Exception) -> list[str]:
    lines = [line.lower() for line in _words(error)]
    if any(map(_NO_FUSED_KERNEL.search, lines)):
        return list(_SPELLINGS)
    lines = [_GIVEN.sub("", line) for line in lines]
    demands = " ".join(line for line in lines if _DEMAND.search(line) and not _MIX_UP.search(line))
    return [dtype for dtype, spelling in _SPELLINGS.items() if spelling.search(demands)]


def _words(error: BaseException) -> Iterator[str]:
    """The lines of the message and of its cause, which a compiler wraps. An `assert` speaks through its source."""
    for each in filter(None, (error, error.__cause__)):
        yield from str(each).splitlines()
        if isinstance(each, AssertionError) and (frames := traceback.extract_tb(each.__traceback__)):
            last = frames[-1]
            lines = linecache.getlines(last.filename)[(last.lineno or 1) - 1 : last.end_lineno]
            yield " ".join(["assert", *map(str.strip, lines)])
