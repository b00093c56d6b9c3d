"""Both Jacobians in full, for people who want the matrices and not a verdict."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from gradaudit.checks.modes import Mode
from gradaudit.checks.oracles import Oracle, Oracles
from gradaudit.checks.subject.call import Call
from gradaudit.checks.subject.program import Program
from gradaudit.checks.unrounded import casts
from gradaudit.checks.unrounded.versions import Versions
from gradaudit.checks.verdict import repeats
from gradaudit.judge import tolerance
from gradaudit.judge.differences import Differences, Direction
from gradaudit.judge.inside import narrow_inside
from gradaudit.judge.methods import columns
from gradaudit.judge.problem import one_hot
from gradaudit.model import dtypes
from gradaudit.support import memory
from gradaudit.support.arrays import largest
from gradaudit.support.errors import OutOfMemory, UsageError, shortage, survivable

_MAX_ENTRIES = 2**30
_WORTH_TRACING = 512  # rows or columns; a trace costs about as much as this many eager calls
_CHECKED_ROWS = 4  # of a traced Jacobian, against eager calls; tracing that changes a gradient changes most rows
_TRACED_ULPS = 100  # a traced graph may fuse or reorder the arithmetic
_STEPS = 2.0 ** -np.arange(1, 20, 2)  # relative, from what half precision needs to what float64 does
_TUNED_COLUMNS = 3  # each costs a whole ladder
_AS_GOOD = 4  # times the least error, which is within the luck of so few columns
_ENOUGH_DIGITS = 0.62  # of the oracle's: nearly the two thirds that a central difference can keep

Matrices = tuple[np.ndarray, ...]


def compute(call: Call, delta: float | None) -> tuple[Matrices, Matrices]:
    try:
        return _both(call, delta)
    except Exception as error:
        if not memory.ran_out(error):
            raise
        size = sum(tensor.values.size for tensor in call.inputs)
        raise OutOfMemory(
            f"{shortage(error)}; each Jacobian has a column for each of {size:,} input elements, "
            "so try smaller inputs, or gradaudit.check, which needs no such matrix"
        ) from error


def _both(call: Call, delta: float | None) -> tuple[Matrices, Matrices]:
    subject = Program.of(call, "eager")
    if not repeats(subject, 2):
        call = replace(call, pinned=True)
        subject = Program.of(call, "eager")
    if not call.inputs or not subject.outputs.slots:
        raise UsageError("f needs a float input and a float output")
    if subject.x.size * subject.y.size > _MAX_ENTRIES:
        raise UsageError(f"the Jacobians would pass the limit of {_MAX_ENTRIES:,} entries; use gradaudit.check")
    oracles = Oracles(subject, lambda execution, precision: Program.of(call, execution, precision), None)
    # Weights that the function reaches are not among the arguments that the caller listed.
    listed = [block for block, tensor in enumerate(call.inputs) if call.tensors.index(tensor) < call.argument_count]
    with np.errstate(all="ignore"):
        oracle = _best(subject, oracles)
        theoretical = _theoretical(subject)
        numerical = [_numerical(oracle, block, delta) for block in listed]
    for block, matrix in zip(listed, numerical, strict=True):
        if call.backend.can.is_variable(call.inputs[block].origin) and matrix.size and not matrix.any():
            raise UsageError(f"{call.inputs[block].name} is a variable, and f ignores the argument passed in its place")
    return tuple(theoretical[block] for block in listed), tuple(numerical)


def _best(subject: Program, oracles: Oracles) -> Oracle:
    """With no more precision claimed for it than it has."""
    oracle = next(oracle for oracle in oracles if not oracle.disagreement)
    if not (eps := narrow_inside(oracle.differences)):
        return oracle
    if found := casts.widened(Versions(subject, Mode(True, ())), subject):
        wide = Oracles.only(subject.rounding_to(found[1]), found[0]).of_program("widened", found[0])
        if not (wide.disagreement or narrow_inside(wide.differences)):
            return wide
    return oracle._replace(differences=replace(oracle.differences, eps=eps))


def _traced(program: Program, body: Callable[[Any], list[Any]], shape: tuple[int, ...], dtype: str) -> Any:
    """`body` on every one-hot tensor of a shape, in a traced loop, or None where that is not possible."""
    slots, each_unit = program.inputs.slots + program.outputs.slots, program.backend.can.each_unit
    if (
        not each_unit
        or np.prod(shape) < _WORTH_TRACING
        or program.call.pinned
        or program.removal
        or any(slot.is_complex for slot in slots)
    ):
        return None
    try:
        return each_unit(body, shape, dtype)
    except survivable():
        return None


def _theoretical(subject: Program) -> list[np.ndarray]:
    backend, outputs, blocks = subject.backend, subject.outputs, subject.inputs.blocks
    primals, zeros = (subject.tensors(subject.inputs, x) for x in (subject.x, np.zeros(subject.x.size)))
    cotangent = outputs.round(np.random.default_rng(0).uniform(-1, 1, outputs.size))
    dense = subject.product(True, subject.x, cotangent)  # also raises if a gradient is malformed

    def row(unit: Any) -> list[Any]:
        gradients = backend.vjp(subject.native, primals)([unit])
        return [zero if gradient is None else gradient for gradient, zero in zip(gradients, zeros, strict=True)]

    first = outputs.slots[0]
    if len(outputs.slots) == 1 and (traced := _traced(subject, row, first.shape, first.dtype)):
        # Tracing must not have changed the gradient, as it can where Python decides what to compute.
        rows = np.random.default_rng(0).integers(outputs.size, size=_CHECKED_ROWS)
        eager = np.array([subject.product(True, subject.x, one_hot(outputs.size, i)) for i in rows])
        allowed = tolerance.ROUNDINGS * subject.limits.eps * largest(eager)
        if np.allclose(np.hstack([m[rows] for m in traced]).astype(float), eager, 0, allowed, equal_nan=True):
            return traced
    if not outputs.size and dense.any():
        raise UsageError("f has an empty result and a gradient that is not zero")
    matrices = [
        np.empty((outputs.size, s.size), dtypes.numpy_dtype(dtypes.real(s.dtype))) for s in subject.inputs.slots
    ]
    for index in range(outputs.size):
        gradient = subject.product(True, subject.x, one_hot(outputs.size, index))
        for matrix, block in zip(matrices, blocks, strict=True):
            matrix[index] = gradient[block]
    return matrices


def _numerical(oracle: Oracle, block: int, delta: float | None) -> np.ndarray:
    differences, program = oracle.differences, oracle.program
    assert program is not None
    slot, where = program.inputs.slots[block], program.inputs.blocks[block]
    if delta is None and slot.size < _WORTH_TRACING:
        return columns.numerical(differences, where).value
    steps = np.full(slot.size, delta) if delta else _best_step(differences, where) * differences.magnitudes[where]
    primals = program.tensors(program.inputs, program.x)
    step_tensor = program.tensors(program.inputs, _placed(steps, where, program.x.size))[block]

    def column(unit: Any) -> list[Any]:
        change = unit * step_tensor
        up, down = (
            program.native(*primals[:block], primals[block] + c, *primals[block + 1 :]) for c in (change, -change)
        )
        return [a - b for a, b in zip(up, down, strict=True)]

    def eager(index: int) -> np.ndarray:
        return differences.rise(Direction.axis(where.start + index), steps[index])

    traced = _traced(program, column, slot.shape, slot.dtype)
    changes = None if traced is None else (traced[0] if len(traced) == 1 else np.hstack(traced))
    noise = _TRACED_ULPS * differences.eps * largest(differences.y)
    if changes is None or not all(np.allclose(changes[i], eager(i), 0, noise) for i in (0, slot.size - 1)):
        changes = np.empty((slot.size, differences.y.size))
        for index in range(slot.size):
            changes[index] = eager(index)
    changes = np.require(changes, np.float64, "W")
    changes /= 2 * steps[:, None]
    return changes.T


def _placed(values: np.ndarray, where: slice, size: int) -> np.ndarray:
    vector = np.zeros(size)
    vector[where] = values
    return vector


def _best_step(differences: Differences, where: slice) -> float:
    """The relative step at which two calls come closest to the whole ladder, on a few sample columns."""
    errors = np.zeros(_STEPS.size)
    for index in np.linspace(where.start, where.stop - 1, _TUNED_COLUMNS).astype(int):
        axis = Direction.axis(index)
        truth = differences.careful(axis)
        for k, step in enumerate(_STEPS * differences.magnitudes[index]):
            slope = differences.rise(axis, step) / (2 * step)
            errors[k] += np.nan_to_num(abs(slope - truth.value), nan=np.inf)[np.isfinite(truth.bar)].max(initial=0)
    # The finest step that is about as good as any: it crosses the fewest kinks in the other columns.
    good_enough = max(_AS_GOOD * errors.min(), differences.eps**_ENOUGH_DIGITS * float(largest(differences.y)))
    return float(_STEPS[errors <= good_enough][-1])
