"""What `gradcheck` tests beside the Jacobian. Each complaint opens with PyTorch's words, which tests match."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad

from gradaudit.frameworks.torch.private import first_vmap
from gradaudit.frameworks.torch.training import dense
from gradaudit.judge.tolerance import ROUNDINGS
from gradaudit.support.errors import describe

_BATCH = 3
_ROWS = 32  # of the Jacobian that are computed twice
Tensors = tuple[Any, ...]


class _Unused(torch.autograd.Function):
    """Sends no gradient back, as when the loss ignores an output."""

    forward = staticmethod(lambda ctx, y: y.clone())
    backward = staticmethod(lambda ctx, dy: None)


class SideChecks:
    def __init__(self, function: Callable[..., Tensors], primals: Tensors) -> None:
        self._function, self._primals, self._random = function, primals, torch.Generator().manual_seed(0)

    @classmethod
    def of(cls, func: Callable[..., Any], inputs: Sequence[Any]) -> "SideChecks":
        wanted = [at for at, x in enumerate(inputs) if isinstance(x, torch.Tensor) and x.requires_grad]

        def function(*tensors: Any) -> Tensors:
            given = dict(zip(wanted, tensors, strict=True))
            returned = func(*(given.get(at, x) for at, x in enumerate(inputs)))
            outputs = returned if isinstance(returned, tuple | list) else [returned]
            return tuple(dense(y) for y in outputs if isinstance(y, torch.Tensor))

        return cls(function, tuple(inputs[at] for at in wanted))

    def of_backward(self) -> "SideChecks":
        """The same for the backward pass, as a function of the inputs and the upstream gradients."""
        count = len(self._primals)

        def backward(*tensors: Any) -> Tensors:
            leaves = [tensor if tensor.requires_grad else tensor.clone().requires_grad_() for tensor in tensors]
            outputs = [y for y in self._function(*leaves[:count]) if y.requires_grad]
            if not outputs:
                return ()
            found = torch.autograd.grad(outputs, leaves[:count], leaves[count:], create_graph=True, allow_unused=True)
            return tuple(dense(gradient) for gradient in found if gradient is not None)

        return SideChecks(backward, (*self._primals, *(dy.requires_grad_() for dy in self._drawn(self._outputs()))))

    def spread(self) -> float:
        """How far two backward passes over one graph lie apart."""
        outputs, gaps = self._outputs(), [0.0]
        for vectors, roundings in self._repeated(outputs) if outputs else ():
            first, second = ([g.clone() for g in self._gradients(outputs, vectors)] for _ in range(2))
            for a, b in zip(first, second, strict=True):
                gap = _largest(a - b)
                gaps.append(gap if gap > roundings * torch.finfo(a.dtype).eps * _largest(a) else 0)
        return max(gaps)

    def zero_upstream(self, is_masked: bool) -> str | None:
        if not (outputs := self._outputs()):
            return None
        found = torch.autograd.grad(outputs, self._primals, [*map(torch.zeros_like, outputs)], True, allow_unused=True)
        for at, (x, gradient) in enumerate(zip(self._primals, found, strict=True)):
            if gradient is None:
                continue
            if gradient.layout not in (torch.strided, x.layout):
                return f"grad is incorrect layout ({gradient.layout} is not {x.layout})"
            if gradient.layout != torch.strided and gradient.sparse_dim() != x.sparse_dim():
                kind = str(x.layout).removeprefix("torch.").removesuffix("_coo")
                return f"grad is {kind} tensor, but has incorrect sparse_dim {gradient.sparse_dim()}"
            if not (dense(gradient).abs() <= 1e-8 * is_masked).all():
                return f"backward not multiplied by grad_output: input {at} has a gradient where the upstream one is 0"
        return None

    def undefined_upstream(self) -> str | None:
        """Missing for all the outputs, and then for each alone."""
        count = len(self._outputs())
        for missing in [range(count)] * bool(count) + [range(at, at + 1) for at in range(count) if count > 1]:
            outputs = tuple(_Unused.apply(y) if at in missing else y for at, y in enumerate(self._outputs()))
            try:
                found = self._gradients(outputs, tuple(map(torch.zeros_like, outputs)))
            except RuntimeError as error:
                return f"Expected backward function to handle undefined output grads. It raised {describe(error)}"
            if any(gradient.any() for gradient in found):
                return "Expected all input grads to be undefined or zero when all output grads are undefined or zero."
        return None

    def undefined_tangent(self) -> str | None:
        """An input that has no tangent counts as one whose tangent is zero."""
        drawn = self._drawn(self._primals)
        for at, x in enumerate(self._primals if len(drawn) > 1 else ()):
            zero, none = (self._tangents(*drawn[:at], each, *drawn[at + 1 :]) for each in (torch.zeros_like(x), None))
            for output, (got, want) in enumerate(zip(none, zero, strict=True)):
                if not _is_close(got, want):
                    words = "Mismatch in tangent values for output with index"
                    return f"{words}: {output}, between no tangent for input {at} and a tangent of zero"
        return None

    def batched(self, reverse: bool) -> str | None:
        """Whether a derivative under vmap is what it is for each vector alone."""
        if not (sources := self._outputs() if reverse else self._primals):
            return None
        product = (lambda *vectors: self._gradients(sources, vectors)) if reverse else self._tangents
        batch = self._drawn(sources, _BATCH)
        singly = [torch.stack(rows) for rows in zip(*map(product, *batch), strict=True)]
        try:
            with warnings.catch_warnings(action="ignore"):  # of ops that vmap has to loop over
                together = _mapped(product, batch) if singly else ()
        except RuntimeError as error:
            return f"While computing batched gradients, got: under vmap, the derivative raised {describe(error)}"
        for got, want in zip(together, singly, strict=True):
            if not _is_close(got, want):
                return (
                    "gradcheck or gradgradcheck failed while testing batched gradient computation: under vmap, "
                    f"the derivative is off by {_largest(got - want):.1e} from that for one vector at a time"
                )
        return None

    def _outputs(self) -> Tensors:
        return tuple(y for y in self._function(*self._primals) if y.requires_grad)

    def _drawn(self, like: Sequence[Any], *batch: int) -> Tensors:
        shapes = [(*batch, *x.shape) for x in like]
        drawn = [torch.randn(s, dtype=x.dtype, generator=self._random) for s, x in zip(shapes, like, strict=True)]
        return tuple(vector.to(x.device) for vector, x in zip(drawn, like, strict=True))

    def _repeated(self, outputs: Tensors) -> Iterator[tuple[Tensors, float]]:
        """Upstream gradients, with the roundings that each may differ by. Only a dense one has sums to reorder."""
        yield self._drawn(outputs), ROUNDINGS
        sizes = [y.numel() for y in outputs]
        for row in torch.randperm(sum(sizes), generator=self._random)[:_ROWS]:
            parts = (torch.arange(sum(sizes)) == row).split(sizes)
            yield tuple(part.to(y).view(y.shape) for part, y in zip(parts, outputs, strict=True)), 0

    def _gradients(self, outputs: Tensors, vectors: Tensors) -> Tensors:
        found = torch.autograd.grad(outputs, self._primals, [v.clone() for v in vectors], True, allow_unused=True)
        return tuple(dense(gradient) for gradient in found if gradient is not None)

    def _tangents(self, *vectors: Any) -> Tensors:
        with forward_ad.dual_level():
            pairs = zip((x.detach() for x in self._primals), vectors, strict=True)
            outputs = self._function(*(x if v is None else forward_ad.make_dual(x, v) for x, v in pairs))
            found = [forward_ad.unpack_dual(y) for y in outputs if y.is_floating_point() or y.is_complex()]
            return tuple(torch.zeros_like(y) if tangent is None else tangent for y, tangent in found)


def _largest(tensor: Any) -> float:
    return float(tensor.detach().abs().nan_to_num(posinf=0).max()) if tensor.numel() else 0


def _is_close(got: Any, want: Any) -> bool:
    """Another kernel sums in another order, and these faults are gross."""
    return torch.allclose(got, want, 0, torch.finfo(want.dtype).eps ** 0.5 * _largest(want), equal_nan=True)


def _mapped(product: Callable[..., Tensors], batch: Tensors) -> Tensors:
    """PyTorch has two vmaps. Only the older one, behind `is_grads_batched`, takes dual numbers and any Function."""
    try:
        return torch.vmap(product, randomness="same")(*batch)
    except RuntimeError:
        return first_vmap(product)(*batch)
