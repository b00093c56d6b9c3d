"""Calling a PyTorch module again: as it was then, on other weights, and perhaps in a higher precision."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import Any, NamedTuple

import torch
from torch.backends import cuda
from torch.overrides import TorchFunctionMode

from gradaudit.frameworks.interface.unrounding import Removal
from gradaudit.frameworks.recording import call_sites, threads
from gradaudit.frameworks.recording.recorder import Listener
from gradaudit.frameworks.recording.units import Callee, Unit
from gradaudit.frameworks.torch import interception
from gradaudit.frameworks.torch.module_paths import Attributes, tensors_of
from gradaudit.frameworks.torch.tensors import name_of
from gradaudit.frameworks.torch.widening import Widener
from gradaudit.support.patching import setting

MODULE_HOOKS = ("_backward_hooks", "_backward_pre_hooks")
_KERNELS = ("flash", "mem_efficient", "cudnn", "math")
_NARROW = frozenset({"float16", "bfloat16", "float32"})

Autocast = tuple[tuple[str, Any], ...]  # the kinds of device for which it is on, each with its dtype


class Surroundings(NamedTuple):
    autocast: Autocast
    attributes: Attributes | None
    attention: tuple[bool, ...] = ()  # which of its kernels are switched on

    @classmethod
    def now(cls, attributes: Attributes | None = None) -> "Surroundings":
        return cls(autocast_now(), attributes, tuple(getattr(cuda, f"{name}_sdp_enabled")() for name in _KERNELS))

    def enter(self, undo: ExitStack, is_widened: bool) -> None:
        for kind, dtype in () if is_widened else self.autocast:
            undo.enter_context(torch.autocast(kind, dtype))
        for name, is_on in zip(_KERNELS, self.attention, strict=False):
            switch = getattr(cuda, f"enable_{name}_sdp")
            undo.callback(switch, getattr(cuda, f"{name}_sdp_enabled")())
            switch(is_on or name == "math")  # the last resort, and the only one in float64 on a GPU

    def around(self, run: Callable[..., Any], is_widened: bool) -> Callable[..., Any]:
        surroundings = self._replace(attributes=None)  # in which the checks would find a module's weights

        def call(*args: Any, **kwargs: Any) -> Any:
            with ExitStack() as undo:
                surroundings.enter(undo, is_widened)
                return run(*args, **kwargs)

        return call


def autocast_now() -> Autocast:
    return tuple((kind, torch.get_autocast_dtype(kind)) for kind in ("cpu", "cuda") if torch.is_autocast_enabled(kind))


@contextmanager
def replaying(
    units: Sequence[Unit], substitutes: dict[int, Any], precision: str | None, listener: Listener, observers: Any
) -> Iterator[None]:
    mode = _Replacing(substitutes, precision, listener)
    with ExitStack() as undo:
        for unit in reversed(units):
            if then := unit.surroundings.attributes:
                undo.callback(Attributes(then.module).put_back)
                then.put_back()
                mode.take_over(then.module, observers)
        units[0].surroundings.enter(undo, bool(precision))
        threads.follow(undo, mode.elsewhere)
        undo.callback(setattr, mode, "is_over", True)
        interception.intercept(undo, mode.on_call, mode.run)
        undo.enter_context(mode)
        yield


def opened(func: Any, args: Any, kwargs: Any) -> Any:
    """An op that stops a gradient, made to let it through."""
    if name_of(func) in ("detach", "data"):
        return args[0].view_as(args[0])
    with torch.enable_grad():
        return func(*args, **kwargs)


class Opening(TorchFunctionMode):
    def __init__(self, lines: set[str]) -> None:
        super().__init__()
        self._lines = lines

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_open = call_sites.caller() in self._lines
        return opened(func, args, kwargs or {}) if is_open else func(*args, **kwargs or {})


class _Replacing(TorchFunctionMode):
    """Exchanges tensors wherever the code finds them. With a precision, nothing narrower is left or made."""

    def __init__(self, substitutes: dict[int, Any], precision: str | None, listener: Listener) -> None:
        super().__init__()
        self._substitutes, self._listener = dict(substitutes), listener
        self._widener = Widener(Removal(_NARROW, precision) if precision else Removal(frozenset()))
        self._thread, self.is_over = threading.local(), False

    @property
    def _is_paused(self) -> bool:
        return self.is_over or getattr(self._thread, "is_paused", False)

    @_is_paused.setter
    def _is_paused(self, is_paused: bool) -> None:
        self._thread.is_paused = is_paused

    def elsewhere(self) -> AbstractContextManager[Any]:
        return nullcontext() if self._is_paused else self

    def take_over(self, module: Any, observers: Any) -> None:
        """Its buffers become copies. Its weights are exchanged too, for code that no mode sees."""
        for buffer in tensors_of(module):
            if id(buffer) not in self._substitutes:
                self._substitutes[id(buffer)] = self._widener.widened(buffer).clone()
        for key, weight in module._parameters.items():
            module._parameters[key] = self._substitutes.get(id(weight), weight)
        for hooks in (vars(module)[name] for name in MODULE_HOOKS):
            for key, hook in list(hooks.items()):
                hooks[key] = getattr(hook, "watched_hook", hook)
                if id(hooks[key]) in observers:
                    del hooks[key]

    def on_call(self, callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self._is_paused:
            return callee.run(*args, **kwargs)
        with setting(self, "_is_paused", True):
            args, kwargs = self._replaced(args), self._replaced(kwargs)
        with setting(self, "_is_paused", callee.kind != "layer"):
            return self._listener(callee, args, kwargs)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._is_paused:
            return func(*args, **kwargs)
        if callee := interception.custom_op(func):
            return self.on_call(callee, args, kwargs)
        if func is torch.Tensor.register_hook:  # a hook is a unit of its own
            return torch.empty(0, requires_grad=True).register_hook(lambda gradient: None)
        if func is torch.nn.functional.embedding:
            # These ask for another gradient than the true one, and PyTorch documents that.
            args, kwargs = args[:2], {name: item for name, item in kwargs.items() if name in ("input", "weight")}
        return self.run(func, args, kwargs)

    def run(self, func: Any, args: Any, kwargs: Any) -> Any:
        with setting(self, "_is_paused", True):
            return self._widener.call(func, self._replaced(args), self._replaced(kwargs))

    def _replaced(self, item: Any) -> Any:
        if type(item) in (list, tuple):
            return type(item)(map(self._replaced, item))
        if type(item) is dict:
            return {key: self._replaced(each) for key, each in item.items()}
        if not isinstance(item, torch.Tensor):
            return item
        return self._substitutes[id(item)] if id(item) in self._substitutes else self._widener.widened(item)
