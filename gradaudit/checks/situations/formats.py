"""Situations that change the type, the size or the form of what an op is given."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gradaudit.checks.situations.stage import Finding, Findings, Stage
from gradaudit.judge.ladder import Array
from gradaudit.judge.repeated import Side
from gradaudit.model import dtypes
from gradaudit.support.arrays import largest
from gradaudit.support.errors import is_by_hand

# As powers of two: a loss scaler's first factor, and a mean over as many tokens as a large batch has.
_LARGER, _SMALLER = 16, -24
_ODD = 0.987654321  # a factor after which no input is a float16 number
_HEADROOM = 16  # below the dtype's largest number, for the terms inside a backward pass


def autocast(stage: Stage) -> Findings:
    slots = stage.subject.inputs.slots
    if stage.can.autocast is None or all(dtypes.real(slot.dtype) == "float64" for slot in slots):  # it casts no double
        return
    function, backend = stage.can.autocast(stage.function()), stage.backend

    def scene(x: Array, vector: Array) -> list[Any]:
        pull = stage.record(function, stage.primals(x))
        pairs = zip(stage.subject.outputs.unpack(vector), stage.outputs, strict=True)
        return pull([backend.tensor(dy.astype(dtypes.numpy_dtype(backend.dtype(y)))) for dy, y in pairs])

    found = stage.attempt("with the forward pass under autocast", scene)
    yield found if isinstance(found, Finding) and not (found.error and backend.is_unsupported(found.error)) else None


def upstream_scale(stage: Stage) -> Findings:
    if any(map(dtypes.is_float8, stage.judgement.quantisers)):
        return  # its range is so short that a fixed scale suits one size of gradient only
    limits, size = stage.subject.limits, float(largest(stage.plain.here))
    # A scaler backs off until the gradient fits the dtype.
    larger = min(_LARGER, math.floor(math.log2(limits.huge / _HEADROOM / max(size, 1))))
    if larger > 0:
        yield _scaled(stage, f"with an upstream gradient 2^{larger} times larger, and scaled back", 2.0**larger)
    if min(size, 1) * 2.0**_SMALLER * limits.eps > limits.tiny:
        found = _scaled(stage, f"with an upstream gradient 2^{-_SMALLER} times smaller, and scaled back", 2.0**_SMALLER)
        yield None if found and _is_in_float16(stage) else found


def _is_in_float16(stage: Stage) -> bool:
    """By its dtype, or inside: then its values are float16 numbers even where it is given wider ones."""
    problem = stage.problem
    if problem.huge <= dtypes.limits("float16").huge or problem.inside == "float16":
        return True
    y = problem.oracle.function(_ODD * problem.x)
    return not problem.oracle.is_half and np.array_equal(y, y.astype(np.float16), equal_nan=True)


def sparse_upstream(stage: Stage) -> Findings:
    slices, tensor, slots = stage.can.slices, stage.backend.tensor, stage.subject.outputs.slots
    if slices is None or not any(slot.shape and slot.size for slot in slots):
        return

    def as_slices(dy: Array) -> Any:
        order = np.arange(len(dy), -1, -1) % len(dy)  # backwards, and the first row twice
        rows = dy[order]
        rows[order == 0] /= 2
        return slices(tensor(rows), tensor(order), tensor(np.array(dy.shape, np.int32)))

    def upstream(vector: Array) -> list[Any]:
        return [as_slices(dy) if dy.ndim and dy.size else tensor(dy) for dy in stage.subject.outputs.unpack(vector)]

    found = stage.compare("with the upstream gradient as IndexedSlices", stage.backward(upstream))
    # What the framework's own gradient functions lack is no bug of the op's author.
    yield found._replace(kind="remark") if found and found.error and not is_by_hand(found.error) else found


def _scaled(stage: Stage, how: str, factor: float) -> Finding | None:
    problem, want = stage.problem, stage.plain
    got = stage.attempt(how, stage.backward(lambda vector: stage.upstream(factor * vector)))
    if isinstance(got, Finding):
        return got
    if (np.isfinite(want.here) & ~np.isfinite(got.here)).any() and _is_in_float16(stage):
        return None  # a loss scaler expects overflows, and skips that step
    if problem.huge <= dtypes.limits("float16").huge and (witness := problem.find_witness()):
        # The scale is there to save what the plain gradient loses, so that is no truth here.
        best = Side(witness.product, np.where(np.isfinite(want.here), witness.product(stage.x, stage.vector), np.nan))
        if not stage.difference(how, want, best):  # or else the witness has made another random choice
            want, problem = best, replace(problem, tiny=problem.tiny / factor)
    return stage.difference(how, _back(got, factor), want, problem=replace(problem, tiny=problem.tiny / min(factor, 1)))


def _back(got: Side, factor: float) -> Side:
    return Side(lambda x, vector: got.product(x, vector) / factor, got.here / factor)
