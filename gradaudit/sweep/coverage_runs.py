"""Which of TensorFlow's registered gradient functions a set of ops really runs."""

from contextlib import suppress

import numpy as np

from gradaudit import frameworks
from gradaudit.checks.subject.program import Program
from gradaudit.model.case import Case
from gradaudit.ops import loading, sampling
from gradaudit.sweep import execute
from gradaudit.sweep.selection import Selected

_CASES = 6  # for each op, since attributes pick between kernels


def registered(_: None = None) -> list[str]:
    from gradaudit.frameworks.tensorflow import registry  # late: the command's own process imports no framework

    return sorted(registry.functions())


def measure(selected: Selected) -> set[str]:
    """The gradient functions that run to their end in the op's first and second derivatives."""
    from gradaudit.frameworks.tensorflow import registry

    backend, op = frameworks.load("tensorflow"), loading.find(selected.source)
    kinds: list[str] = [dtype for dtype in op.dtypes if dtype in ("float32", "complex64")] or [op.dtypes[-1]]
    with registry.recording() as ran, backend.context.session("cpu", False):
        for number in range(_CASES):
            case = Case(op.name, selected.source, selected.backend, kinds[number % len(kinds)], number=number)
            with suppress(Exception):  # what breaks is the audit's business; here it only goes uncounted
                sample = sampling.sample(op.sampler, case, sampling.pins_of(op, case))
                program = Program.of(execute.bind(backend, op, case, sample), "eager")
                second = program.differentiated(True, np.ones(program.y.size))
                second.product(True, second.x, np.ones(second.y.size))
    return ran
