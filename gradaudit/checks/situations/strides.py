"""The situation in which tensors are not packed in memory, row after row."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gradaudit.checks.situations.stage import Finding, Findings, Scene, Stage, groups
from gradaudit.checks.subject.program import or_nan
from gradaudit.judge.agreement import Truth, disagreement
from gradaudit.judge.ladder import Array
from gradaudit.judge.repeated import Side
from gradaudit.judge.tolerance import ROUNDINGS
from gradaudit.model.prose import listed
from gradaudit.support.arrays import is_identical, largest
from gradaudit.support.errors import survivable

Shape = tuple[int, ...]
_MARGIN = 8  # entries on each side of a row, which keep its alignment
_IMAGE_RANK = 4
_SHUFFLES = 8  # of the inputs, in which two layouts must give one value before their gradients must agree


class Strided(NamedTuple):
    strides: Shape
    offset: int = 0
    by_row: bool = False  # repeated rows keep their own gradients, and not the sum of them


def _in_order(shape: Shape, order: Sequence[int]) -> Strided:
    """Packed, with the axes in this order from the slowest to the fastest."""
    steps = {axis: math.prod(shape[later] for later in order[place + 1 :]) for place, axis in enumerate(order)}
    return Strided(tuple(steps[axis] for axis in range(len(shape))))


def _swapped(shape: Shape, axis: int) -> Strided | None:
    """With an axis and the one before it exchanged."""
    order = list(range(len(shape)))
    if len(shape) <= -axis or 1 in (shape[axis - 1], shape[axis]):
        return None
    order[axis - 1], order[axis] = order[axis], order[axis - 1]
    return _in_order(shape, order)


def _transposed(shape: Shape) -> Strided:
    """A vector becomes a column of a matrix."""
    return _swapped(shape, -1) or Strided(_in_order((*shape, 2), range(len(shape) + 1)).strides[:-1])


def _sliced(shape: Shape) -> Strided | None:
    wider = (*shape[:-1], shape[-1] + 2 * _MARGIN)
    return Strided(_in_order(wider, range(len(shape))).strides, _MARGIN) if math.prod(shape[:-1]) > 1 else None


def _channels_last(shape: Shape) -> Strided | None:
    return _in_order(shape, [0, *range(2, len(shape)), 1]) if len(shape) >= _IMAGE_RANK and shape[1] > 1 else None


def _expanded(shape: Shape) -> Strided | None:
    return Strided((0, *_in_order(shape, range(len(shape))).strides[1:])) if shape[0] > 1 else None


_FORMS: dict[str, Callable[[Shape], Strided | None]] = {
    "transposed": _transposed,
    "sliced from wider rows": _sliced,
    "permuted in its leading axes": lambda shape: _swapped(shape, -2),
    "in channels-last order": _channels_last,
}


def layout(stage: Stage) -> Findings:
    """One tensor at a time: a kernel may use one's strides for another, or fall back for all when it sees one."""
    if stage.can.lay_out is None:
        return
    tensors, slots = stage.call.tensors, stage.subject.outputs.slots
    given = {i: t.shape for i, t in enumerate(tensors) if t.values.size > 1 and i not in stage.weights}
    upstream = {i: slot.shape for i, slot in enumerate(slots) if math.prod(slot.shape) > 1}
    if own := {i: Strided(t.strides) for i, t in enumerate(tensors) if t.strides and t.values.size > 1}:
        yield _compare(stage, f"with the caller's own strides in {listed([tensors[i].name for i in own])}", own, {})
    for words, chosen in _each(upstream, _FORMS | {"expanded from one number": lambda s: Strided((0,) * len(s))}):
        names = listed([f"d{slots[i].name}" for i in chosen])
        yield _compare(stage, f"with the upstream gradient {names} {words}", {}, chosen)
    # Repeated integers may be no valid indices, and nothing can write into a repeated row.
    repeatable = {
        i: s for i, s in given.items() if tensors[i].values.dtype.kind in "bfc" and i not in stage.writes.written
    }
    for words, chosen in _each(given, _FORMS):
        yield _compare(stage, f"with {listed([tensors[i].name for i in chosen])} {words}", chosen, {})
    for words, chosen in _each(repeatable, {"expanded along its first axis": _expanded}):
        how = f"with {listed([tensors[i].name for i in chosen])} {words}"
        # Equal rows may trade their gradients, as in a sort, and the sum of those may cancel, as in a batch norm.
        by_row = {i: strided._replace(by_row=True) for i, strided in chosen.items()}
        found = _compare(stage, how, chosen, {})
        yield found if found and _compare(stage, how, by_row, {}) else None
    if stage.subject.execution != "eager" and (given or upstream):
        # All at once, since each layout is compiled anew.
        inputs, cotangents = ({i: _transposed(shape) for i, shape in each.items()} for each in (given, upstream))
        compiled = stage.backend.can.traceable(stage.call.target, stage.subject.execution)
        yield _compare(stage, "compiled, with every tensor transposed", inputs, cotangents, compiled)


def _each(
    shapes: Mapping[int, Shape], forms: Mapping[str, Callable[[Shape], Strided | None]]
) -> Iterator[tuple[str, dict[int, Strided]]]:
    for group in groups(list(shapes)):
        for words, form in forms.items():
            if chosen := {i: strided for i in group if (strided := form(shapes[i]))}:
                yield words, chosen


def _compare(
    stage: Stage, how: str, inputs: dict[int, Strided], upstream: dict[int, Strided], target: Any = None
) -> Finding | None:
    values: dict[bool, Array] = {}
    want: Side | Finding = stage.plain
    if target or any(0 in strided.strides for strided in [*inputs.values(), *upstream.values()]):
        want = stage.attempt(how, _scene(stage, inputs, upstream, target, values, is_packed=True))
    if isinstance(want, Finding):
        return None  # the op refuses repeated rows however they are stored, as a solver does a singular matrix
    got = stage.attempt(how, _scene(stage, inputs, upstream, target, values, is_packed=False))
    if isinstance(got, Finding):
        return got
    if not inputs:
        return stage.difference(how, got, want)
    y, plain_y = values[False], values.get(True, stage.subject.y)
    is_same = is_identical(y, plain_y) or np.array_equal(y, plain_y, equal_nan=True)
    if stage.call.is_random and not is_same:
        return None  # random numbers are dealt out in the order of memory
    differs = not is_same and want is stage.plain and _is_another_value(stage, y)
    if stage.can.is_hand_written(stage.outputs):
        found = stage.difference(how, got, want)
        return found or (Finding("wrong", f"{how}, the forward pass gives other values") if differs else None)
    # Some of the framework's own ops, such as as_strided, are defined by memory, and their gradients follow.
    if not is_same and _are_apart(stage, y, plain_y):
        return Finding("remark", f"{how}, the function has other values") if differs else None
    found = stage.difference(how, got, want)
    return None if found and _is_apart_elsewhere(stage, inputs, target) else found


def _are_apart(stage: Stage, y: Array, plain_y: Array) -> bool:
    return bool((abs(y - plain_y) > ROUNDINGS * stage.problem.eps * largest(plain_y)).any())


def _is_apart_elsewhere(stage: Stage, inputs: dict[int, Strided], target: Any) -> bool:
    """An entry that is small, or near another, can hide that an op reads something else in its place."""
    subject, rng = stage.subject, np.random.default_rng(0)
    for _ in range(_SHUFFLES):
        x, values = (
            np.concatenate([rng.permutation(subject.x[part]) for part in subject.inputs.blocks]),
            dict[bool, Array](),
        )
        try:
            for is_packed in (True, False):
                _scene(stage, inputs, {}, target, values, is_packed)(x, np.ones(subject.y.size))
        except survivable():
            return False
        if _are_apart(stage, values[False], values[True]):
            return True
    return False


def _is_another_value(stage: Stage, y: Array) -> bool:
    subject = stage.subject
    eps = max(subject.limits.eps, stage.problem.eps)  # coarser than the dtype's, if the kernel casts its input
    truth = Truth(or_nan(subject.value, y.size), subject.x, subject.y, eps)
    return disagreement(y, truth, is_random=False) > 0


def _scene(
    stage: Stage,
    inputs: dict[int, Strided],
    upstream: dict[int, Strided],
    target: Any,
    values: dict[bool, Array],
    is_packed: bool,
) -> Scene:
    """With `is_packed`, the same numbers in the usual layout. The first forward pass leaves its value in `values`."""
    lay_out = stage.can.lay_out
    assert lay_out is not None

    def laid(tensor: Any, strided: Strided) -> Any:
        shape, tensor = tuple(tensor.shape), lay_out(tensor, *strided)
        return lay_out(tensor, *_in_order(shape, range(len(shape)))) if is_packed else tensor

    def cotangents(vector: Array) -> list[Any]:
        return [laid(dy, upstream[i]) if i in upstream else dy for i, dy in enumerate(stage.upstream(vector))]

    if not (inputs or target):
        return stage.backward(cotangents)
    # An op that delivers into .grad needs the leaf itself, so that is laid out before autodiff sees it.
    early = {i: strided for i, strided in inputs.items() if stage.call.stepwise and i in stage.inputs}
    late = {i: strided for i, strided in inputs.items() if i not in early}
    function = stage.function(lambda i, t: laid(t, late[i]) if i in late else stage.as_in_a_model(i, t), target)

    def noted(*tensors: Any) -> list[Any]:
        outputs = function(*tensors)
        if is_packed not in values:
            values[is_packed] = stage.subject.outputs.pack([stage.call.numbers(y) for y in outputs], compact=True)
        return outputs

    def scene(x: Array, vector: Array) -> list[Any]:
        primals = [laid(t, early[i]) if i in early else t for i, t in zip(stage.inputs, stage.primals(x), strict=True)]
        return stage.record(noted, primals)(cotangents(vector))

    return scene
