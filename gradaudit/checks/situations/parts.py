"""Situations in which only a part of an op is differentiated."""

from typing import Any

import numpy as np

from gradaudit.checks.situations.stage import Finding, Findings, Scene, Stage, groups, listed
from gradaudit.numerics.ladder import Array
from gradaudit.numerics.repeated import Side
from gradaudit.numerics.ruling.tolerance import ROUNDINGS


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
        return stage.attempt(how, stage.step(upstream=lambda v: stage.upstream(np.where(is_used, v, factor * v))))

    alone = stage.attempt(how, stage.step(lambda *inputs: used(function(*inputs)), lambda v: used(stage.upstream(v))))
    if isinstance(alone, Finding):
        return alone
    zeroed, negated, plain = others_times(0), others_times(-1), stage.plain
    if isinstance(zeroed, Finding) or isinstance(negated, Finding):
        return None  # nothing to compare with
    # Zeros are exact, but they are also what some frameworks send for an unused output. Opposite signs cancel.
    here = (plain.here + negated.here) / 2
    residue = ROUNDINGS * stage.problem.eps * abs(plain.here - negated.here) / 2  # of the shares that cancelled
    here = np.where(abs(alone.here - here) <= residue, alone.here, here)
    mean = Side(lambda x, v: (plain.product(x, v) + negated.product(x, v)) / 2, here)
    return stage.difference(how, alone, zeroed) or stage.difference(how, alone, mean)
