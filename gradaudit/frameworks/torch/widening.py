"""PyTorch code without its rounding. A function mode sees each call that Python makes, and changes its dtypes."""

from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from gradaudit.frameworks.interface.unrounding import (
    CENTRES,
    INTEGER,
    SHORT_INTEGERS,
    Quantisers,
    Removal,
    Unrounded,
)
from gradaudit.frameworks.torch import switches
from gradaudit.frameworks.torch.private import TorchDispatchMode
from gradaudit.frameworks.torch.tensors import ASKING, custom_op_name, dtype_name, is_wrapper, name_of
from gradaudit.model import dtypes

_SHORTHANDS = {
    **{"float": torch.float32, "half": torch.float16, "bfloat16": torch.bfloat16, "cfloat": torch.complex64},
    **{"char": torch.int8, "byte": torch.uint8, "short": torch.int16, "int": torch.int32},
}
_CASTS = ("to", "type", "_to_copy")
_CLAMPS = ("clamp", "clamp_", "clip", "clip_")
_PASSES = ("backward", "grad")
_RANDOM = ("rand", "randn", "rand_like", "randn_like")  # each dtype has other random numbers


class Widener:
    """Makes the calls of one run."""

    def __init__(self, removal: Removal) -> None:
        self._removal, self._quantisers = removal, Quantisers(removal, lambda array, x: x.new_tensor(array))
        self._copies: dict[int, tuple[Any, Any]] = {}  # with the originals, so that their ids stay theirs

    def call(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name = name_of(func).partition(".")[0]
        if name in ASKING or name == "__set__":
            return func(*args, **kwargs)
        if name == "view" and any(isinstance(each, torch.dtype) for each in (*args, *kwargs.values())):
            return func(*args, **kwargs)  # it reads bits
        if name in _SHORTHANDS and isinstance(args[0], torch.Tensor):
            func, name, args = torch.Tensor.to, "to", (args[0], _SHORTHANDS[name])
        if name in _RANDOM:
            return self.widened(func(*args, **{"dtype": torch.float32} | kwargs if "like" in name else kwargs))
        asked = next((each for each in (*args, *kwargs.values()) if isinstance(each, torch.dtype)), None)
        args, kwargs = self._all_widened(args), self._all_widened(kwargs)
        if args and type(args[0]) in (torch.Tensor, torch.nn.Parameter) and args[0].is_floating_point():
            if name in _CASTS and asked is not None:
                return self._cast(func, args, kwargs, dtype_name(asked))
            if (found := self._without_rounding(func, name, args, kwargs)) is not None:
                return found
        return self.widened(func(*args, **kwargs))

    def widened(self, item: Any) -> Any:
        """A narrow tensor has one wide copy, so that a write into it lasts."""
        if isinstance(item, torch.dtype):
            return getattr(torch, self._removal.widened(dtype_name(item)))
        if not isinstance(item, torch.Tensor) or item.dtype is torch.float64:
            return item
        if is_wrapper(item) or (wide := self.widened(item.dtype)) == item.dtype:
            return item
        if id(item) not in self._copies:
            self._copies[id(item)] = item, item.to(wide)
        return self._copies[id(item)][1]

    def _all_widened(self, item: Any) -> Any:
        if type(item) in (list, tuple):
            return type(item)(map(self._all_widened, item))
        if type(item) is dict:
            return {key: self._all_widened(each) for key, each in item.items()}
        return self.widened(item)

    def _cast(self, func: Any, args: Any, kwargs: dict[str, Any], kind: str) -> Any:
        if kind in SHORT_INTEGERS and self._quantisers.takes_integer():
            return self._moved(args[0].detach(), INTEGER)
        result = func(*args, **kwargs)
        if not (dtypes.is_float8(kind) and kind in self._removal.formats):
            return result
        moved = self._moved(result, kind)
        if moved.requires_grad:  # autograd casts the gradient too
            moved.register_hook(lambda gradient: None if gradient is None else self._moved(gradient, kind))
        return moved

    def _moved(self, x: Any, kind: str) -> Any:
        return x + self._quantisers.error(x.detach(), kind)

    def _without_rounding(self, func: Any, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
        """What a quantiser, or a product of quantised matrices, comes to. None for any other call."""
        x, quantisers = args[0], self._quantisers
        if name.removesuffix("_") in CENTRES and quantisers.takes_integer():
            error = CENTRES[name.removesuffix("_")] + quantisers.error(x.detach(), INTEGER)
            unrounded = x.detach() + error * 10.0 ** -kwargs.get("decimals", 0)
            rounded = func(*args, **kwargs)  # for its gradient of zero
            return rounded.sub_(rounded.detach().clone()).add_(unrounded)
        if name.startswith("fake_quantize_per_") and not kwargs and quantisers.takes_integer():
            shape = [-1 if "channel" in name and axis == args[3] % x.ndim else 1 for axis in range(x.ndim)]
            scale, zero = (torch.as_tensor(each).detach().to(x).reshape(shape) for each in args[1:3])
            return quantisers.fake_quantised(x, scale, zero, args[-2], args[-1], torch.clamp)
        if name in _CLAMPS and (slack := self._removal.slack):
            ends = [*args[1:], *(kwargs[end] for end in ("min", "max") if end in kwargs)]
            if len(ends) == 2 and all(isinstance(end, int | float) and float(end).is_integer() for end in ends):
                return func(x, ends[0] - slack, ends[1] + slack)
        if name == "_int_mm":
            return x @ args[1].to(x)
        if name == "_scaled_mm" and x.element_size() > 1:
            given = dict(zip(("a", "b", "scale_a", "scale_b", "bias"), args, strict=False)) | kwargs
            product = (x * given["scale_a"]) @ (args[1] * given["scale_b"])
            return product if given.get("bias") is None else product + given["bias"]
        return None


class _Calls(TorchFunctionMode):
    def __init__(self, removal: Removal) -> None:
        super().__init__()
        self._widener, self._shown = Widener(removal), removal.shown and getattr(torch, dtypes.real(removal.shown))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if (name := name_of(func)) == "data_ptr" and self._shown:
            raise NotImplementedError("a kernel would read these numbers as another dtype")
        if name in ASKING:
            found = func(*args, **kwargs or {})
            return self._shown if self._shown and found is torch.float64 else found
        if (name in _PASSES or custom_op_name(func)) and hasattr(torch.overrides, "redispatch_function"):
            return self._widener.call(partial(self._still_on, func, types), args, kwargs or {})
        with _InsideWrappers(self._widener) if any(map(is_wrapper, args)) else nullcontext():
            return self._widener.call(func, args, kwargs or {})

    def _still_on(self, func: Any, types: Any, /, *args: Any, **kwargs: Any) -> Any:
        """A mode is off during the call that it handles, and this one runs more of the user's code."""
        with self:
            return torch.overrides.redispatch_function(func, types, args, kwargs)


class _InsideWrappers(TorchDispatchMode):
    """A wrapper subclass does its work below the function modes."""

    def __init__(self, widener: Widener) -> None:
        super().__init__()
        self._widener = widener

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return NotImplemented if types else self._widener.call(func, args, kwargs or {})


class TorchUnrounded(Unrounded):
    def __call__(self, *tensors: Any) -> list[Any]:
        with ExitStack() as undo:
            switches.run_eagerly(undo)
            undo.enter_context(_Calls(self.removal))
            return self.function(*tensors)

    @staticmethod
    def cast(tensor: Any, dtype: str) -> Any:
        return tensor.to(getattr(torch, dtype))
