"""Which of a file's entries is which argument of a function."""

import inspect
import re
from collections import OrderedDict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gradaudit.model import dtypes
from gradaudit.model.arguments import Args, Tensor
from gradaudit.ops.input_files import Stored
from gradaudit.support import reach, trees
from gradaudit.support.errors import UsageError

_EPSILON = re.compile(r"(.*_)?eps(ilon)?")
_A_NUMBER, _A_DICT = re.compile(r"\b(float|int)\b"), re.compile(r"(?i)dict|mapping")


def arguments(path: Path, found: Any, target: Callable[..., Any], has_options: bool) -> Args:
    """By their names where those are the function's, and otherwise in the file's order.

    Without `has_options`, every array is a tensor.
    """
    parameters = reach.parameters(target)
    if not isinstance(found, dict):
        found = dict(enumerate(found if isinstance(found, list | tuple) else [found]))
    items = {str(key): item for key, item in found.items()}
    names = reach.parameter_names(target, len(items))
    if all(key.removeprefix("arr_").isdecimal() for key in items):
        items = dict(zip(names, (items[key] for key in sorted(items, key=_number)), strict=True))
    elif _is_one_dict(found, parameters):
        return Args(_converted(names[0], found))
    elif not set(items) & {*names, *parameters} and (len(items) == 1 or path.suffix.lower() != ".safetensors"):
        items = dict(zip(names, items.values(), strict=True))
    _require_fit(path, list(found), items, names, parameters)

    arrays = [leaf.values for _, leaf in trees.flatten(items)[0] if isinstance(leaf, Stored)]
    kinds = {array.dtype.name for array in arrays if array.ndim and dtypes.is_inexact(array.dtype.name)}
    given = {
        name: _as_option(name, item, parameters.get(name), kinds) if has_options else _converted(name, item)
        for name, item in items.items()
    }
    count = next((position for position, name in enumerate(names) if name not in given), len(names))
    return Args(*[given.pop(name) for name in names[:count]], **given)


def _number(key: str) -> int:
    return int(key.removeprefix("arr_"))


def _required(parameters: dict[str, inspect.Parameter]) -> list[str]:
    plain = (each for each in parameters.values() if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD))
    return [each.name for each in plain if each.default is each.empty]


def _is_one_dict(found: dict[Any, Any], parameters: dict[str, inspect.Parameter]) -> bool:
    """Whether the whole file is one argument, as a state dict is."""
    if len(required := _required(parameters)) != 1 or set(found) & set(parameters):
        return False
    is_declared = _A_DICT.search(str(parameters[required[0]].annotation))
    is_state = isinstance(found, OrderedDict) or any("." in str(key) for key in found)
    # The others could take the rest of the file's arrays, unless they are options.
    places = [each for each in parameters.values() if each.default in (each.empty, None)]
    return bool(is_declared or is_state or len(found) > len(places))


def _require_fit(
    path: Path, keys: list[Any], items: dict[str, Any], names: list[str], parameters: dict[str, inspect.Parameter]
) -> None:
    kinds = {each.kind for each in parameters.values()}
    known = set(parameters) | set(names if inspect.Parameter.VAR_POSITIONAL in kinds or not parameters else ())
    extra = [name for name in items if name not in known and inspect.Parameter.VAR_KEYWORD not in kinds]
    missing = [name for name in _required(parameters) if name not in items]
    if extra or missing:
        is_named = set(extra) <= set(keys)
        causes = [f"it has no parameter {', '.join(extra)}" if is_named else "that is too many"] * bool(extra)
        causes += [f"the file lacks {', '.join(missing)}"] * bool(missing)
        held, taken = ", ".join(map(str, keys)), ", ".join(parameters or names)
        raise UsageError(f"{path} holds {held}, and the function takes {taken}: {', and '.join(causes)}")


def _as_option(name: str, item: Any, parameter: inspect.Parameter | None, kinds: set[str]) -> Any:
    """numpy saves a Python number as an array. `kinds` are the dtypes of the file's real tensors."""
    if not isinstance(item, Stored) or item.wants_gradient:
        return _converted(name, item)
    values, default = item.values, parameter and parameter.default
    if values.ndim:
        is_sizes = values.dtype.kind in "iu" and isinstance(default, tuple | int)
        return tuple(values.tolist()) if is_sizes else _converted(name, item)
    if values.dtype.kind in "iub":
        return values.item()
    is_declared = isinstance(default, int | float) or (parameter and _A_NUMBER.search(str(parameter.annotation)))
    is_python = values.dtype == np.float64 and "float64" not in kinds
    if kinds and dtypes.is_inexact(values.dtype.name) and (is_declared or is_python or _EPSILON.fullmatch(name)):
        return values.item()
    return _converted(name, item, optional=bool(kinds))


def _converted(name: str, item: Any, optional: bool = False) -> Any:
    def one(path: str, leaf: Any) -> Any:
        if not isinstance(leaf, Stored):
            return leaf
        if leaf.values.dtype.kind in "US":
            return leaf.values.astype(str).tolist()
        is_stored = dtypes.is_float8(leaf.values.dtype.name) and not leaf.wants_gradient
        return Tensor.of(name + path, leaf.values, None, strides=leaf.strides, optional=optional or is_stored)

    named, rebuild = trees.flatten(item)
    return rebuild([one(path, leaf) for path, leaf in named])
