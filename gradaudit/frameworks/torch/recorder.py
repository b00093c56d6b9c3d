"""Recording a PyTorch step."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from gradaudit.frameworks import keras
from gradaudit.frameworks.interface.backend import Backend
from gradaudit.frameworks.recording import call_sites, nesting
from gradaudit.frameworks.recording.eager import EagerRecorder
from gradaudit.frameworks.recording.recorder import Finish, Listener, script_unit, step_callee
from gradaudit.frameworks.recording.units import Recording, Unit, Value
from gradaudit.frameworks.torch import backward_hooks, interception, late_binding, module_paths, module_replay
from gradaudit.frameworks.torch.graph import other_leaves
from gradaudit.frameworks.torch.private import is_under_functorch
from gradaudit.frameworks.torch.tensors import ASKING, name_of
from gradaudit.frameworks.torch.training import dense
from gradaudit.support.errors import is_hand_written
from gradaudit.support.patching import patch, setting
from gradaudit.support.reach import Found, Place

_ESCAPES = {"item", "tolist", "numpy", "__float__", "__array__", "__dlpack__"}


class TorchRecorder(EagerRecorder):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.modules = module_paths.Modules(self.changes)
        self.hooks = backward_hooks.Hooks(self)
        self._bound_names: list[Place] = []
        self._spoilt: list[tuple[Unit, str | None]] = []  # ops that made a finite gradient not so, in order

    def record(self, step: Callable[..., Any], inputs: Sequence[Any]) -> Recording:
        self.root = self.current = Unit(step_callee(step))
        inputs, self._bound_names = self.as_tensors(inputs), late_binding.bound_names([step, *inputs])
        with ExitStack() as undo:
            if keras.runs_on("torch"):  # which builds any layer that is not built yet
                self.backend.can.state([Found(step), *map(Found, inputs)], (), lambda **_: [step(*inputs)])
            undo.enter_context(keras.unchanged("torch"))
            undo.enter_context(self.changes)
            self.modules.meet_reached(step, inputs)
            if not self.modules.has_weights:  # then the inputs must be what is trained
                inputs = nesting.mapped(inputs, self.is_float, lambda _, x: x.detach().clone().requires_grad_())
            with setting(self, "is_paused", True):
                self.begin(self.root, tuple(inputs), {})
            self._watch(undo)
            loss = self.require_loss(returned := step(*inputs))
            self.end(self.root, returned)
            return self.conclude(loss, lambda: self._backward([loss], [torch.ones_like(loss)]))

    def lie_in_wait(self, script: str, finish: Finish, undo: ExitStack) -> None:
        self.root = self.current = script_unit(script)

        def first_backward(original: Any, losses: Any = None, *args: Any, **kwargs: Any) -> Any:
            losses = kwargs.pop("outputs", kwargs.pop("tensors", losses))
            # One that makes a graph is part of the loss, as in a gradient penalty.
            if self.is_paused or kwargs.get("create_graph") or is_under_functorch():
                return original(losses, *args, **kwargs)
            if original.__name__ == "grad" and self.current is not self.root:
                return original(losses, *args, **kwargs)
            given = kwargs.get("grad_tensors", kwargs.get("grad_outputs"))
            given = next(iter(args[original.__name__ == "grad" :]), given)
            losses, seeds = ([each] if torch.is_tensor(each) else list(each or ()) for each in (losses, given))
            while self.current is not self.root:  # a module that makes its own backward call
                self.current.is_replayable, caller = False, self.current.parent
                assert caller is not None
                caller.children.append(self.current)
                self.current = caller
            self.root.site = call_sites.caller()
            finish(self, self.conclude(losses[0], lambda: self._backward(losses, seeds or None)))

        self._watch(undo)
        for name in ("backward", "grad"):
            patch(undo, torch.autograd, name, first_backward)
        # A scaler's first steps overflow by design, until it has found its scale.
        patch(undo, torch.amp.GradScaler, "scale", lambda original, scaler, loss: loss)

    def _watch(self, undo: ExitStack) -> None:
        late_binding.enter(undo, self._bound_names)
        interception.intercept(undo, self._on_call, self.as_one_op)
        undo.enter_context(_Ops(self))

    def _on_call(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.is_paused or callee.kind != "layer":
            return self.on_call(callee, args, kwargs)
        with self.hooks.of_module(callee.target):
            return self.on_call(callee, args, kwargs)

    def as_one_op(self, function: Any, args: Any, kwargs: Any) -> Any:
        if self.is_paused or is_under_functorch():
            return function(*args, **kwargs)
        with setting(self, "is_paused", True):
            name, tensors = name_of(function), interception.floats([args, kwargs])
            # Some take only the shape or the dtype of a tensor.
            takes = 0 if name.endswith("_like") or name.startswith("new_") else None
            tensors = tensors[: 1 if name in ("to", "type_as", "view_as", "expand_as", "reshape_as") else takes]
            if not tensors or name in ASKING:
                return function(*args, **kwargs)
            parents, had_gradient = self.read(tensors), any(tensor.requires_grad for tensor in tensors)
            result = function(*args, **kwargs)
            if name in _ESCAPES:
                self.on_escape(parents, call_sites.caller())
            made = interception.floats([result, args[0] if name == "__setitem__" else None])
            made += [x._base for x in made if x._base is not None and any(x is given for given in tensors)]
            is_setting_up = not self.current.is_replayable and all(parent.is_weight for parent in parents)
            if not (is_setting_up and not any(x.requires_grad for x in made)):  # as when a script copies its weights
                self.on_op(parents, made, lambda tensor: had_gradient and not tensor.requires_grad, _own_line)
            self._watch_for_nan(made)
            return result

    def _watch_for_nan(self, made: list[Any]) -> None:
        if node := next((tensor.grad_fn for tensor in made if tensor.grad_fn), None):
            place = self.current, call_sites.caller()

            def look(results: Any, upstream: Any) -> None:
                if _are_finite(upstream) and not _are_finite(results):
                    self._spoilt.append(place)

            self.changes.enter_context(node.register_hook(look))

    def non_finite_line(self, unit: Unit) -> str | None:
        return next((line for inner, line in self._spoilt if inner is unit), None)

    def _backward(self, losses: list[Any], seeds: list[Any] | None) -> None:
        """Not `backward`, whose hooks may step an optimiser. Hand-written code may still write to `.grad`."""
        leaves = other_leaves(losses, ()) + [loss for loss in losses if loss.is_leaf and loss.requires_grad]
        for tensor in {id(tensor): tensor for tensor in [*leaves, *self.modules.weights()]}.values():
            self.changes.callback(setattr, tensor, "grad", tensor.grad)
            tensor.grad = None if tensor.grad is None else tensor.grad.clone()
        values = [self.flow.find(leaf)[0] or self.flow.add(leaf, 0, Value(is_weight=True)) for leaf in leaves]
        for leaf, value in zip(leaves, values, strict=True):
            self.hooks.of_weight(leaf, value)
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            found = torch.autograd.grad(losses, leaves, seeds, allow_unused=True) if leaves else ()
        for value, gradient in zip(values, found, strict=True):
            value.is_spoilt = None if gradient is None else not _are_finite([gradient])

    def is_float(self, item: Any) -> bool:
        return interception.is_float(item)

    def keep(self, value: Value, tensor: Any) -> None:
        array = self.backend.array(tensor)
        value.array = array if value.is_weight else np.array(array, order="C")
        value.strides, value.wants_gradient = self.backend.training.strides(tensor), tensor.requires_grad
        if tensor.grad_fn:
            self.changes.enter_context(tensor.register_hook(lambda gradient: self._receive(value, gradient)))

    def _receive(self, value: Value, gradient: Any) -> None:
        # Not in a backward pass that is part of the loss.
        if gradient is not None and not gradient.requires_grad:
            value.receive(self.backend.array(dense(gradient)))

    def enter(self, unit: Unit) -> None:
        unit.has_gradients = torch.is_grad_enabled()
        attributes = self.modules.meet(unit.callee.target, unit.parent is self.root)
        unit.surroundings = module_replay.Surroundings(module_replay.autocast_now(), attributes)

    def name_units(self) -> None:
        self.modules.name(self.root, [value for value in self.flow.values if value.origin is not None])
        self.hooks.conclude()

    def version(self, tensor: Any) -> int:
        return 0 if tensor.is_inference() else tensor._version

    def is_weight(self, tensor: Any) -> bool:
        return tensor.requires_grad and tensor.is_leaf and tensor._base is None

    def is_from_unseen_code(self, tensor: Any) -> bool:
        return tensor.grad_fn is not None and bool(self.current.random_before or not self.current.is_replayable)

    def own_random_state(self) -> bytes:
        return torch.get_rng_state().numpy().tobytes()

    def set_own_random_state(self, state: bytes) -> None:
        torch.set_rng_state(torch.from_numpy(np.frombuffer(state, np.uint8).copy()))

    def dress(self, tensor: Any, value: Value) -> Any:
        """Code may ask whether a tensor has a gradient, or take that gradient itself."""
        if tensor.requires_grad or not value.wants_gradient or value.is_weight:
            return tensor
        return tensor.detach().requires_grad_().clone()

    @staticmethod
    def shifted(base: Any, signs: Any, step: Any) -> Any:
        # Most calls take a step in another input.
        return torch.addcmul(base, signs, step) if step.requires_grad or step.any() else base

    def surrounded(self, unit: Unit, is_widened: bool) -> Callable[..., Any]:
        return module_replay.under_autocast(unit.callee.run, () if is_widened else unit.surroundings.autocast)

    @contextmanager
    def replaying(
        self, units: Sequence[Unit], outside: dict[Value, Any], precision: str | None, listener: Listener
    ) -> Iterator[None]:
        stand_ins = {id(value.origin): tensor for value, tensor in outside.items()}
        with ExitStack() as undo:
            late_binding.enter(undo, self._bound_names)
            undo.enter_context(keras.unchanged("torch"))
            undo.enter_context(module_replay.replaying(units, stand_ins, precision, listener, self.hooks.observers))
            yield


class _Ops(TorchFunctionMode):
    def __init__(self, recorder: TorchRecorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        recorder, kwargs = self._recorder, kwargs or {}
        if recorder.is_paused or name_of(func) in ("backward", "grad"):
            return func(*args, **kwargs)
        if func is torch.Tensor.register_hook:
            return recorder.hooks.of_tensor(*args, **kwargs)
        if callee := interception.custom_op(func):
            return recorder.on_call(callee, args, kwargs)
        return recorder.as_one_op(func, args, kwargs)


def _own_line() -> str | None:
    """The running line, unless one of PyTorch's own modules is running, as in spectral normalisation."""
    for frame in call_sites.frames():
        if is_hand_written(frame.f_code.co_filename):
            return call_sites.line(frame.f_code.co_filename, frame.f_lineno)
        if frame.f_code.co_name in ("forward", "__call__"):
            break
    return None


def _are_finite(tensors: Any) -> bool:
    stored = (x.coalesce().values() if x.is_sparse else dense(x) for x in tensors if x is not None)
    return all(bool((x.float() if x.element_size() == 1 else x).isfinite().all()) for x in stored)


RECORDER = TorchRecorder
