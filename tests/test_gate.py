import pytest

from gradaudit.model.causes import Cause
from gradaudit.model.result import Result
from gradaudit.sweep import gate


@pytest.mark.parametrize(
    ("verdicts", "strict", "code"),
    [
        ("pass", False, 0),
        ("pass inconclusive unsupported", False, 0),
        ("pass inconclusive", True, 1),
        ("pass fail", False, 1),
        ("pass crash", False, 1),
        ("pass timeout", False, 1),
        ("pass error", False, 2),
        ("error fail", False, 1),
        ("inconclusive unsupported", False, 2),
        ("", False, 2),
    ],
)
def test_exit_codes(verdicts, strict, code):
    assert gate.decide([Result(verdict=verdict) for verdict in verdicts.split()], strict=strict).code == code


def test_a_lack_of_memory_is_not_called_a_broken_op():
    starved = Result.of(Cause.OUT_OF_MEMORY, op="big")
    assert gate.decide([starved]) == (2, "memory ran out for 'big'")
    assert "'typo' is broken" in gate.decide([starved, Result(op="typo", verdict="error", reason="NameError")])[1]
