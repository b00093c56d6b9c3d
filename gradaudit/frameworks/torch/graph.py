"""What PyTorch's autograd says about a call."""

from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import torch
from torch.autograd.function import FunctionCtx
from torch.overrides import TorchFunctionMode

from gradaudit.frameworks.interface.capabilities import Native, Watched
from gradaudit.frameworks.torch import draws, switches
from gradaudit.frameworks.torch.private import sequence_number
from gradaudit.model import names
from gradaudit.support import trees
from gradaudit.support.patching import patch


def watch(function: Native, tensors: list[Any]) -> Watched:
    leaves = [tensor.requires_grad_() for tensor in tensors]
    start = sequence_number()
    watcher, outputs = _watched(function, leaves, False)
    if any(not (y.requires_grad or id(y) in watcher.declared) for y in _floats(outputs)):
        watcher, outputs = _watched(function, leaves, True)
    free_weights = other_leaves(outputs, leaves, older(outputs, start, lambda: _watched(function, leaves, False)[1]))
    free_weights += [y for y in outputs if y.requires_grad and y.is_leaf]
    constants = [i for i, y in enumerate(outputs) if id(y) in watcher.declared and not y.requires_grad]
    same_draws = draws.like_those_of(lambda: function(*leaves)) if any(y.is_cuda for y in outputs) else None
    return Watched(free_weights, constants, watcher.autocast, same_draws)


def older(outputs: list[Any], start: int, again: Callable[[], list[Any]]) -> set[Any]:
    """The nodes from before a call. Each thread counts its own, so only a second call tells those from another's."""
    own = range(start, sequence_number())
    others = {node for node in nodes(outputs) if node._sequence_nr() not in own and not hasattr(node, "variable")}
    return others and others.intersection(nodes(again()))


def _watched(function: Native, leaves: list[Any], with_marks: bool) -> tuple["_Watcher", list[Any]]:
    """Autograd forgets a Function's marks at once, so only a patch can see them. Few calls need that."""
    with ExitStack() as undo:
        switches.run_eagerly(undo)
        watcher = undo.enter_context(_Watcher())

        def mark(original: Any, ctx: Any, *marked: Any) -> None:
            watcher.declare(marked)
            original(ctx, *marked)

        if with_marks:
            patch(undo, FunctionCtx, "mark_non_differentiable", mark)
        return watcher, function(*leaves)


def is_once_differentiable(gradients: Iterable[Any]) -> bool:
    """The marker is a node that raises, but one that autograd.grad passes by, leaving a silent None."""
    return any(type(node).__name__ == "Error" for node in nodes(gradients))


def is_reentrant(outputs: Iterable[Any]) -> bool:
    """Whether the graph has a checkpoint of the kind that `autograd.grad` cannot pass."""
    return any(type(node).__name__ == "CheckpointFunctionBackward" for node in nodes(outputs))


def is_compiled(outputs: Iterable[Any]) -> bool:
    return any(type(node).__name__ == "CompiledFunctionBackward" for node in nodes(outputs))


def is_hand_written(outputs: Iterable[Any]) -> bool:
    """Whether the graph has the node of a Function, a custom op or an extension."""
    return any(isinstance(node, FunctionCtx) or "CppNode" in node.name() for node in nodes(outputs))


def other_leaves(outputs: Iterable[Any], leaves: Iterable[Any], ends: Container[Any] = ()) -> list[Any]:
    """The leaves behind some outputs, apart from the given ones."""
    known = set(map(id, leaves))
    found = [node.variable for node in nodes(outputs, ends) if hasattr(node, "variable")]
    return [leaf for leaf in found if id(leaf) not in known]


def nodes(tensors: Iterable[Any], ends: Container[Any] = ()) -> Iterator[Any]:
    """The graph behind some tensors, up to the nodes in `ends`."""
    waiting: list[Any] = [getattr(tensor, "grad_fn", None) for tensor in tensors]
    seen = {None}
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            if node not in ends:
                yield node
                for following, _ in node.next_functions:
                    waiting.append(following)


class _Watcher(TorchFunctionMode):
    """Tells a result that an op keeps out of autograd on purpose from one that was detached."""

    def __init__(self) -> None:
        super().__init__()
        # By id, and holding the tensors so that the ids stay theirs.
        self.declared: dict[int, Any] = {}
        self.detached: dict[int, Any] = {}
        self.autocast: str | None = None

    def declare(self, tensors: Iterable[Any]) -> None:
        for tensor in tensors:
            self.declared[id(tensor)] = tensor
            self.detached.pop(id(tensor), None)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        made, given = _floats(result), _floats([args, kwargs])
        for tensor in made:
            kind = tensor.device.type
            if torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind):
                narrow = tensor.dtype == torch.get_autocast_dtype(kind)
                self.autocast = names.of_dtype(tensor.dtype) if narrow else self.autocast
        outside = [tensor for tensor in made if not tensor.requires_grad]
        if len(outside) < len(made):  # unless the op merely passed it on, as broadcasting does
            self.declare(() if any(id(tensor) in self.detached for tensor in given) else outside)
        elif any(tensor.requires_grad or id(tensor) in self.detached for tensor in given):
            self.detached.update({id(tensor): tensor for tensor in outside})
        elif any(id(tensor) in self.declared for tensor in given):
            self.declare(outside)
        return result


def _floats(tree: Any) -> list[Any]:
    leaves = [leaf for _, leaf in trees.flatten(tree)[0] if isinstance(leaf, torch.Tensor)]
    return [leaf for leaf in leaves if leaf.is_floating_point() or leaf.is_complex()]
