"""Situations that change the type, the size or the form of what an op is given."""

from dataclasses import replace
from typing import Any

import numpy as np

from gradaudit.checks.situations.stage import Finding, Findings, Stage
from gradaudit.model import dtypes
from gradaudit.model.errors import is_by_hand
from gradaudit.numerics.ladder import Array
from gradaudit.numerics.repeated import Side
from gradaudit.numerics.ruling.tolerance import largest

# A loss scaler's first factor, and a mean over as many tokens as a large batch has.
_SCALES = {"2^16 times larger": 2.0**16, "2^24 times smaller": 2.0**-24}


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
    limits, size = stage.subject.limits, largest(stage.plain.here)
    for words, factor in _SCALES.items():
        fits = size * factor < limits.huge / 2 and (factor > 1 or size * factor * limits.eps > limits.tiny)
        if fits and np.array_equal(stage.subject.outputs.round(factor * stage.vector), factor * stage.vector):
            yield _scaled(stage, f"with an upstream gradient {words}, and scaled back", factor)


def sparse_upstream(stage: Stage) -> Findings:
    gather, backend, slots = stage.can.gather, stage.backend, stage.subject.outputs.slots
    # Backwards, and the first row twice.
    rows = {
        i: np.arange(slot.shape[0], -1, -1) % slot.shape[0] for i, slot in enumerate(slots) if slot.shape and slot.size
    }
    if gather is None or not rows:
        return
    function = stage.function()

    def gathered(*inputs: Any) -> list[Any]:
        return [gather(y, rows[i]) if i in rows else y for i, y in enumerate(function(*inputs))]

    def upstream(vector: Array) -> list[Any]:
        arrays = stage.subject.outputs.unpack(vector)
        for i, order in rows.items():
            arrays[i] = arrays[i][order]
            arrays[i][order == 0] /= 2
        return [backend.tensor(array) for array in arrays]

    found = stage.compare("with the upstream gradient as IndexedSlices", stage.step(gathered, upstream))
    # What the framework's own gradient functions lack is no bug of the op's author.
    yield found._replace(kind="remark") if found and found.error and not is_by_hand(found.error) else found


def _scaled(stage: Stage, how: str, factor: float) -> Finding | None:
    problem, want = stage.problem, stage.plain
    got = stage.attempt(how, stage.step(upstream=lambda vector: stage.upstream(factor * vector)))
    if isinstance(got, Finding):
        return got
    here = got.here / factor
    if problem.huge <= dtypes.limits("float16").huge:
        # A loss scaler expects overflows, and backs off. It is there to save what the plain gradient loses.
        here = np.where(np.isfinite(here), here, want.here)
        if witness := problem.find_witness():
            truth = witness.product(stage.x, stage.vector)
            want = Side(witness.product, np.where(np.isfinite(got.here), truth, np.nan))
    tiny = problem.tiny / (min(factor, 1) if want is stage.plain else factor)
    back = Side(lambda x, vector: got.product(x, vector) / factor, here)
    return stage.difference(how, back, want, problem=replace(problem, tiny=tiny))
