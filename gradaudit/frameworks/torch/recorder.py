"""Recording a PyTorch step."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode

from gradaudit.frameworks import keras
from gradaudit.frameworks.interface.backend import Backend
from gradaudit.frameworks.recording import nesting, threads
from gradaudit.frameworks.recording.eager import EagerRecorder
from gradaudit.frameworks.recording.loop import Loop
from gradaudit.frameworks.recording.passes import Pass
from gradaudit.frameworks.recording.recorder import Listener, step_callee
from gradaudit.frameworks.recording.units import Recording, StepCheck, Stop, Unit, script_unit
from gradaudit.frameworks.recording.values import Value
from gradaudit.frameworks.torch import (
    backward_hooks,
    interception,
    late_binding,
    module_paths,
    module_replay,
    ranks,
    switches,
)
from gradaudit.frameworks.torch.features import Features
from gradaudit.frameworks.torch.graph import other_leaves
from gradaudit.frameworks.torch.module_replay import Surroundings
from gradaudit.frameworks.torch.ops import Ops
from gradaudit.frameworks.torch.side_runs import SideRuns
from gradaudit.frameworks.torch.tensors import are_finite, generators, name_of, random_state
from gradaudit.frameworks.torch.training import dense
from gradaudit.frameworks.torch.training_loop import TrainingLoop
from gradaudit.support.errors import UsageError
from gradaudit.support.patching import setting
from gradaudit.support.reach import Found, Place


class TorchRecorder(EagerRecorder):
    tensor_class = torch.Tensor

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.modules = module_paths.Modules(self.changes)
        self.hooks, self.features, self.ops = backward_hooks.Hooks(self), Features(self), Ops(self)
        self.findings: list[StepCheck] = []  # of a step that was not recorded
        self._bound_names: list[Place] = []
        self._meeting = ranks.Meeting()
        self._watched: set[Value] = set()
        self._script: tuple[Loop, TrainingLoop] | None = None

    def record(self, step: Callable[..., Any], inputs: Sequence[Any]) -> Recording:
        self.start(Unit(step_callee(step)))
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
            again = SideRuns(self, lambda *given: self.require_loss(step(*given)), inputs, {})
            self._watch(undo)
            self.features.notice(undo)
            loss = self.require_loss(returned := step(*inputs))
            self.end(self.root, returned)
            self.on_backward([loss], partial(self._backward, loss))
            recording = self.conclude()
        recording.checks += self.features.of_step(again)
        return recording

    def follow(self, loop: Loop) -> None:
        self._script = loop, TrainingLoop(self, loop)
        self.features.follow(loop.undo)
        self.begin_step()

    def begin_step(self) -> None:
        assert self._script is not None
        loop, _ = self._script
        self.start(script_unit(loop.script))
        if loop.is_due:
            self._watch(loop.undo)
        self.is_on = loop.is_due

    def conclude(self) -> Recording:
        self.modules.meet_named()
        recording = super().conclude()
        recording.checks += [*self.findings, *self.features.checks.values()]
        if self._script:
            in_use = [value for value in recording.weights if value.is_spoilt is not None]
            recording.checks += self._script[1].optimisers.findings(in_use, self.used_as_data, self._name_of_weight)
        return recording

    def _name_of_weight(self, weight: Any) -> str:
        return self.modules.paths.get(id(weight), f"a weight of shape {list(weight.shape)}")

    def _watch(self, undo: ExitStack) -> None:
        """The patches go when the step is over, since a compiler would trace them."""
        late_binding.enter(self.changes, self._bound_names)
        interception.intercept(self.changes, self._on_call, self.ops.run, self._checkpointed)
        threads.follow(self.changes, lambda: self._in_thread(self.current, self.is_paused))
        undo.enter_context(_Mode(self))

    @contextmanager
    def _in_thread(self, unit: Unit, is_paused: bool) -> Iterator[None]:
        with self.continuing(unit, is_paused), _Mode(self):
            yield

    def _checkpointed(self) -> AbstractContextManager[Any]:
        self.features.on_checkpoint()
        return setting(self.own_code, "is_checkpointed", True)

    def require_whole(self, item: Any) -> None:
        if refusal := ranks.refusal(item):
            if self._script:
                self._script[0].refuse(refusal)
            raise UsageError(refusal)

    def _on_call(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.is_paused or callee.kind != "layer":
            return self.on_call(callee, args, kwargs)
        self.require_whole(callee.target)
        with self.hooks.of_module(callee.target):
            return self.on_call(callee, args, kwargs)

    def non_finite_line(self, unit: Unit) -> str | None:
        return next((line for inner, line in self.ops.spoilers if inner is unit), None)

    def watch_weights(self, leaves: Sequence[Any]) -> list[Value]:
        """Before a backward pass, which will note those that it reaches."""

        def reached(value: Value, gradient: Any) -> None:
            if gradient is not None and not gradient.requires_grad:
                value.is_spoilt = bool(value.is_spoilt) or not are_finite([gradient])
                self.passes[-1].reached.add(value)

        values = [self.flow.find(leaf)[0] or self.flow.add(leaf, 0, Value(is_weight=leaf.is_leaf)) for leaf in leaves]
        for leaf, value in zip(leaves, values, strict=True):
            if value not in self._watched and leaf.is_leaf:
                self._watched.add(value)
                value.origin = leaf
                self.hooks.of_weight(leaf, value)
                self.changes.enter_context(leaf.register_hook(partial(reached, value)))
        return values

    def _backward(self, loss: Any, this: Pass) -> None:
        """Not `backward`, whose hooks may step an optimiser. Hand-written code may still write to `.grad`."""
        leaves = other_leaves([loss], ()) + [loss] * (loss.is_leaf and loss.requires_grad)
        for tensor in {id(tensor): tensor for tensor in [*leaves, *self.modules.weights()]}.values():
            self.changes.callback(setattr, tensor, "grad", tensor.grad)
            tensor.grad = None if tensor.grad is None else tensor.grad.clone()
        self.watch_weights(leaves)
        with ExitStack() as undo:
            switches.as_for_backward(undo)
            if leaves:
                torch.autograd.grad(loss, leaves, torch.ones_like(loss), allow_unused=True)

    def alone(self) -> AbstractContextManager[Any]:
        return ranks.alone()

    def of_all_ranks(self, own: Any, patience: float) -> dict[int, Any]:
        return self._meeting.gathered(own, patience)

    def opening(self, stops: frozenset[Stop]) -> AbstractContextManager[Any]:
        return module_replay.Opening({stop.line for stop in stops})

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
        unit.surroundings = Surroundings.now(attributes)

    def name_units(self) -> None:
        self.modules.name(
            self.root, [value for value in self.flow.values if value.origin is not None], self.used_as_data
        )
        self.hooks.conclude()
        self.root.surroundings = self.root.surroundings or Surroundings((), None)

    def version(self, tensor: Any) -> int:
        return 0 if tensor.is_inference() else tensor._version

    def is_weight(self, tensor: Any) -> bool:
        return tensor.requires_grad and tensor.is_leaf and tensor._base is None

    def is_from_unseen_code(self, tensor: Any) -> bool:
        return tensor.grad_fn is not None and bool(self.current.random_before or self.current.trace)

    def own_random_state(self) -> tuple[bytes, ...]:
        return random_state()

    def set_own_random_state(self, state: tuple[bytes, ...]) -> None:
        for generator, own in zip(generators(), state, strict=False):  # CUDA may have started since
            generator.set_state(torch.from_numpy(np.frombuffer(own, np.uint8).copy()))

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
        return unit.surroundings.around(unit.callee.run, is_widened)

    @contextmanager
    def replaying(
        self, units: Sequence[Unit], outside: dict[Value, Any], precision: str | None, listener: Listener
    ) -> Iterator[None]:
        substitutes = {id(value.origin): tensor for value, tensor in outside.items()}
        with ExitStack() as undo:
            late_binding.enter(undo, self._bound_names)
            undo.enter_context(keras.unchanged("torch"))
            undo.enter_context(module_replay.replaying(units, substitutes, precision, listener, self.hooks.observers))
            yield


class _Mode(TorchFunctionMode):
    def __init__(self, recorder: TorchRecorder) -> None:
        super().__init__()
        self._recorder = recorder

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        recorder, kwargs = self._recorder, kwargs or {}
        if torch.jit.is_tracing():  # it would take our copies for the script's
            return func(*args, **kwargs)
        if not recorder.is_paused and name_of(func) == "grad" and kwargs.get("create_graph"):
            return recorder.ops.derivative(func, args, kwargs)
        if recorder.is_paused or name_of(func) in ("backward", "grad"):
            return func(*args, **kwargs)
        if func is torch.Tensor.register_hook:
            return recorder.hooks.of_tensor(*args, **kwargs)
        if callee := interception.custom_op(func):
            return recorder.on_call(callee, args, kwargs)
        return recorder.ops.run(func, args, kwargs)


RECORDER = TorchRecorder
