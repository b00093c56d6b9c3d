"""On a GPU, one seed gives other random numbers in each dtype. So an oracle draws in the op's dtypes, and widens."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from gradaudit.frameworks.interface.capabilities import Native
from gradaudit.frameworks.torch.private import TorchDispatchMode
from gradaudit.support.errors import survivable

_FILLS = ("bernoulli_", "uniform_", "normal_", "exponential_", "cauchy_", "log_normal_", "geometric_")
_FACTORIES = ("rand", "randn", "rand_like", "randn_like")
_DROPOUT = "native_dropout"

Dtypes = dict[tuple[str, tuple[int, ...]], Any]  # of each draw, by its op and its shape


def like_those_of(run: Callable[[], Any]) -> Callable[[Native], Native] | None:
    """What makes a function draw as `run` does. None if that draws nothing, or cannot be watched."""
    try:
        with _Noting() as noting:
            run()
    except survivable():
        return None
    return partial(_drawing_in, noting.dtypes) if noting.dtypes else None


def _drawing_in(dtypes: Dtypes, function: Native) -> Native:
    def call(*tensors: Any) -> list[Any]:
        with _Redrawing(dtypes):
            return function(*tensors)

    return call


class _Noting(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.dtypes: Dtypes = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if (name := func.overloadpacket.__name__) in (*_FILLS, *_FACTORIES, _DROPOUT):
            drawn = result[0] if name == _DROPOUT else result
            self.dtypes[name, tuple(drawn.shape)] = drawn.dtype
        return result


class _Redrawing(TorchDispatchMode):
    """It works below autograd, and so also sees the dropout inside a layer that is written in C++."""

    def __init__(self, dtypes: Dtypes) -> None:
        super().__init__()
        self._dtypes, self._names = dtypes, {name for name, _ in dtypes}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = func.overloadpacket.__name__, kwargs or {}
        if name not in self._names or not (own := self._dtypes.get((name, tuple(getattr(args[0], "shape", args[0]))))):
            return func(*args, **kwargs)
        x = args[0]
        if name in _FACTORIES:
            wide = kwargs.get("dtype") or getattr(x, "dtype", torch.get_default_dtype())
            return func(*args, **kwargs | {"dtype": own}).to(wide)
        if x.dtype == own:
            return func(*args, **kwargs)
        drawn = func(x.to(own), *args[1:], **kwargs)
        if name in _FILLS:
            return x.copy_(drawn)
        mask, rate = drawn[1], 0 if args[2] is False else args[1]
        return x * mask * (1 / (1 - rate) if rate < 1 else 0), mask
