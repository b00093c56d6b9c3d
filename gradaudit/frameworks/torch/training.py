"""PyTorch's training steps."""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import compress
from typing import Any

import torch
import torch.utils.deterministic
from torch.utils.checkpoint import checkpoint

from gradaudit.frameworks.interface.capabilities import Native
from gradaudit.frameworks.interface.training import Pull, Strides, Training
from gradaudit.frameworks.torch import graph
from gradaudit.frameworks.torch.private import run_backward, set_deterministic

# The version check; views that split or unbind made, or that overlap; and leaves.
_REFUSES_IN_PLACE = re.compile(
    r"modified by an inplace|of (Split|SplitWithSizes|Unbind)(Backward\d)? is a view"
    r"|single memory location|leaf Variable"
)


def dense(item: Any) -> Any:
    tensor = item if isinstance(item, torch.Tensor) else torch.as_tensor(item)
    return tensor if tensor.layout == torch.strided else tensor.to_dense()


def record(function: Native, primals: Sequence[Any], retain: bool, accumulating: bool) -> Pull:
    leaves = [primal.requires_grad_() for primal in primals]
    outputs = function(*leaves)

    def pull(cotangents: Sequence[Any]) -> list[Any]:
        if not (accumulating or graph.is_reentrant(outputs)):
            return gradients(outputs, leaves, cotangents, retain)
        for leaf in leaves if accumulating else ():
            leaf.grad = torch.zeros_like(leaf)  # a fused accumulation may count on one being there
        _backward(outputs, leaves, cotangents, retain)
        return _taken(leaves)

    return pull


def gradients(
    outputs: list[Any], leaves: list[Any], cotangents: Sequence[Any], retain: bool = False, nested: bool = False
) -> list[Any]:
    used, upstream = _differentiable(outputs, cotangents)
    if not used:
        return [None] * len(leaves)
    # What autograd.grad calls, without the checks of its arguments, which cost more than a small kernel.
    found = run_backward(used, upstream, retain or nested, nested, tuple(leaves), True, accumulate_grad=False)
    return [None if gradient is None else dense(gradient) for gradient in found]


def _differentiable(outputs: list[Any], cotangents: Sequence[Any]) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
    is_used = [y.requires_grad for y in outputs]
    return tuple(compress(outputs, is_used)), tuple(compress(cotangents, is_used))


def _backward(outputs: list[Any], leaves: list[Any], cotangents: Sequence[Any], retain: bool) -> None:
    """`backward`, which leaves any tensor of the caller's own that the graph leads to as it was."""
    used, upstream = _differentiable(outputs, cotangents)
    free_weights = graph.other_leaves(used, leaves)
    with ExitStack() as undo:
        for weight in free_weights:
            undo.callback(setattr, weight, "grad", weight.grad)
            weight.grad = None
        torch.autograd.backward(used, upstream, retain_graph=retain or bool(free_weights))


def _taken(leaves: list[Any]) -> list[Any]:
    found = [None if leaf.grad is None else dense(leaf.grad) for leaf in leaves]
    for leaf in leaves:
        leaf.grad = None
    return found


def _accumulate(function: Native, primals: list[Any], upstreams: list[list[Any]]) -> list[Any]:
    leaves = [primal.requires_grad_() for primal in primals]
    for cotangents in upstreams:
        _backward(function(*leaves), leaves, cotangents, False)
    return _taken(leaves)


def _strides(tensor: Any) -> Strides | None:
    return tuple(tensor.stride()) if tensor.layout == torch.strided and not tensor.is_contiguous() else None


def _lay_out(tensor: Any, strides: Strides, offset: int, by_row: bool) -> Any:
    own = tensor if all(strides) else tensor[tuple(slice(None if stride else 1) for stride in strides)]
    reach = sum((size - 1) * stride for size, stride in zip(tensor.shape, strides, strict=True))
    # With room to be read as if it were packed, so that a kernel which does that goes wrong and does not crash.
    memory = tensor.new_zeros(offset + max(reach + 1, tensor.numel()))
    view = memory.as_strided(own.shape, strides, offset).detach().copy_(own)  # detached, its copy has a cheap gradient
    if not by_row:
        return view if own.shape == tensor.shape else view.expand(tensor.shape)
    repeated = tensor.clone()
    repeated.data = view.detach().expand(tensor.shape)
    return repeated


@contextmanager
def _poisoned() -> Iterator[None]:
    switches = torch.utils.deterministic
    with ExitStack() as undo:
        undo.callback(setattr, switches, "fill_uninitialized_memory", switches.fill_uninitialized_memory)
        switches.fill_uninitialized_memory = True
        # The filling is part of this mode. Its public switch imports the compiler, and changes that too.
        before = torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()
        undo.callback(set_deterministic, before[0], warn_only=before[1])
        set_deterministic(True, warn_only=True)
        yield


def _checkpointed(function: Native, reentrant: bool) -> Native:
    return lambda *inputs: list(checkpoint(lambda *given: tuple(function(*given)), *inputs, use_reentrant=reentrant))


def _autocast(function: Native) -> Native:
    def call(*inputs: Any) -> list[Any]:
        half = next((x.dtype for x in inputs if x.dtype in (torch.float16, torch.bfloat16)), None)
        with torch.autocast(inputs[0].device.type, half):
            return function(*inputs)

    return call


TRAINING = Training(
    version=lambda tensor: tensor._version,
    strides=_strides,
    lay_out=_lay_out,
    is_hand_written=graph.is_hand_written,
    needs_accumulation=graph.is_reentrant,
    refuses_frozen=re.compile("differentiated Tensors does not require grad"),
    accumulate=_accumulate,
    poisoned=_poisoned,
    add_in_place=lambda output: output.add_(output.detach().abs() + 1),
    refuses_in_place=_REFUSES_IN_PLACE,
    checkpoints={
        f"checkpoint(use_reentrant={reentrant})": partial(_checkpointed, reentrant=reentrant)
        for reentrant in (False, True)
    },
    checkpoints_keep_seed=True,
    autocast=_autocast,
    # A sparse upstream gradient is left out: most of PyTorch's own ops refuse one.
)
