"""Each invalid input that an op declares must raise its declared error."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from gradaudit.checks.subject.call import Call
from gradaudit.checks.subject.program import Program
from gradaudit.model.causes import Cause
from gradaudit.model.result import Result
from gradaudit.support import memory
from gradaudit.support.errors import describe


class InvalidCall(NamedTuple):
    name: str
    call: Call
    raises: Any  # an exception class, a class name, or a tuple of either
    match: str


def try_invalid(calls: Sequence[InvalidCall], execution: str) -> Result:
    result = Result.of(Cause.VERIFIED, method="rejects", entries=len(calls))
    for invalid in calls:
        classes = invalid.raises if isinstance(invalid.raises, tuple) else (invalid.raises,)
        names = [str(getattr(kind, "__name__", kind)) for kind in classes]
        expected = " or ".join(names) + (f" matching '{invalid.match}'" if invalid.match else "")
        try:
            _ = Program.of(invalid.call, execution, keep_integers=True).y
        except Exception as error:
            right_class = any(kind in classes or kind.__name__ in classes for kind in type(error).__mro__)
            unsupported = invalid.call.backend.is_unsupported(error)
            # A missing kernel refuses every input, so it counts only if the declared message fits it.
            if right_class and re.search(invalid.match, str(error)) and (invalid.match or not unsupported):
                result.judged += 1
                continue
            if memory.ran_out(error):
                raise
            cause = Cause.UNSUPPORTED if unsupported else Cause.NOT_REJECTED
            result.conclude(cause, f"'{invalid.name}' should raise {expected}, but raised {describe(error)}")
        else:
            result.conclude(Cause.NOT_REJECTED, f"'{invalid.name}' was accepted; it should raise {expected}")
        if result.verdict == "fail":
            break
    return result
