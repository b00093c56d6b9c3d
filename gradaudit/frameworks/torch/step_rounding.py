"""The rounding of a whole training step: seeing it, changing it, and taking it out."""

from collections.abc import Callable
from contextlib import ExitStack
from itertools import islice
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from gradaudit.frameworks.interface.unrounding import Removal
from gradaudit.frameworks.torch import graph, private
from gradaudit.frameworks.torch.interception import floats
from gradaudit.frameworks.torch.tensors import ASKING, dtype_name, name_of
from gradaudit.frameworks.torch.widening import Widener
from gradaudit.support.patching import patch

HALVES = frozenset({"float16", "bfloat16"})
_NEAR_THE_LOSS = 32  # nodes
_HANDLING = {*ASKING, "grad", "data", "__set__", "backward", "detach", "register_hook", "requires_grad_"}


def watch_autocast(undo: ExitStack, note: Callable[[str], None], switch_off: bool) -> None:
    def enter(original: Any, scope: Any) -> Any:
        entered = original(scope)
        if torch.is_autocast_enabled(scope.device):
            note(dtype_name(torch.get_autocast_dtype(scope.device)))
            torch.set_autocast_enabled(scope.device, not switch_off)
        return entered

    patch(undo, torch.autocast, "__enter__", enter, in_every_thread=not switch_off)


def shake_upstream(undo: ExitStack, amount: float) -> None:
    """Where the samples' gradients cancel, as in a classifier's bias, shaken weights leave their rounding alone."""
    generator = torch.Generator().manual_seed(0)

    def backward(original: Any, losses: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_shaken = private.graph_task_id() != -1  # a checkpoint's own pass

        def shake(upstream: Any) -> Any:
            nonlocal is_shaken
            if is_shaken or type(first := upstream[0]) is not torch.Tensor or first.numel() == 1:
                return None
            is_shaken, factors = True, 1 + amount * (2 * torch.rand(first.shape, generator=generator).double() - 1)
            return ((first * factors.to(first.device)).to(first.dtype), *upstream[1:])

        with ExitStack() as hooks:
            for node in islice(graph.nodes(floats(losses)), _NEAR_THE_LOSS):
                hooks.enter_context(node.register_prehook(shake))
            return original(losses, *args, **kwargs)

    patch(undo, torch.autograd, "backward", backward, in_every_thread=True)


class Halves(TorchFunctionMode):
    """Notes the half dtypes that a gradient passes through, or widens them."""

    def __init__(self, note: Callable[[str], None], widens: bool) -> None:
        super().__init__()
        self._note, self._widens = note, widens

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if name_of(func) in _HANDLING:
            return func(*args, **kwargs)
        if self._widens and any(x.requires_grad or x.dtype == torch.float32 for x in floats([args, kwargs])):
            return Widener(Removal(HALVES, "float32")).call(func, args, kwargs)
        result = func(*args, **kwargs)
        for name in HALVES.intersection(dtype_name(y.dtype) for y in floats(result) if y.requires_grad):
            self._note(name)
        return result
