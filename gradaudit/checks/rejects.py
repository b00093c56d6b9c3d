"""Each invalid input that an op declares must raise its declared error."""

import re
from collections.abc import Sequence

from gradaudit.checks.call import Call
from gradaudit.checks.program import Program
from gradaudit.definition import Invalid
from gradaudit.errors import describe
from gradaudit.result import Result


def check(calls: Sequence[tuple[Invalid, Call]], execution: str) -> Result:
    result = Result(verdict="pass", method="rejects", entries=len(calls))
    for invalid, call in calls:
        classes = invalid.raises if isinstance(invalid.raises, tuple) else (invalid.raises,)
        names = [str(getattr(kind, "__name__", kind)) for kind in classes]
        expected = " or ".join(names) + (f" matching '{invalid.match}'" if invalid.match else "")
        try:
            _ = Program.of(call, execution, keep_integers=True).y
        except Exception as error:
            right_class = any(kind in classes or kind.__name__ in classes for kind in type(error).__mro__)
            unsupported = call.backend.is_unsupported(error)
            # A missing kernel refuses every input, so it counts only if the declared message fits it.
            if right_class and re.search(invalid.match, str(error)) and (invalid.match or not unsupported):
                result.judged += 1
                continue
            result.verdict = "unsupported" if unsupported else "fail"
            result.reason = f"'{invalid.name}' should raise {expected}, but raised {describe(error)}"
        else:
            result.verdict, result.reason = "fail", f"'{invalid.name}' was accepted; it should raise {expected}"
        if result.verdict == "fail":
            break
    return result
