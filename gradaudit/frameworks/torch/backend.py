"""PyTorch's tensors and autodiff."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.autograd import forward_ad

from gradaudit.frameworks.interface.backend import Backend, any_of
from gradaudit.frameworks.interface.capabilities import Capabilities, Native
from gradaudit.frameworks.interface.training import Pull
from gradaudit.frameworks.torch import arrays, private, sparsity
from gradaudit.frameworks.torch.context import CONTEXT, TorchContext
from gradaudit.frameworks.torch.graph import is_hand_written, is_once_differentiable, watch
from gradaudit.frameworks.torch.private import is_under_functorch
from gradaudit.frameworks.torch.state import state_of
from gradaudit.frameworks.torch.tensors import dtype_name, is_frozen_wrapper
from gradaudit.frameworks.torch.training import TRAINING, dense, gradients, record
from gradaudit.frameworks.torch.widening import TorchUnrounded

_LACKS = any_of(
    r"not implemented for '",
    r"derivative for .* is not implemented",
    r"(?i:forward AD|forward.mode (AD|automatic differentiation)).*(not (been )?(implemented|support)|implement)",
    r"must (implement the jvp|override the setup_context)",
    r"does not (currently )?support (double backward|complex|automatic differentiation)",
    r"(?i:unsupported dtype|not supported for|Low precision dtypes not supported)",
    r"unsupported combination of layouts",
    r"RNN backward can only be called in training mode",
)
_COMPILERS = {"graph": "aot_eager", "dynamic": "aot_eager", "jit": "inductor"}


def _is_variable(item: Any) -> bool:
    return isinstance(item, torch.nn.Parameter)


def _kept_vjp(function: Native, primals: list[Any]) -> Pull | None:
    """PyTorch's own backward passes only read what they saved."""
    leaves = [primal.detach().requires_grad_() for primal in primals]
    outputs = function(*leaves)
    return None if is_hand_written(outputs) else partial(gradients, outputs, leaves, retain=True)


def _traceable(target: Callable[..., Any], execution: str) -> Callable[..., Any]:
    """torch.compile wraps the target alone, and derives the compiled backward pass itself."""
    compiled = torch.compile(
        lambda *args, **kwargs: target(*args, **kwargs),
        backend=_COMPILERS[execution],
        dynamic=execution == "dynamic",
    )

    def call(*args: Any, **kwargs: Any) -> Any:
        if forward_ad._current_level >= 0:
            raise NotImplementedError("torch.compile has no forward mode")
        # Past these limits it would fall back to eager without a word.
        with private.dynamo_config.patch(recompile_limit=10**6, accumulated_recompile_limit=10**6):
            return compiled(*args, **kwargs)

    return call


class Torch(Backend):
    name = "torch"
    lacks = _LACKS
    context: TorchContext = CONTEXT
    can = Capabilities(
        dense=dense,
        sparse=sparsity.parts,
        copy=torch.clone,
        has_writes=True,
        is_variable=_is_variable,
        wants_gradient=lambda tensor: tensor.requires_grad,
        state=state_of,
        watch=watch,
        kept_vjp=_kept_vjp,
        traceable=_traceable,
        unrounded=TorchUnrounded,
        library=arrays.library,
    )
    training = TRAINING

    def from_numpy(self, array: np.ndarray) -> Any:
        return arrays.put(array, self.context.device)

    def array(self, tensor: Any) -> np.ndarray:
        return arrays.get(tensor)

    def is_tensor(self, item: Any) -> bool:
        return isinstance(item, torch.Tensor) and not is_frozen_wrapper(item)

    def dtype(self, tensor: Any) -> str:
        return dtype_name(tensor.dtype)

    def vjp(self, function: Native, primals: Sequence[Any]) -> Pull:
        def pull(cotangents: Sequence[Any]) -> list[Any]:
            if is_under_functorch():  # under an outer forward mode, which forbids new leaves
                return list(torch.func.vjp(function, *primals)[1](list(cotangents)))
            # A new forward pass each time, because fused kernels often overwrite what they saved.
            nested = any(primal.requires_grad for primal in primals)
            twin = torch.clone if forward_ad._current_level >= 0 else torch.detach  # which would drop a tangent
            leaves = [primal if primal.requires_grad else twin(primal).requires_grad_() for primal in primals]
            try:
                found = gradients(function(*leaves), leaves, cotangents, nested=nested)
            except RuntimeError as error:
                if "use_reentrant=True" not in str(error):
                    raise
                if nested:
                    raise NotImplementedError("reentrant checkpointing has no second derivative") from None
                found = self.record(function, leaves)(cotangents)
            if nested and is_once_differentiable(found):
                raise NotImplementedError("the backward pass is marked once_differentiable")
            return found

        return pull

    def record(
        self, function: Native, primals: Sequence[Any], retain: bool = False, accumulating: bool = False
    ) -> Pull:
        return record(function, primals, retain, accumulating)

    def jvp(self, function: Native, primals: Sequence[Any], tangents: Sequence[Any], nested: bool) -> list[Any]:
        # Dual tensors cannot nest, and torch.func refuses an autograd.Function without setup_context.
        if nested:
            return list(torch.func.jvp(function, tuple(primals), tuple(tangents))[1])
        with forward_ad.dual_level():
            outputs = function(*map(forward_ad.make_dual, primals, tangents))
            return [forward_ad.unpack_dual(output).tangent for output in outputs]

    def compile(self, function: Native, execution: str) -> Native:
        return function  # `traceable` has compiled the target inside it


BACKEND = Torch()
