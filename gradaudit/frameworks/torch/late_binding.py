"""From PyTorch 2.14 on, `Function.apply` is C code that no patch sees. This puts a step in Python before it."""

import sys
from collections.abc import Iterable
from contextlib import ExitStack
from types import BuiltinMethodType, ModuleType
from typing import Any

from torch.autograd.function import Function, FunctionMeta

from gradaudit.frameworks.torch.private import SingleLevelFunction, is_under_functorch
from gradaudit.support import reach
from gradaudit.support.reach import Found, Place


def bound_names(roots: Iterable[Any]) -> list[Place]:
    """Where the C code is held under a name of its own, as after `gelu = Gelu.apply`."""
    if _is_in_python():
        return []
    places = [each.place for each in reach.walk(map(Found, roots), every_attribute=True) if _is_apply(each.item)]
    for module in list(sys.modules.values()):
        scope = vars(module) if type(module) is ModuleType else {}
        places += [Place.item(scope, name) for name, item in list(scope.items()) if _is_apply(item)]
    return [place for place in places if place]


def enter(undo: ExitStack, places: Iterable[Place]) -> None:
    if not _is_in_python():
        undo.callback(setattr, Function, "apply", vars(Function)["apply"])
        Function.apply = classmethod(apply)
    for place in places:
        if _is_apply(bound := place.get()):
            undo.callback(place.put, bound)
            place.put(classmethod(apply).__get__(None, bound.__self__))


def apply(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return super(SingleLevelFunction if is_under_functorch() else Function, function).apply(*args, **kwargs)


def _is_in_python() -> bool:
    return isinstance(vars(Function)["apply"], classmethod)


def _is_apply(item: Any) -> bool:
    return type(item) is BuiltinMethodType and isinstance(item.__self__, FunctionMeta) and item.__name__ == "apply"
