"""A whole training step in float32, with its collectives and its handling of `.grad` left alone."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from gradaudit.frameworks.interface.unrounding import Removal
from gradaudit.frameworks.torch.interception import floats
from gradaudit.frameworks.torch.tensors import ASKING, dtype_name, name_of
from gradaudit.frameworks.torch.widening import Widener
from gradaudit.support.patching import patch

HALVES = frozenset({"float16", "bfloat16"})
_HANDLING = {*ASKING, "grad", "data", "__set__", "backward", "detach", "register_hook", "requires_grad_"}


def watch_autocast(undo: ExitStack, note: Callable[[str], None], switch_off: bool) -> None:
    def enter(original: Any, scope: Any) -> Any:
        entered = original(scope)
        if torch.is_autocast_enabled(scope.device):
            note(dtype_name(torch.get_autocast_dtype(scope.device)))
            torch.set_autocast_enabled(scope.device, not switch_off)
        return entered

    patch(undo, torch.autocast, "__enter__", enter, in_every_thread=not switch_off)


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
