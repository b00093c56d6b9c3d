"""A call of `gradcheck` or `gradgradcheck` as the checks can take it."""

from typing import Any

import torch
from torch.autograd.gradcheck import GradcheckError as GradcheckError

from gradaudit.frameworks.interface.stock_call import LeftToStock, StockCall
from gradaudit.frameworks.torch.sparsity import in_layout_of, is_sparse
from gradaudit.model.options import Options
from gradaudit.support import trees


def call_of(given: dict[str, Any]) -> StockCall:
    func, inputs = given["func"], _as_tuple(given["inputs"])
    if not any(map(_wants_gradient, inputs)):
        raise ValueError("no input requires a gradient, so there is nothing to check")
    returned = _as_tuple(func(*inputs))  # what this raises is the caller's to see
    if _uses_an_inner_node(func, inputs):
        raise LeftToStock("the function uses an input that is no leaf by itself, and not through its argument")
    if not given["masked"] and any(_wants_gradient(x) and _is_a_compressed_batch(x) for x in inputs):
        raise LeftToStock("the zeros of a batch of compressed sparse matrices cannot be stored")
    inputs = inputs if given["masked"] else tuple(_unmasked(x) if _wants_gradient(x) else x for x in inputs)
    # If no output has a gradient, all of them must be flat.
    judged = [at for at, item in enumerate(returned) if any(_wants_gradient(x) for _, x in trees.flatten(item)[0])]
    options = Options(
        outputs=tuple(judged) if len(judged) < len(returned) else (),
        allow=() if given["check_undefined_grad"] else ("unused-output",),
        method="probe" if given["fast_mode"] else None,
    )
    atol = max(given["atol"] or 0, given["nondet_tol"])
    return StockCall("torch", func, inputs, _wants_gradient, options, atol, given["rtol"])


def run(name: str, given: dict[str, Any]) -> bool:
    """PyTorch's own checker."""
    __tracebackhide__ = True
    return getattr(torch.autograd, name)(**{key: item for key, item in given.items() if item is not None})


def _as_tuple(item: Any) -> tuple[Any, ...]:
    return tuple(item) if isinstance(item, tuple | list) else (item,)


def _wants_gradient(item: Any) -> bool:
    return isinstance(item, torch.Tensor) and item.requires_grad


def _uses_an_inner_node(func: Any, inputs: tuple[Any, ...]) -> bool:
    """gradcheck moves such an input in place. We can give other values to leaves alone."""
    inner = [x for x in inputs if _wants_gradient(x) and not x.is_leaf]
    if not inner:
        return False
    returned = func(*(x.detach() if _wants_gradient(x) else x for x in inputs))
    outputs = [y for _, y in trees.flatten(returned)[0] if _wants_gradient(y)]
    if not outputs:
        return False
    found = torch.autograd.grad(outputs, inner, [torch.ones_like(y) for y in outputs], True, allow_unused=True)
    return any(gradient is not None for gradient in found)


def _is_a_compressed_batch(tensor: Any) -> bool:
    is_compressed = is_sparse(tensor) and tensor.layout != torch.sparse_coo
    return is_compressed and tensor.ndim > tensor.sparse_dim() + tensor.dense_dim()


def _unmasked(tensor: Any) -> Any:
    """A sparse tensor with its zeros stored too, so that they are differentiated."""
    if not is_sparse(tensor):
        return tensor
    dense, count = tensor.detach().to_dense(), tensor.ndim - tensor.dense_dim()
    places = torch.ones(dense.shape[:count], device=dense.device).nonzero().T
    full = torch.sparse_coo_tensor(places, dense[tuple(places)], dense.shape, check_invariants=False).coalesce()
    return in_layout_of(tensor, full).requires_grad_()
