"""Taking what PyTorch's optimisers get, in a job that otherwise runs as it always does."""

import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

from gradaudit.frameworks.recording import nesting
from gradaudit.frameworks.recording.capture import Capture, Held
from gradaudit.frameworks.torch import private, ranks, step_rounding, weight_names
from gradaudit.frameworks.torch.optimisers import trainable
from gradaudit.frameworks.torch.tensors import dtype_name, local, random_state, whole
from gradaudit.support.patching import patch


def follow(capture: Capture) -> None:
    job = _Job(capture)
    capture.place = ranks.place
    for owner, name, replacement in (
        (torch.optim.Optimizer, "__init__", job.made),
        (torch.autograd, "backward", job.backward),
        (torch, "save", capture.before_saving),
        (torch.nn.Module, "state_dict", capture.before_saving),
    ):
        patch(capture.undo, owner, name, replacement, in_every_thread=True)
    step_rounding.watch_autocast(capture.undo, capture.computes_in, switch_off=False)
    if capture.plan.shake:
        step_rounding.shake_upstream(capture.undo, capture.plan.shake)
    register_optimizer_step_pre_hook(job.step)


class _Job:
    def __init__(self, capture: Capture) -> None:
        self._capture, self._optimisers = capture, weakref.WeakKeyDictionary[Any, None]()
        self._arrivals: dict[int, int] = {}
        self._shaken = set[tuple[int, int]]()
        self._watching, self._is_watching = ExitStack(), False

    def made(self, original: Any, optimiser: Any, /, *args: Any, **kwargs: Any) -> None:
        original(optimiser, *args, **kwargs)
        self._optimisers[optimiser], alive = None, weakref.ref(optimiser)
        self._capture.meet(optimiser, lambda: list(map(id, trainable(alive()))))
        self._shake(trainable(optimiser), 0)
        for weight in trainable(optimiser):
            weight.register_post_accumulate_grad_hook(self._arrived)
        self._watch_calls()

    def _arrived(self, weight: Any) -> None:
        self._arrivals.setdefault(id(weight), len(self._arrivals))

    def backward(self, original: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._capture.record.passes += not _is_in_backward()
        return original(*args, **kwargs)

    def _watch_calls(self) -> None:
        if not self._is_watching:
            patch(self._watching, torch.nn.Module, "__call__", self._call)
        self._is_watching = True

    def _call(self, original: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Only the outermost. The patch is off inside it, where a compiler would trace it."""
        if torch.compiler.is_compiling() or not torch.is_grad_enabled() or _is_in_backward():
            return original(module, *args, **kwargs)
        self._watching.close()
        self._is_watching = False
        try:
            return self._outermost(partial(original, module, *args, **kwargs), module, dict(enumerate(args)) | kwargs)
        finally:
            self._watch_calls()

    def _outermost(self, run: Any, module: Any, arguments: dict[Any, Any]) -> Any:
        # Again, since a checkpoint may have been loaded after the optimiser was made. And frozen weights count too.
        self._shake(module.parameters(), 1)
        named = {f"argument {key}": item for key, item in arguments.items()}
        tensors = nesting.leaves(named, torch.is_tensor)
        for name, tensor in tensors.items():
            if type(tensor) is torch.Tensor and tensor.layout == torch.strided and not tensor.requires_grad:
                self._capture.is_given(name, _array(tensor))
        before, returned = random_state(), run()
        if (after := random_state()) != before:
            self._capture.draws(before, after, [tensor.size() for tensor in tensors.values() if not tensor.is_nested])
        return returned

    def _shake(self, weights: Iterable[Any], turn: int) -> None:
        for position, weight in enumerate(weights if self._capture.plan.shake else ()):
            if torch.nn.parameter.is_lazy(weight) or (id(weight), turn) in self._shaken:
                continue
            self._shaken.add((id(weight), turn))
            if type(own := local(weight.detach())) is torch.Tensor and own.is_floating_point():
                factors = torch.from_numpy(self._capture.factors(own.shape, 2 * position + turn))
                own.data.copy_(own * factors.to(own.device))  # which a graph that holds it does not notice

    def step(self, optimiser: Any, args: Any, kwargs: Any) -> Any:
        """With a closure, the gradient is there only once that has run."""
        is_due = True

        def take() -> None:
            nonlocal is_due
            if is_due and not getattr(optimiser, "found_inf", False):  # a fused one is told to skip an overflow
                self._capture.turn(optimiser, "torch", partial(self._held, optimiser))
            is_due = False

        def and_take() -> Any:
            loss = closure()
            take()
            return loss

        if (closure := next(iter(args[1:]), kwargs.get("closure"))) is None:
            return take()
        return ((args[0], and_take, *args[2:]), kwargs) if args[1:] else (args, kwargs | {"closure": and_take})

    def _held(self, optimiser: Any) -> Iterator[Held]:
        every = {id(weight): weight for each in (*self._optimisers, optimiser) for weight in trainable(each)}
        named, record = weight_names.of_models(list(every.values())), self._capture.record
        for each in (each for key, each in named.items() if key not in every and each.weight.is_floating_point()):
            if type(own := each.weight.detach()) is torch.Tensor:
                record.frozen[f"{each.name} {list(own.shape)} {dtype_name(own.dtype)}"] = float(own.float().norm())
        scale = getattr(optimiser, "grad_scale", None)  # which a fused one takes out itself
        for weight in trainable(optimiser):
            record.device = "cpu" if weight.is_cpu else "gpu"
            name, _, source = named[id(weight)]
            arrays = partial(_array, weight), partial(_gradient, weight, scale)
            yield Held(id(weight), name, dtype_name(weight.dtype), *arrays, self._arrivals.get(id(weight)), source)


def _gradient(weight: Any, scale: Any) -> np.ndarray | None:
    return None if weight.grad is None else _array(weight.grad if scale is None else weight.grad / scale)


def _array(tensor: Any) -> np.ndarray:
    tensor = whole(tensor.detach()).to_dense()
    return (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy(force=True)


def _is_in_backward() -> bool:
    return private.graph_task_id() != -1
