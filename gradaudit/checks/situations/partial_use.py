"""Situations in which only a part of an op is differentiated."""

from typing import Any

import numpy as np

from gradaudit.checks.situations.stage import Finding, Findings, Scene, Stage, groups
from gradaudit.judge.ladder import Array
from gradaudit.judge.repeated import Side
from gradaudit.model.prose import listed

_FAINT = 2**-6


def frozen_input(stage: Stage) -> Findings:
    blocks, slots = stage.problem.filled_blocks, stage.subject.inputs.slots
    for group in groups(blocks) if len(blocks) > 1 else ():
        how = f"with a gradient asked for {listed([slots[block].name for block in group])} alone"
        found = stage.compare(how, _only_inputs(stage, group), blocks=group)
        if found and found.error and stage.can.refuses_frozen and stage.can.refuses_frozen.search(str(found.error)):
            found = _with_the_weights(stage, how, group) or found._replace(kind="remark")
        # Reentrant checkpointing is documented to need an input with a gradient, whatever runs inside it.
        yield found._replace(kind="remark") if found and stage.only_accumulates else found


def unused_output(stage: Stage) -> Findings:
    outputs = stage.subject.outputs
    filled = [i for i, slot in enumerate(outputs.slots) if slot.size]
    for group in groups(filled) if len(filled) > 1 else ():
        yield _without_others(stage, f"with {listed([outputs.slots[i].name for i in group])} alone in the loss", group)


def _with_the_weights(stage: Stage, how: str, group: list[int]) -> Finding | None:
    """An adjoint solver asks autodiff for all of its module's weights. Only the other inputs are ours to freeze."""
    weights = [block for block, position in enumerate(stage.inputs) if position in stage.weights]
    return stage.compare(how, _only_inputs(stage, sorted({*group, *weights})), blocks=group)


def _only_inputs(stage: Stage, group: list[int]) -> Scene:
    def scene(x: Array, vector: Array) -> list[Any]:
        primals, function = stage.primals(x), stage.function()

        def merged(wanted: Any, rest: list[Any]) -> list[Any]:
            chosen = dict(zip(group, wanted, strict=True))
            return [chosen.get(block, other) for block, other in enumerate(rest)]

        pull = stage.record(lambda *wanted: function(*merged(wanted, primals)), [primals[block] for block in group])
        return merged(pull(stage.upstream(vector)), [None] * len(primals))

    return scene


def _without_others(stage: Stage, how: str, group: list[int]) -> Finding | None:
    function, outputs = stage.function(), stage.subject.outputs
    is_used = np.zeros(outputs.size, bool)
    for i in group:
        is_used[outputs.blocks[i]] = True

    def used(tensors: list[Any]) -> list[Any]:
        return [tensors[i] for i in group]

    def others_times(factor: float) -> Side | Finding:
        return stage.attempt(how, stage.backward(lambda v: stage.upstream(np.where(is_used, v, factor * v))))

    alone = stage.attempt(how, stage.step(lambda *inputs: used(function(*inputs)), lambda v: used(stage.upstream(v))))
    if isinstance(alone, Finding):
        return alone

    def against_mean(ahead: Side | Finding, behind: Side | Finding) -> Finding | None:
        if isinstance(ahead, Finding) or isinstance(behind, Finding):
            return None
        mean = Side(lambda x, v: (ahead.product(x, v) + behind.product(x, v)) / 2, (ahead.here + behind.here) / 2)
        return stage.difference(how, alone, mean)

    if isinstance(zeroed := others_times(0), Finding):
        return None  # nothing to compare with
    if found := stage.difference(how, alone, zeroed):
        return found
    # Zeros are exact, but they are also what some frameworks send for an unused output. Opposite signs cancel, and
    # leave their rounding behind. A fault stays when they are faint.
    found = against_mean(stage.plain, others_times(-1))
    return found if found and against_mean(others_times(_FAINT), others_times(-_FAINT)) else None
