"""A call of `gradcheck` or `gradgradcheck` as the checks can take it."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch.autograd.gradcheck import GradcheckError as GradcheckError

from gradaudit.frameworks.interface.stock_call import LeftToStock, StockCall
from gradaudit.frameworks.torch.side_checks import SideChecks
from gradaudit.frameworks.torch.sparsity import in_layout_of, is_sparse
from gradaudit.model.options import Options
from gradaudit.support import trees


def call_of(given: dict[str, Any]) -> StockCall:
    func, inputs = given["func"], _as_tuple(given["inputs"])
    if not any(map(_wants_gradient, inputs)):
        raise ValueError(
            "gradcheck expects at least one input tensor to require gradient, and no input requires a gradient"
        )
    if any(_is_special(leaf) for _, leaf in trees.flatten(inputs)[0]):
        raise LeftToStock("an input is more than its values: a subclass, a lazy conjugate or negation, or opaque")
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
        cotangent=given.get("grad_outputs"),
    )
    return StockCall("torch", func, inputs, options, given["atol"], given["rtol"], _wants_gradient)


def spread(name: str, given: dict[str, Any], call: StockCall) -> float:
    """Between two runs of the backward pass. What that raises is for the verdict to deal with."""
    with suppress(Exception):
        return _side_checks(name, call).spread() if _has_reverse(given) else 0
    return 0


def side_complaint(name: str, given: dict[str, Any], call: StockCall) -> str | None:
    """The first fault that is not in the Jacobian."""

    def complaints(checks: SideChecks) -> Iterator[str | None]:
        if _has_reverse(given) and (gap := checks.spread()) > given["nondet_tol"]:
            words = "Backward is not reentrant, i.e., running backward with same input and grad_output multiple times"
            yield f"{words} gives different values: they are {gap:.1e} apart, and nondet_tol is {given['nondet_tol']}"
        if given["check_undefined_grad"] and (given.get("check_forward_ad") or given.get("check_fwd_over_rev")):
            yield checks.undefined_tangent()
        if given.get("check_batched_forward_grad"):
            yield checks.batched(reverse=False)
        if given["check_batched_grad"]:
            yield checks.batched(reverse=True)
        if _has_reverse(given):
            yield checks.zero_upstream(bool(given["masked"]))
        if _has_reverse(given) and given["check_undefined_grad"]:
            yield checks.undefined_upstream()

    with torch.enable_grad():
        return next(filter(None, complaints(_side_checks(name, call))), None)


def leading_words(name: str, given: dict[str, Any]) -> str | None:
    """Of the stock checker's own complaint, if it has one."""
    try:
        with warnings.catch_warnings(action="ignore"):
            run(name, given)
    except Exception as error:
        return str(error).partition("\n")[0] if isinstance(error, GradcheckError) else None
    return None


def run(name: str, given: dict[str, Any]) -> bool:
    """PyTorch's own checker."""
    __tracebackhide__ = True
    return getattr(torch.autograd, name)(**{key: item for key, item in given.items() if item is not None})


def _side_checks(name: str, call: StockCall) -> SideChecks:
    checks = SideChecks.of(call.fn, call.inputs)
    return checks.of_backward() if name == "gradgradcheck" else checks


def _has_reverse(given: dict[str, Any]) -> bool:
    return bool(given.get("check_backward_ad") or given.get("check_rev_over_rev"))


def _is_special(item: Any) -> bool:
    """The checks work on plain copies, which would not show what such a tensor does to a kernel."""
    if not isinstance(item, torch.Tensor):
        return torch.overrides.is_tensor_like(item)
    is_subclass = type(item) not in (torch.Tensor, torch.nn.Parameter)
    return is_subclass or item.is_conj() or item.is_neg() or item.is_mkldnn or item.is_nested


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
