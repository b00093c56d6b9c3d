"""A sparse tensor as a function of its stored values."""

from collections.abc import Callable
from typing import Any

import torch


def is_sparse(item: Any) -> bool:
    """In any layout. A tensor's own `is_sparse` means COO alone."""
    return isinstance(item, torch.Tensor) and "sparse" in str(item.layout)


def parts(item: Any) -> tuple[Any, Callable[[Any], Any]] | None:
    """The values, in the order of coalesced COO, and what makes a tensor like this one from others."""
    if not is_sparse(item):
        return None
    like = item.detach()
    places = like.to_sparse_coo().coalesce()
    return places.values(), lambda values: _Stored.apply(values, like.to(values.device), places.to(values.device))


def in_layout_of(like: Any, coo: Any) -> Any:
    is_blocked = like.layout in (torch.sparse_bsr, torch.sparse_bsc)
    return coo.to_sparse(layout=like.layout, blocksize=tuple(like.values().shape[1:3]) if is_blocked else None)


def _coo(places: Any, values: Any) -> Any:
    return torch.sparse_coo_tensor(places.indices(), values, places.shape, is_coalesced=True, check_invariants=False)


class _Stored(torch.autograd.Function):
    """PyTorch's own constructors have no second derivative, and the compressed ones no complex gradient."""

    @staticmethod
    def forward(values: Any, like: Any, places: Any) -> Any:
        values = values.clone(memory_format=torch.contiguous_format)
        if like.layout != torch.sparse_csr:
            return in_layout_of(like, _coo(places, values))
        values = values.reshape(like.values().shape)  # in a batch, which no conversion can make
        return torch.sparse_csr_tensor(
            like.crow_indices(), like.col_indices(), values, like.shape, check_invariants=False
        )

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.places = inputs[-1]

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> tuple[Any, None, None]:
        if gradient.layout != torch.strided and not torch.is_grad_enabled():  # it may be too large to be dense
            mask = _coo(ctx.places, ctx.places.values().to(gradient.dtype))
            return gradient.to_sparse_coo().sparse_mask(mask).values(), None, None
        return gradient.to_dense(masked_grad=True)[tuple(ctx.places.indices())], None, None
