"""Situations in which an op runs more than once."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gradaudit.checks.situations.stage import Finding, Findings, Scene, Stage
from gradaudit.judge.ladder import Array
from gradaudit.model.arguments import Tensor

_SHRINK = 0.75  # changes every statistic of an input, and leaves few domains
_OTHER = -0.5  # times the cotangent, for the pass that is not the judged one; exact in every dtype


def interleaved(stage: Stage) -> Findings:
    how = "with a second forward pass before the first backward pass"
    for shuffled in (True, False):
        both, second_alone = _two_passes(stage, shuffled)
        found = stage.compare(how, both)
        # The op may rightly refuse the second pass's inputs, such as a matrix that is no longer positive definite.
        if not (found and found.error and isinstance(stage.attempt(how, second_alone), Finding)):
            yield found
            return


def second_backward(stage: Stage) -> Findings:
    def scene(x: Array, vector: Array) -> list[Any]:
        pull = stage.record(stage.function(), stage.primals(x), retain=True)
        pull(stage.upstream(_OTHER * vector))
        return pull(stage.upstream(vector))

    yield stage.compare("in a second backward pass over the same graph", scene)


def accumulation(stage: Stage) -> Findings:
    if (accumulate := stage.can.accumulate) is None:
        return
    function = stage.function(stage.uncopied)

    def repeatable(*inputs: Any) -> list[Any]:
        stage.call.prepare()
        return function(*inputs)

    def scene(x: Array, vector: Array) -> list[Any]:
        upstreams = [stage.upstream(_OTHER * vector), stage.upstream(vector)]
        found = accumulate(repeatable, stage.primals(x), upstreams)
        return [None if total is None else total / (1 + _OTHER) for total in found]

    yield stage.compare("after backward() on two micro-batches", scene)


def checkpoint(stage: Stage) -> Findings:
    call, function = stage.call, stage.function(stage.uncopied)

    def repeatable(*inputs: Any) -> list[Any]:
        # It is the caller's job to rewind a generator that it passes in, or one that checkpointing is known to ignore.
        (call.state.rewind if stage.can.checkpoints_keep_seed else call.prepare)()
        return function(*inputs)

    # With no gradient at all, there is nothing to compute again.
    for name, wrap in stage.can.checkpoints.items() if stage.plain.here.any() else ():
        how, scene = f"under {name}", stage.step(wrap(repeatable))
        if (found := stage.compare(how, scene)) and found.spot and (written := _written_to_grad(stage)):
            # Such an op needs the weight itself, and whether a checkpoint hands it a copy is up to the caller.
            others = [block for block in stage.problem.filled_blocks if block not in written]
            found = stage.compare(how, scene, others) or found._replace(kind="remark")
        yield found


def _written_to_grad(stage: Stage) -> list[int]:
    """The inputs whose gradient the op adds to `.grad` itself, and does not return."""
    if not stage.call.stepwise:
        return []
    returned = stage.attempt(
        "", lambda x, v: stage.backend.record(stage.function(), stage.primals(x))(stage.upstream(v))
    )
    if isinstance(returned, Finding):
        return []
    return [block for block, where in enumerate(stage.problem.blocks) if not returned.here[where].any()]


def _two_passes(stage: Stage, shuffled: bool) -> tuple[Scene, Scene]:
    """The two passes interleaved, and the second alone. They share the weights, as two batches do."""
    backend, call = stage.backend, stage.call
    batches = dict(_next_batch(stage)) if shuffled else {}
    buffers: dict[int, Any] = {}

    def first(position: int, tensor: Any) -> Any:
        own = stage.as_in_a_model(position, tensor)
        is_buffer = position in stage.weights and position not in stage.inputs
        return buffers.setdefault(position, own) if is_buffer else own

    def second(position: int, tensor: Any) -> Any:
        return backend.can.copy(batches[position]) if position in batches else first(position, tensor)

    def others(x: Array, primals: list[Any]) -> list[Any]:
        moved = np.multiply(x, _SHRINK, dtype=stage.problem.rough)
        for slot, where in zip(stage.subject.inputs.slots, stage.subject.inputs.blocks, strict=True):
            # Moving the values changes signs, maxima and masks too.
            moved[where] = np.roll(moved[where], shuffled * (1 + slot.is_complex))
        pairs = zip(stage.inputs, primals, stage.primals(moved), strict=True)
        return [own if position in call.weight_positions else other for position, own, other in pairs]

    def both(x: Array, vector: Array) -> list[Any]:
        buffers.clear()
        primals = stage.primals(x)
        pull = stage.record(stage.function(first), primals)
        pull_second = stage.record(stage.function(second), others(x, primals))
        kept = pull(stage.upstream(vector))
        pull_second(stage.upstream(_OTHER * vector))
        return kept

    def second_alone(x: Array, vector: Array) -> list[Any]:
        buffers.clear()
        return stage.record(stage.function(second), others(x, stage.primals(x)))(stage.upstream(vector))

    return both, second_alone


def _next_batch(stage: Stage) -> Iterator[tuple[int, Any]]:
    """Labels, masks and the like, with their rows in another order."""
    slots = [*stage.subject.inputs.slots, *stage.subject.outputs.slots]
    lengths = {slot.shape[0] for slot in slots if slot.shape}
    for position, tensor in enumerate(stage.call.tensors):
        is_constant = not tensor.wrt and position not in stage.weights
        if is_constant and tensor.shape and tensor.shape[0] in lengths and not _may_be_offsets(tensor):
            yield position, stage.backend.tensor(np.roll(tensor.array(None), 1, 0))


def _may_be_offsets(tensor: Tensor) -> bool:
    """A kernel that counts on integers being sorted may crash when they are not."""
    values = tensor.values
    return values.dtype.kind in "iu" and bool((values[1:] >= values[:-1]).all())
