"""What a training program can do to an op, beyond one forward and one backward pass. None: the framework cannot."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from gradaudit.frameworks.interface.capabilities import Native

# From cotangents to gradients, with None for a missing one.
Pull = Callable[[Sequence[Any]], list[Any]]
Strides = tuple[int, ...]


@dataclass(frozen=True)
class Training:
    has_situations: bool = True  # an op is a part of a graph, among others that it can disturb
    # How often autodiff has been told of a write into a tensor.
    version: Callable[[Any], int] = lambda tensor: 0
    # A tensor's strides, unless they are the usual ones.
    strides: Callable[[Any], Strides | None] = lambda tensor: None
    # A differentiable copy with these strides and this offset. A stride of 0 repeats the first slice, and with
    # the flag each repeat has its own gradient.
    lay_out: Callable[[Any, Strides, int, bool], Any] | None = None
    # Whether a backward pass that is not the framework's own lies behind these outputs.
    is_hand_written: Callable[[list[Any]], bool] = lambda outputs: True
    # Whether the gradients of the weights behind these outputs can only arrive by accumulation.
    needs_accumulation: Callable[[list[Any]], bool] = lambda outputs: False
    # How autodiff refuses when it is asked for the gradient of a frozen tensor.
    refuses_frozen: re.Pattern[str] | None = None
    # What a step with each list of cotangents leaves in the inputs' own gradient fields.
    accumulate: Callable[[Native, list[Any], list[list[Any]]], list[Any]] | None = None
    # Fills fresh memory with NaN.
    poisoned: Callable[[], AbstractContextManager[Any]] | None = None
    # Adds to an output in place, and how the framework refuses that for its own reasons.
    add_in_place: Callable[[Any], Any] | None = None
    refuses_in_place: re.Pattern[str] | None = None
    # Each kind of activation checkpointing, by its name.
    checkpoints: Mapping[str, Callable[[Native], Native]] = field(default_factory=dict)
    checkpoints_keep_seed: bool = False  # a recomputation draws the same numbers from the global generator
    # The function, with its forward pass under automatic mixed precision.
    autocast: Callable[[Native], Native] | None = None
    # The sparse upstream gradient that a gather sends back, from its rows, their indices and the whole shape.
    slices: Callable[[Any, Any, Any], Any] | None = None
