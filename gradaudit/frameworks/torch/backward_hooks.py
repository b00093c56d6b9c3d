"""PyTorch's backward hooks. One that changes a gradient is a hand-written gradient, and one that only looks is not."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from gradaudit.frameworks.recording import call_sites
from gradaudit.frameworks.recording.eager import EagerRecorder
from gradaudit.frameworks.recording.units import Callee, Unit
from gradaudit.frameworks.recording.values import Value
from gradaudit.frameworks.torch.interception import floats
from gradaudit.frameworks.torch.module_replay import MODULE_HOOKS, Surroundings
from gradaudit.support.patching import setting


class Hooks:
    def __init__(self, recorder: EagerRecorder) -> None:
        self._recorder = recorder
        self._on_modules: dict[int, Any] = {}  # for each module, a hook that changed its gradient
        self.observers: dict[int, Any] = {}  # hooks on modules that have changed nothing

    def of_tensor(self, tensor: Any, hook: Callable[[Any], Any]) -> Any:
        recorder = self._recorder
        with setting(recorder, "is_paused", True):
            if tensor.is_leaf or not recorder.is_float(tensor):
                return tensor.register_hook(hook)
            array = recorder.backend.array(tensor).copy()
            return tensor.register_hook(self._watched(hook, array, recorder.current, tensor))

    def of_weight(self, weight: Any, value: Value) -> None:
        recorder, hooks = self._recorder, weight._backward_hooks or {}
        users = (unit for unit in recorder.root.walk() if value in unit.outside) if hooks else iter(())
        owner = next(users, recorder.root)
        for key, hook in list(hooks.items()):
            recorder.changes.callback(hooks.__setitem__, key, hook)
            hooks[key] = self._watched(hook, recorder.backend.array(weight), owner, weight)

    @contextmanager
    def of_module(self, module: Any) -> Iterator[None]:
        """Around a call, which takes its own copy of the hooks."""

        def changed(hook: Any, _: Any) -> None:
            self._on_modules.setdefault(id(module), hook)

        found = [
            (hooks, key, hook) for name in MODULE_HOOKS for hooks in [vars(module)[name]] for key, hook in hooks.items()
        ]
        for hooks, key, hook in found:
            self.observers.setdefault(id(hook), hook)
            hooks[key] = _telling(hook, 1, partial(changed, hook))
        try:
            yield
        finally:
            for hooks, key, hook in found:
                if key in hooks:
                    hooks[key] = hook

    def conclude(self) -> None:
        """A module's hook sees the gradients on both sides of it, and so is audited together with it."""
        for unit in self._recorder.root.walk():
            if hook := self._on_modules.get(id(unit.callee.target)):
                self.observers.pop(id(hook), None)
                name = call_sites.name_of(hook := getattr(hook, "hook", hook))
                unit.hook_name = name
                unit.callee = replace(unit.callee, source=call_sites.of_function(hook), is_stock=False)

    def _watched(self, hook: Callable[[Any], Any], array: Any, owner: Unit, tensor: Any) -> Callable[[Any], Any]:
        device = self._recorder.backend.context.device_of(tensor).removesuffix(":0" * tensor.is_cpu)

        def run(x: Any) -> Any:
            y = x.clone()
            if y.requires_grad:
                y.register_hook(hook)
            return y

        def changed(upstream: list[Any]) -> None:
            x, y = Value(wants_gradient=True, array=array), Value(is_needed=True, array=array)
            y.receive(self._recorder.backend.array(upstream[0]))
            callee = Callee("hook", hook, run, call_sites.name_of(hook), call_sites.of_function(hook), signature=run)
            surroundings = Surroundings((), None)
            owner.hooks.append(Unit(callee, owner, args=(x,), returned=y, device=device, surroundings=surroundings))

        return _telling(hook, 0, changed)


def _telling(hook: Any, position: int, changed: Callable[[list[Any]], Any]) -> Any:
    """The hook, which calls `changed` with the gradients at `position` among its arguments if it changes them."""

    def watched(*args: Any) -> Any:
        before = [gradient.detach().clone() for gradient in floats(args[position])]
        result = hook(*args)
        after = floats(args[position] if result is None else result)
        if len(after) != len(before) or not all(map(_are_same, before, after)):
            changed(before)
        return result

    watched.watched_hook = hook  # type: ignore[attr-defined]
    return watched


def _are_same(first: Any, second: Any) -> bool:
    return first.shape == second.shape and bool(((first == second) | (first.isnan() & second.isnan())).all())
