"""Waiting for a NaN or an infinite gradient, at little cost: a step is only looked into once it has given one."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import Any

import torch

from gradaudit.frameworks.recording import call_sites
from gradaudit.frameworks.recording.loop import Loop
from gradaudit.frameworks.recording.units import StepCheck
from gradaudit.frameworks.torch import graph, private
from gradaudit.frameworks.torch.tensors import are_finite
from gradaudit.support.errors import is_hand_written
from gradaudit.support.patching import setting


def note_lines(undo: ExitStack) -> None:
    """Anomaly mode keeps a formatted stack with each node, which is slow. This has it keep one line."""
    places: dict[tuple[Any, int], list[str]] = {}

    def place() -> list[str]:
        frame: Any = sys._getframe(1)
        while frame.f_back and not is_hand_written(frame.f_code.co_filename):
            frame = frame.f_back
        if (key := (frame.f_code, frame.f_lasti)) not in places:
            places[key] = [call_sites.line(frame.f_code.co_filename, frame.f_lineno)]
        return places[key]

    undo.enter_context(setting(private.fx_traceback, "format_stack", place))
    undo.enter_context(setting(private.functorch_config, "donated_buffer", False))  # or a graph cannot be kept
    undo.enter_context(torch.autograd.set_detect_anomaly(True, check_nan=False))


def backward(run: Callable[..., Any], losses: list[Any], loop: Loop) -> tuple[Any, StepCheck | None]:
    """What the backward pass returned, and where a gradient that is not finite began."""
    result = run(retain_graph=True)
    weights = [weight for each in loop.optimisers.values() for weight in each.weights()]
    if are_finite(result or [weight.grad for weight in weights or graph.other_leaves(losses, ())]) or loop.can_back_off:
        return result, None
    nodes = list(graph.nodes(losses))
    if not are_finite(losses) and (found := next(_saved_not_finite(nodes), None)):
        return result, _finding(found, "the loss itself is not finite, and this is the first result that was kept so")
    spoilers = []

    def look(node: Any) -> Any:
        return lambda made, upstream: spoilers.append(node) if are_finite(upstream) and not are_finite(made) else None

    with ExitStack() as undo:
        for node in nodes:
            undo.enter_context(node.register_hook(look(node)))
        run(retain_graph=True)
    if not spoilers:
        return result, _finding(None, "a gradient is not finite, though no op of this backward pass made it so")
    return result, _finding(spoilers[0], "its backward pass is the first to make a finite gradient NaN or infinite")


def _saved_not_finite(nodes: list[Any]) -> Iterator[Any]:
    """The nodes that made such tensors, in the order of the forward pass. A mask's -inf is there on purpose."""
    for node in sorted(nodes, key=lambda node: node._sequence_nr()):
        for saved in (getattr(node, name) for name in dir(node) if name.startswith("_saved_")):
            if torch.is_tensor(saved) and saved.is_floating_point() and not (saved < torch.inf).all():
                yield saved.grad_fn or node


def _finding(node: Any, reason: str) -> StepCheck:
    line = next(iter(node.metadata.get("traceback_", ())), None) if node else call_sites.caller()
    hint = f"a NaN or an infinity starts at {line}: {call_sites.text(line)}" if line else "its line was not noted"
    return StepCheck.finding(node.name() if node else "backward", line, reason, hint, "nan")
