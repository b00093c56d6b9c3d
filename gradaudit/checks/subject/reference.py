"""What an op's author declares about it: a reference, in numpy or in the framework, and a gradient rule."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gradaudit.checks.subject import replays
from gradaudit.checks.subject.call import Call
from gradaudit.checks.subject.layout import Layout, Slot
from gradaudit.checks.subject.program import Program
from gradaudit.model import dtypes
from gradaudit.support import trees
from gradaudit.support.errors import describe, survivable


class BrokenDefinition(Exception):
    """The reference or the rule cannot be called."""


class Reference(NamedTuple):
    value: Callable[[np.ndarray], np.ndarray]
    shapes: list[tuple[int, ...]]
    eps: float
    program: Program | None  # set if it is written in the framework, and so has a gradient of its own


def bind_reference(call: Call, subject: Program, keep_integers: bool = False) -> Reference:
    """The reference as a function of the subject's flat input."""
    reference = call.reference or call.options.baseline
    assert reference is not None
    with_numpy = _with_numpy(call, subject.inputs)

    def values(x: np.ndarray) -> list[Any]:
        leaves = trees.with_dataclasses(trees.flatten, lambda item: hasattr(item, "shape"), with_numpy(reference, x))[0]
        named = [(f"y{path}", leaf) for path, leaf in leaves if not trees.is_remark(leaf)]
        # It may return all that the op does, or only the outputs that are judged.
        return [leaf for name, leaf in named if name not in call.left_out or len(named) == len(subject.outputs.slots)]

    try:
        first = values(subject.x)
        if not any(map(call.backend.is_tensor, first)):
            return _numpy_reference(values, first, subject, keep_integers)
        errors = []
    except survivable() as error:
        errors = [error]
    # It returned tensors or refused arrays. A random reference must draw from the subject's own stream.
    execution = subject.execution if call.is_random else "eager"
    for precision in ("float64", "float32", None):
        try:
            program = Program.of(call, execution, precision, target=reference, keep_integers=keep_integers)
            shapes = program.outputs.shapes
            return Reference(replays.for_oracle(program).value, shapes, program.limits.eps, program)
        except survivable() as error:
            errors.append(error)
    raise BrokenDefinition(f"the reference raised {describe(errors[0])}")


def bind_rule(call: Call, subject: Program) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """The rule as a reverse-mode product."""
    rule = call.rule
    assert rule is not None
    with_numpy = _with_numpy(call, subject.inputs)

    def product(x: np.ndarray, cotangent: np.ndarray) -> np.ndarray:
        outputs = subject.outputs
        upstream = [slot.shaped(cotangent[block]) for slot, block in zip(outputs.slots, outputs.blocks, strict=True)]
        dy = upstream[0] if len(upstream) == 1 else tuple(upstream)
        try:
            gradients = [np.asarray(leaf) for leaf in _leaves(with_numpy(lambda *a, **k: rule(dy, *a, **k), x))]
        except survivable() as error:
            raise BrokenDefinition(f"the gradient rule raised {describe(error)}") from error
        got, want = [g.shape for g in gradients], subject.inputs.shapes
        if got != want:
            raise BrokenDefinition(
                f"the gradient rule returned shapes {got}, but the differentiated inputs have {want}"
            )
        return subject.inputs.pack(gradients)

    return product


def _leaves(tree: Any) -> list[Any]:
    return [leaf for _, leaf in trees.flatten(tree)[0] if leaf is not None]


def _with_numpy(call: Call, inputs: Layout) -> Callable[[Callable[..., Any], np.ndarray], Any]:
    """A way to call a function on the call's own arguments, with double-precision arrays for tensors."""
    wide = Layout([Slot(s.name, s.shape, dtypes.like("float64", s.dtype), s.symmetric) for s in inputs.slots])

    def run(function: Callable[..., Any], x: np.ndarray) -> Any:
        positional, keywords = call.place(
            call.merge([np.array(t.values) for t in call.tensors], wide.unpack(np.asarray(x)))
        )
        call.prepare()
        return function(*positional, **keywords)

    return run


def _numpy_reference(
    leaves_at: Callable[[np.ndarray], list[Any]], first: list[Any], subject: Program, keep_integers: bool
) -> Reference:
    kinds = [np.asarray(leaf).dtype.name for leaf in first]
    everything = keep_integers or len(first) == len(subject.outputs.slots)
    kept = [i for i, kind in enumerate(kinds) if everything or dtypes.is_inexact(kind)]
    eps = max(
        (dtypes.limits(kinds[i]).eps for i in kept if dtypes.is_inexact(kinds[i])), default=dtypes.limits("float64").eps
    )

    def value(x: np.ndarray) -> np.ndarray:
        leaves = leaves_at(x)
        return subject.outputs.pack([leaves[i] for i in kept])

    return Reference(value, [np.shape(first[i]) for i in kept], eps, None)
