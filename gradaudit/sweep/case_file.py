"""A case's inputs and both Jacobians, as arrays that numpy can store without pickle."""

import io
from collections.abc import Iterator
from typing import Any

import numpy as np

from gradaudit.checks.judgement import Checked, Judgement
from gradaudit.model.case import Case
from gradaudit.ops import loading, sampling


def npz(case: Case, checked: Checked) -> bytes:
    if checked.judgement:
        tensors = checked.judgement.subject.call.tensors
    else:
        op = loading.find(case.source)
        tensors = sampling.sample(op.sampler, case, sampling.pins_of(op, case) | checked.result.draws).args.tensors
    arrays: dict[str, Any] = {f"input/{tensor.name}": tensor.values for tensor in tensors}
    arrays.update(_compared(checked.judgement) if checked.judgement else ())
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    return buffer.getvalue()


def _compared(judgement: Judgement) -> Iterator[tuple[str, np.ndarray]]:
    """The keys are a stored format, in which "seed" means a cotangent or a tangent."""
    whole = judgement.outcome.method == "jacobian"
    for report in (each for each in judgement.outcome.reports if each.rulings):
        name, failure = judgement.subject.inputs.slots[report.block].name, report.failure
        if failure and not failure.evidence.is_jacobian:
            yield f"failing_seed/{name}", failure.evidence.vectors[failure.row].astype(float)
        ruling = (failure.ruling if failure and not whole else report.rulings[0]).whole()
        got, want = (np.asarray(matrix, float) for matrix in (ruling.evidence.theoretical, ruling.numerical))
        matrices = {"theoretical": got, "numerical": want, "judged": ruling.known}
        for key, matrix in matrices.items():
            yield f"{key}/{name}", matrix.T if whole and not judgement.problem.reverse else matrix
        if not whole:
            yield f"seeds/{name}", ruling.evidence.vectors.astype(float)
