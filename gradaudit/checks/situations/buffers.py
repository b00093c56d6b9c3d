"""Situations about memory that an op shares with its neighbours, or takes fresh."""

from typing import Any

import numpy as np

from gradaudit.checks.situations.stage import Finding, Findings, Stage, groups
from gradaudit.model.prose import listed


def overwrites_upstream(stage: Stage) -> Findings:
    names = [f"d{stage.subject.outputs.slots[i].name}" for i in stage.writes.upstream]
    yield Finding("wrong", f"the backward pass overwrites the upstream gradient {listed(names)}") if names else None


def overwrites_input(stage: Stage) -> Findings:
    names = [stage.call.tensors[position].name for position in stage.writes.undeclared]
    yield Finding("wrong", f"the op overwrites {listed(names)}, and does not tell autodiff") if names else None


def unwritten(stage: Stage) -> Findings:
    if stage.can.poisoned is None:
        return
    how = "with fresh memory full of NaN"
    with stage.can.poisoned():
        got = stage.attempt(how, stage.step())
    # Only a NaN counts: the plain gradient of such an op is whatever lay in memory, and no oracle.
    if (
        isinstance(got, Finding)
        or not (places := np.flatnonzero(np.isnan(got.here) & np.isfinite(stage.plain.here))).size
    ):
        yield None
        return
    slot, index, _ = stage.subject.inputs.locate(int(places[0]))
    yield Finding(
        "wrong", f"{how}, {places.size:,} of the gradient's entries are NaN, from {slot.name}{index or ''} on"
    )


def output_changed(stage: Stage) -> Findings:
    change, refusal, slots = stage.can.add_in_place, stage.can.refuses_in_place, stage.subject.outputs.slots
    if change is None or refusal is None or stage.subject.has_float8:  # which has no arithmetic
        return
    function = stage.function()
    for group in groups(range(len(slots))):

        def changed(*inputs: Any, group: list[int] = group) -> list[Any]:
            return [change(y) if i in group else y for i, y in enumerate(function(*inputs))]

        found = stage.compare(f"with {listed([slots[i].name for i in group])} changed in place", stage.step(changed))
        yield None if found and found.error and refusal.search(str(found.error)) else found
