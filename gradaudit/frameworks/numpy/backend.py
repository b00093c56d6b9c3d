"""The smallest back end: a function, and the backward pass that its author gives as `backward=`."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gradaudit.frameworks.interface.backend import Backend, any_of
from gradaudit.frameworks.interface.capabilities import Capabilities, Native
from gradaudit.frameworks.interface.context import Context
from gradaudit.frameworks.interface.training import Pull, Training
from gradaudit.model import dtypes
from gradaudit.support import trees
from gradaudit.support.errors import UsageError


class _Forward(NamedTuple):
    backward: Callable[..., Any]
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    returned: Any


_TAPE: ContextVar[list[_Forward] | None] = ContextVar("tape", default=None)


class Numpy(Backend):
    name = "numpy"
    lacks = any_of(
        r"not supported for the input types", r"array type \w+ is unsupported", r"(?i:unsupported data ?type)"
    )
    context = Context(name)
    can = Capabilities(dense=np.asarray)
    training = Training(has_situations=False)

    def from_numpy(self, array: np.ndarray) -> Any:
        return array

    def array(self, tensor: Any) -> np.ndarray:
        return np.asarray(tensor)

    def is_tensor(self, item: Any) -> bool:
        return False  # an array takes no part in autodiff, so a reference that returns one has no gradient

    def dtype(self, tensor: Any) -> str:
        return tensor.dtype.name

    def paired(self, target: Callable[..., Any], backward: Any) -> Callable[..., Any]:
        if backward is None:
            raise UsageError("numpy has no autodiff; give the backward pass as backward=, or with --backward")
        return partial(self._forward, target, backward)

    def vjp(self, function: Native, primals: Sequence[Any]) -> Pull:
        def pull(cotangents: Sequence[Any]) -> list[Any]:
            # A new forward pass each time, because the pair may share a cache.
            token = _TAPE.set(tape := list[_Forward]())
            try:
                outputs = function(*primals)
            finally:
                _TAPE.reset(token)
            if not tape:
                raise NotImplementedError("a numpy function has only the one derivative that backward= gives")
            found = self._backward(tape[0], {id(y): dy for y, dy in zip(outputs, cotangents, strict=True)})
            return [_total([gradient for leaf, gradient in found if leaf is x], x) for x in primals]

        return pull

    def jvp(self, function: Native, primals: Sequence[Any], tangents: Sequence[Any], nested: bool) -> list[Any]:
        raise NotImplementedError("a numpy function has only the one derivative that backward= gives")

    def compile(self, function: Native, execution: str) -> Native:
        raise NotImplementedError("numpy runs eagerly only")

    def _forward(self, target: Callable[..., Any], backward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        returned = self._mapped(np.array, self._on_copies(target, (args, kwargs)))
        if (tape := _TAPE.get()) is not None:
            tape.append(_Forward(backward, (args, kwargs), returned))
        return returned

    def _backward(self, forward: _Forward, upstream: dict[int, Any]) -> list[tuple[Any, Any]]:
        """Each input with its gradient. The options and integers among them may get None, or no place at all."""
        dy = self._mapped(lambda y: np.array(upstream.get(id(y), np.zeros_like(y))), forward.returned)
        returned = self._on_copies(partial(forward.backward, dy), forward.arguments)
        positional, gradients = self._leaves(forward.arguments[0]), self._leaves(returned)
        floats = [leaf for leaf in self._leaves(forward.arguments) if _is_float_array(leaf)]
        inputs = positional if len(gradients) == len(positional) else floats
        if len(gradients) != len(inputs):
            raise ValueError(f"backward must return {len(floats)} gradient(s), and it returned {len(gradients)}")
        return list(zip(inputs, gradients, strict=True))

    def _on_copies(self, function: Callable[..., Any], arguments: Any) -> Any:
        """Numpy code often writes into what it is given."""
        args, kwargs = self._mapped(lambda leaf: leaf.copy() if isinstance(leaf, np.ndarray) else leaf, arguments)
        return function(*args, **kwargs)

    def _mapped(self, change: Callable[[Any], Any], tree: Any) -> Any:
        named, rebuild = self.flatten(tree)
        return rebuild([leaf if trees.is_remark(leaf) else change(leaf) for _, leaf in named])

    def _leaves(self, tree: Any) -> list[Any]:
        return [leaf for _, leaf in self.flatten(tree)[0]]


def _is_float_array(item: Any) -> bool:
    return isinstance(item, np.ndarray) and dtypes.is_inexact(item.dtype.name)


def _total(gradients: list[Any], x: np.ndarray) -> np.ndarray | None:
    """Over the places at which one array was passed. Numpy widens freely, so only the kind of number must fit."""
    if not (given := [np.asarray(gradient) for gradient in gradients if gradient is not None]):
        return None
    total = np.asarray(sum(given[1:], given[0]))
    return total if np.iscomplexobj(total) and not np.iscomplexobj(x) else total.astype(x.dtype)


BACKEND = Numpy()
