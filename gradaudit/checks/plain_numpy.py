"""A function in plain numpy that was given no backward pass. No autodiff can follow it, and that is not its fault."""

import numpy as np

from gradaudit import frameworks
from gradaudit.checks.subject.call import Call
from gradaudit.checks.subject.program import Program
from gradaudit.model.result import Result
from gradaudit.support.errors import UsageError, survivable


def refuse(result: Result, call: Call) -> None:
    """Code that names no framework is tried in the default one, which serves for `x * x` and not for `np.exp(x)`."""
    is_default = call.backend.name == frameworks.DEFAULT and result.verdict in ("fail", "error")
    if is_default and not frameworks.written_in([call.target]) and _keeps_to_numpy(call) and not _traces(call):
        raise UsageError(
            "the function computes in plain numpy, which has no autodiff; "
            "give the backward pass to test as backward=, or with --backward"
        )


def _keeps_to_numpy(call: Call) -> bool:
    args, kwargs = call.place(call.arrays(None))
    try:
        leaves = [leaf for _, leaf in call.backend.flatten(call.target(*args, **kwargs))[0]]
    except survivable():
        return False
    is_numeric = any(isinstance(leaf, np.ndarray | np.generic | float) for leaf in leaves)
    return is_numeric and not any(map(call.backend.is_tensor, leaves))


def _traces(call: Call) -> bool:
    try:
        _ = Program.of(call, "graph").y
    except survivable():
        return False
    return True
