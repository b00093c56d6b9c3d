"""Following a PyTorch script through its backward passes and its optimisers' turns."""

import inspect
import weakref
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING, Any

import torch

from gradaudit.frameworks.recording.loop import NON_FINITE, SAVING, Loop
from gradaudit.frameworks.recording.passes import Pass
from gradaudit.frameworks.torch import non_finite_watch
from gradaudit.frameworks.torch.graph import other_leaves
from gradaudit.frameworks.torch.optimisers import Optimisers, trainable
from gradaudit.frameworks.torch.private import is_under_functorch
from gradaudit.support.patching import acting_for, patch, setting

if TYPE_CHECKING:
    from gradaudit.frameworks.torch.recorder import TorchRecorder


class TrainingLoop:
    def __init__(self, recorder: "TorchRecorder", loop: Loop) -> None:
        self._recorder, self._loop, self._classes = recorder, loop, set[type]()
        self.optimisers, self._is_in_backward = Optimisers(), False  # a hook may step an optimiser
        for name in ("backward", "grad"):
            patch(loop.undo, torch.autograd, name, self._backward)
        patch(loop.undo, torch.optim.Optimizer, "__init__", self._made)
        patch(loop.undo, torch.amp.GradScaler, "scale", self._scale)
        patch(loop.undo, torch, "save", partial(loop.before, SAVING))
        patch(loop.undo, torch.nn.Module, "state_dict", partial(loop.before, SAVING))
        if loop.wanted == NON_FINITE:
            non_finite_watch.note_lines(loop.undo)

    def _backward(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        recorder, loop, is_grad = self._recorder, self._loop, original.__name__ == "grad"
        # One that makes a graph is part of the loss, as in a gradient penalty.
        is_inner = is_grad and (kwargs.get("create_graph") or recorder.current is not recorder.root)
        if is_inner or is_under_functorch() or (recorder.is_on and recorder.is_paused):
            return original(*args, **kwargs)
        losses = _tensors(args[0] if args else kwargs.get("outputs", kwargs.get("tensors")))
        asked = _tensors(args[1] if is_grad and args[1:] else kwargs.get("inputs"))

        def run(**more: Any) -> Any:
            named = inspect.signature(original).bind(*args, **kwargs).arguments | more
            # A reentrant checkpoint calls `backward` itself, and that is no pass of the script's.
            with nullcontext() if recorder.is_on else acting_for(None), setting(self, "_is_in_backward", True):
                return original(**named)

        if loop.wanted == NON_FINITE:
            result, finding = non_finite_watch.backward(run, losses, loop)
            recorder.findings = [finding] if finding else []
            loop.passed(recorder, (), is_sound=not finding)
        elif not recorder.is_on:
            result = run()
            loop.passed(recorder, ())
        else:
            result = self._recorded(run, losses, asked)
        return result

    def _recorded(self, run: Callable[[], Any], losses: list[Any], asked: list[Any]) -> Any:
        recorder = self._recorder

        def backward(this: Pass) -> Any:
            leaves = other_leaves(losses, ()) + [loss for loss in losses if loss.is_leaf and loss.requires_grad]
            self.optimisers.before_backward()
            recorder.features.before_backward()
            this.asked = set(recorder.watch_weights(asked)) or None
            recorder.watch_weights(leaves)
            # A GPU's own thread would see none of our patches, as on an optimiser that a hook steps.
            with torch.autograd.set_multithreading_enabled(False):
                return run()

        result = recorder.on_backward(losses, backward)
        self._loop.passed(recorder, [value.origin for value in recorder.passes[-1].reached], recorder.is_sound)
        return result

    def _made(self, original: Any, optimiser: Any, /, *args: Any, **kwargs: Any) -> None:
        original(optimiser, *args, **kwargs)
        self._loop.meet(optimiser, partial(_weights_of, weakref.ref(optimiser)))
        if type(optimiser) not in self._classes:
            self._classes.add(type(optimiser))
            patch(self._loop.undo, type(optimiser), "step", self._step)

    def _step(self, original: Any, optimiser: Any, /, *args: Any, **kwargs: Any) -> Any:
        loop, result = self._loop, None
        if not loop.is_due:
            result = original(optimiser, *args, **kwargs)
        elif closure := next(iter(args), kwargs.get("closure")):
            with torch.enable_grad():
                result = closure()
        known = loop.meet(optimiser, partial(_weights_of, weakref.ref(optimiser)))
        if not (loop.passes or self._is_in_backward):
            return result
        if loop.is_due:
            self._recorder.on_turn(trainable(optimiser))
        if loop.wanted != NON_FINITE:
            self.optimisers.on_turn(optimiser, known.label, loop.is_due)
        loop.turned(known, self._is_in_backward)
        return result

    def _scale(self, original: Any, scaler: Any, loss: Any) -> Any:
        """A scaler's first steps overflow by design, until it has found its scale."""
        self._loop.loss_scale, scaled = scaler.get_scale, original(scaler, loss)
        return loss if self._loop.is_due else scaled


def _weights_of(optimiser: Callable[[], Any]) -> list[Any]:
    return trainable(optimiser())


def _tensors(given: Any) -> list[Any]:
    items = given.values() if isinstance(given, dict) else [given] if torch.is_tensor(given) else given or ()
    return list(filter(torch.is_tensor, items))
