"""Tracing a program once, where its eager calls would each compile it anew.

JAX compiles a loop for every new closure, so an ODE solve that is not jitted takes a second a call, and milliseconds
once it is traced. The cost is measured by counting compilations and not by a clock, so every run decides alike. A
trace serves only after it has given what eager calls give, so it cannot hide a compiler's bug.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gradaudit.checks.subject.layout import Layout
from gradaudit.checks.subject.program import Program, or_nan
from gradaudit.judge.agreement import errors
from gradaudit.judge.function import Product
from gradaudit.judge.streams import signed
from gradaudit.judge.tolerance import ROUNDINGS
from gradaudit.support.arrays import largest
from gradaudit.support.errors import survivable

_NEARBY = (2**-7, 2**-6)  # of each input: enough to move it in any dtype


class _Sample(NamedTuple):
    """An eager call that a trace must match."""

    call: Callable[[Program], np.ndarray]
    result: np.ndarray


def for_oracle(program: Program) -> Program:
    """The program or its trace, chosen before any difference is taken, so that none mixes the two."""
    if not _may_recompile(program):
        return program
    x, before = _nearby(program), _compilations(program)
    y = or_nan(program.value, program.y.size)(x)
    return _for_values(program, x, y, exact=False) if _compilations(program) > before else program


def values(program: Program) -> Callable[[np.ndarray], np.ndarray]:
    """The values of the program under test, from a trace once a call other than its first has compiled."""
    chosen: Program | None = None

    def value(x: np.ndarray) -> np.ndarray:
        nonlocal chosen
        if chosen:
            return chosen.value(x)
        before, y = _compilations(program), program.value(x)
        if _compilations(program) > before:
            chosen = _for_values(program, x, y, exact=True)
        return y

    return value if _may_recompile(program) else program.value


def products(program: Program, reverse: bool) -> Product:
    """The same for the products of any program."""
    chosen = None if _may_recompile(program) else program
    is_first = True  # that one compiles unless an earlier check has filled the caches

    def product(x: np.ndarray, vector: np.ndarray) -> np.ndarray:
        nonlocal chosen, is_first
        if chosen:
            return chosen.product(reverse, x, vector)
        before, result = _compilations(program), program.product(reverse, x, vector)
        if _compilations(program) > before and not is_first:
            chosen = _for_products(program, reverse, _Sample(lambda each: each.product(reverse, x, vector), result))
        is_first = False
        return result

    return product


def _for_values(program: Program, x: np.ndarray, y: np.ndarray, exact: bool) -> Program:
    samples = _Sample(lambda each: each.y, program.y), _Sample(lambda each: each.value(x), y)
    return _traced(program, samples, program.outputs, exact)


def _for_products(program: Program, reverse: bool, latest: _Sample) -> Program:
    source, target = (program.outputs, program.inputs) if reverse else (program.inputs, program.outputs)
    x, vector = _nearby(program), source.round(signed(np.random.default_rng(0), source.size))

    def dense(each: Program) -> np.ndarray:  # the latest call may have had a vector with a single 1
        return each.product(reverse, x, vector)

    return _traced(program, (latest, _Sample(dense, or_nan(dense, target.size)(program))), target, program.under_test)


def _traced(program: Program, samples: tuple[_Sample, _Sample], layout: Layout, exact: bool) -> Program:
    """A trace that matches both samples and compiles only for the first, or else the program itself.

    A graph runs the eager kernels one by one, and nearly always gives the same bits. Nothing less may stand in for
    the code under test.
    """
    names, allowed = [slot.name for slot in program.outputs.slots], 0 if exact else ROUNDINGS * program.limits.eps

    def matches(trace: Program, sample: _Sample) -> bool:
        error = errors(sample.call(trace), sample.result)
        return all((error[block] <= allowed * largest(sample.result[block])).all() for block in layout.blocks)

    for execution in ("graph",) if exact else ("graph", "jit"):
        trace = Program(program.call, program.native, program.inputs, program.x, names, execution, False)
        try:
            if matches(trace, samples[0]):
                before = _compilations(program)
                if matches(trace, samples[1]) and _compilations(program) == before:
                    return trace
        except survivable():
            break  # it cannot be traced, as when Python looks at a value
    return program


def _may_recompile(program: Program) -> bool:
    return program.execution == "eager" and not program.removal and program.backend.can.compilations is not None


def _compilations(program: Program) -> int:
    count = program.backend.can.compilations
    return count() if count else 0


def _nearby(program: Program) -> np.ndarray:
    shares = np.random.default_rng(0).uniform(*_NEARBY, program.x.size)
    return program.inputs.round(program.x + program.magnitudes * shares)
