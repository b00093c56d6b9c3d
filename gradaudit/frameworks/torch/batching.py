"""Whether a derivative under vmap is what it is for each vector alone."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from gradaudit.frameworks.torch.private import first_vmap
from gradaudit.frameworks.torch.training import dense
from gradaudit.support.errors import describe

_BATCH = 3
Tensors = tuple[Any, ...]


def failure(func: Callable[..., Any], inputs: Sequence[Any], mode: str, atol: float) -> str | None:
    wanted = [at for at, x in enumerate(inputs) if isinstance(x, torch.Tensor) and x.requires_grad]
    primals, random = tuple(inputs[at] for at in wanted), torch.Generator().manual_seed(0)

    def function(*tensors: Any) -> Tensors:
        given = dict(zip(wanted, tensors, strict=True))
        returned = func(*(given.get(at, x) for at, x in enumerate(inputs)))
        outputs = returned if isinstance(returned, tuple | list) else [returned]
        return tuple(dense(y) for y in outputs if isinstance(y, torch.Tensor))

    def drawn(like: Sequence[Any], *batch: int) -> Tensors:
        return tuple(torch.randn(*batch, *x.shape, dtype=x.dtype, generator=random).to(x.device) for x in like)

    def tangents(*vectors: Any) -> Tensors:
        with forward_ad.dual_level():
            outputs = function(*map(forward_ad.make_dual, [x.detach() for x in primals], vectors))
            return tuple(tangent for y in outputs if (tangent := forward_ad.unpack_dual(y).tangent) is not None)

    def gradients(*vectors: Any, create_graph: bool = False) -> Tensors:
        found = torch.autograd.grad(sources, primals, vectors, True, create_graph, allow_unused=True)
        return tuple(dense(gradient) for gradient in found if gradient is not None)

    sources = primals if mode == "forward" else tuple(y for y in function(*primals) if y.requires_grad)
    if sources and mode == "reverse-reverse":
        sources = tuple(y for y in gradients(*drawn(sources), create_graph=True) if y.requires_grad)
    return _compare(tangents if mode == "forward" else gradients, drawn(sources, _BATCH), atol) if sources else None


def _compare(product: Callable[..., Tensors], batch: Tensors, atol: float) -> str | None:
    singly = [torch.stack(rows) for rows in zip(*map(product, *batch), strict=True)]
    try:
        with warnings.catch_warnings(action="ignore"):  # of ops that vmap has to loop over
            together = _mapped(product, batch) if singly else ()
    except RuntimeError as error:
        return f"under vmap, the derivative raised {describe(error)}"
    for got, want in zip(together, singly, strict=True):
        size = float(want.nan_to_num().abs().max()) if want.numel() else 0
        # A batched kernel sums in another order, and a fault in batching is gross.
        if not torch.allclose(got, want, 0, atol + torch.finfo(want.dtype).eps ** 0.5 * size, equal_nan=True):
            error_size = float((got - want).abs().max())
            return f"under vmap, the derivative is off by {error_size:.1e} from that for one vector at a time"
    return None


def _mapped(product: Callable[..., Tensors], batch: Tensors) -> Tensors:
    """PyTorch has two vmaps. Only the older one, behind `is_grads_batched`, takes dual numbers and any Function."""
    try:
        return torch.vmap(product, randomness="same")(*batch)
    except RuntimeError:
        return first_vmap(product)(*batch)
