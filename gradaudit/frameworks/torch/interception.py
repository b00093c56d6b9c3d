"""Seeing PyTorch's calls of modules, Functions and custom ops."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from typing import Any

import torch
import torch.utils.checkpoint

from gradaudit.frameworks.recording import call_sites
from gradaudit.frameworks.recording.recorder import Listener
from gradaudit.frameworks.recording.units import Callee
from gradaudit.frameworks.torch import switches
from gradaudit.frameworks.torch.private import (
    CUSTOM_OPS,
    SingleLevelFunction,
    is_under_functorch,
)
from gradaudit.frameworks.torch.tensors import custom_op_name, is_frozen_wrapper, is_inexact
from gradaudit.support.patching import patch

Checkpointed = Callable[[], AbstractContextManager[Any]]  # is entered around each call of a checkpoint

_CHECKPOINT_GENERATORS = {f"_checkpoint_without_reentrant_generator{end}" for end in ("", "_impl")}  # by the release


def intercept(
    undo: ExitStack,
    listener: Listener,
    as_one_op: Callable[[Any, Any, Any], Any],
    checkpointed: Checkpointed = nullcontext,
) -> None:
    """Compiling and checkpointing are switched off, since they hide or repeat the calls."""

    def call(original: Any, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        run = partial(_unpatched(original), module)
        if is_under_functorch() or torch.jit.is_tracing():
            return run(*args, **kwargs)
        source, is_stock = _forward_of(getattr(module.forward, "__func__", None) or module.forward)
        return listener(Callee("layer", module, run, type(module).__name__, source, is_stock=is_stock), args, kwargs)

    def apply(original: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if function is torch.utils.checkpoint.CheckpointFunction:
            # It has a gradient only if one of its inputs asks for one.
            has_gradient = torch.is_grad_enabled() and any(x.requires_grad for x in floats(args[2:]))
            with checkpointed() if torch.is_grad_enabled() else nullcontext(), torch.set_grad_enabled(has_gradient):
                return args[0](*args[2:])
        if (callee := _function(function)).is_stock:
            return as_one_op(callee.run, args, kwargs)
        return listener(callee, args, kwargs)

    def no_checkpoint(*args: Any, **kwargs: Any) -> Iterator[None]:
        with checkpointed() if torch.is_grad_enabled() else nullcontext():
            yield

    patch(undo, torch.nn.Module, "__call__", call)
    # Function.apply passes through here, also where it was bound to a name long ago.
    patch(undo, SingleLevelFunction, "apply", apply, as_class=_apply)
    for name in _CHECKPOINT_GENERATORS & vars(torch.utils.checkpoint).keys():
        patch(undo, torch.utils.checkpoint, name, no_checkpoint)
    switches.run_eagerly(undo)


def switch_off(undo: ExitStack) -> None:
    """Compiling and checkpointing, and nothing else."""
    intercept(undo, Callee.call, lambda op, args, kw: op(*args, **kw))


def custom_op(func: Any) -> Callee | None:
    if not (name := custom_op_name(func)):
        return None
    definition = CUSTOM_OPS.get(name)
    source = call_sites.of_function(definition._backward_fn) if definition else call_sites.caller()
    return Callee("gradient", func, func, name, source, signature=definition and definition._init_fn)


def is_float(item: Any) -> bool:
    if not isinstance(item, torch.Tensor) or torch.nn.parameter.is_lazy(item) or is_frozen_wrapper(item):
        return False
    return is_inexact(item.dtype) and item.layout == torch.strided and not (item.is_nested or item.is_meta)


def floats(tree: Any) -> list[Any]:
    if isinstance(tree, list | tuple | dict):
        return [tensor for item in (tree.values() if isinstance(tree, dict) else tree) for tensor in floats(item)]
    return [tree] if is_float(tree) else []


def _unpatched(call: Any) -> Any:
    while hasattr(call, "__wrapped__"):
        call = call.__wrapped__
    return call


def _forward_of(forward: Any) -> tuple[str | None, bool]:
    return call_sites.of_function(forward), call_sites.is_stock(forward)


def _function(function: Any) -> Callee:
    backward = function.vjp if function.backward is torch.autograd.Function.backward else function.backward
    source, spec = call_sites.of_function(backward), call_sites.spec_of(function, ".apply")
    run = partial(_apply, function)
    return Callee(
        "gradient", function, run, function.__name__, source, function.apply, call_sites.is_stock(backward), spec
    )


def _apply(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return super(SingleLevelFunction, function).apply(*args, **kwargs)
