"""Real inputs in a file: .npz, .safetensors or .pt. Nothing in one is ever unpickled as code."""

import inspect
import io
import json
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gradaudit import frameworks
from gradaudit.model import dtypes
from gradaudit.model.arguments import Args, Tensor
from gradaudit.ops.draw import MAX_ELEMENTS
from gradaudit.support import reach, trees
from gradaudit.support.errors import UsageError, describe, unknown

_INPUT, _UPSTREAM, _CALL = "input/", "upstream/", "call"


class Inputs(NamedTuple):
    args: Args
    upstream: dict[str, np.ndarray]  # by the names of the outputs

    @property
    def dtype(self) -> str:
        """The coarsest among the differentiated ones."""
        return dtypes.coarsest([tensor.dtype for tensor in _tensors(self.args) if tensor.wrt])

    def cast(self, dtype: str) -> Args:
        """In their own coarsest dtype, each stays as it was."""

        def one(leaf: Any) -> Any:
            if not isinstance(leaf, Tensor) or dtype == self.dtype or not dtypes.is_inexact(leaf.dtype):
                return leaf
            kind = dtypes.like(dtype, leaf.dtype)
            return replace(leaf, dtype=kind, values=dtypes.rounded(leaf.values, kind))

        args, kwargs = _each(one, [self.args.args, self.args.kwargs])
        return Args(*args, **kwargs)


def read(path: Path, target: Callable[..., Any]) -> Inputs:
    """As arguments of `target`."""
    readers = {".npz": _read_npz, ".safetensors": _read_safetensors, ".pt": _read_pt, ".pth": _read_pt}
    if path.suffix.lower() not in readers:
        raise UsageError(f"{path}: {unknown('ending', path.suffix, readers)}")
    if not path.is_file():
        raise UsageError(f"{path}: no such file")
    try:
        found = readers[path.suffix.lower()](path)
        inputs = _as_called(found) if _is_ours(found) else Inputs(_as_arguments(path, found, target), {})
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"cannot read {path}: {describe(error)}") from None
    if not any(tensor.wrt for tensor in _tensors(inputs.args)):
        raise UsageError(f"{path} holds no float tensor")
    return inputs


def npz(args: Args, others: Sequence[Tensor], upstream: Mapping[str, np.ndarray]) -> tuple[bytes, bool]:
    """A file that `read` opens, and whether all the arguments could be put in it."""
    tensors = [*_tensors(args), *others]
    arrays: dict[str, Any] = {_INPUT + tensor.name: _storable(tensor.values, tensor.dtype) for tensor in tensors}
    arrays |= {_UPSTREAM + name: _storable(array, array.dtype.name) for name, array in upstream.items()}
    try:
        arrays[_CALL] = json.dumps({"args": _encoded(list(args.args)), "kwargs": _encoded(args.kwargs)})
    except TypeError:
        is_whole = False
    else:
        is_whole = not others
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue(), is_whole


def _storable(values: np.ndarray, dtype: str) -> np.ndarray:
    return values.astype("float32" if dtype == "bfloat16" else dtype)  # numpy has no bfloat16


def _encoded(item: Any) -> Any:
    if isinstance(item, Tensor):
        return {"tensor": item.name, "dtype": item.dtype, "wrt": item.wrt, "strides": item.strides}
    if type(item) in (list, tuple):
        return {type(item).__name__: list(map(_encoded, item))}
    if type(item) is dict and all(isinstance(key, str) for key in item):
        return {"dict": {key: _encoded(each) for key, each in item.items()}}
    if item is None or type(item) in (bool, int, float, str):
        return item
    raise TypeError


def _is_ours(found: Any) -> bool:
    return isinstance(found, dict) and _CALL in found and getattr(found[_CALL], "dtype", np.dtype(int)).kind == "U"


def _as_called(arrays: dict[str, np.ndarray]) -> Inputs:
    def decoded(item: Any) -> Any:
        match item:
            case {"tensor": name, "dtype": dtype, "wrt": wrt, "strides": strides}:
                return Tensor.of(name, arrays[_INPUT + name], dtype, wrt=wrt, strides=strides and tuple(strides))
            case {"list": items} | {"tuple": items}:
                return (list if "list" in item else tuple)(map(decoded, items))
            case {"dict": items}:
                return {key: decoded(each) for key, each in items.items()}
        return item

    call = json.loads(str(arrays[_CALL]))
    upstream = {key.removeprefix(_UPSTREAM): array for key, array in arrays.items() if key.startswith(_UPSTREAM)}
    return Inputs(Args(*decoded(call["args"]), **decoded(call["kwargs"])), upstream)


def _as_arguments(path: Path, found: Any, target: Callable[..., Any]) -> Args:
    """By their names where those are the function's, and otherwise in the file's order."""
    if isinstance(found, dict) and any(str(key).startswith(_INPUT) for key in found):  # a saved case
        found = {key.removeprefix(_INPUT): item for key, item in found.items() if key.startswith(_INPUT)}
    if not isinstance(found, dict):
        found = dict(enumerate(found if isinstance(found, list | tuple) else [found]))
    items = {str(key): item for key, item in found.items()}
    names, keywords = reach.parameter_names(target, len(items)), _keywords(target)
    if set(items) == set(names):
        positional, named = [items[name] for name in names], {}
    elif set(items) <= keywords:
        count = next(position for position, name in enumerate(names) if name not in items)
        positional = [items.pop(name) for name in names[:count]]
        named = items
    elif all(key.removeprefix("arr_").isdecimal() for key in items):
        positional, named = [items[key] for key in sorted(items, key=lambda k: int(k.removeprefix("arr_")))], {}
    elif len(items) > 1 and (path.suffix.lower() == ".safetensors" or set(items) & set(names)):
        raise UsageError(f"{path} holds {', '.join(items)}, and the function takes {', '.join(names)}")
    else:
        positional, named = list(items.values()), {}
    return Args(*map(_as_tensors, names, positional), **{name: _as_tensors(name, it) for name, it in named.items()})


def _keywords(target: Callable[..., Any]) -> set[str]:
    try:
        return set(inspect.signature(target).parameters)
    except (TypeError, ValueError):
        return set()


def _as_tensors(name: str, item: Any) -> Any:
    named, rebuild = trees.flatten(item)
    return rebuild([Tensor.of(name + at, leaf, None) if isinstance(leaf, np.ndarray) else leaf for at, leaf in named])


def _read_npz(path: Path) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:  # before anything is unpacked; the largest element takes 16 bytes
        _require_small(path, sum(member.file_size for member in archive.infolist()) // 16)
    with np.load(path, allow_pickle=False) as file:
        arrays = {key: file[key] for key in file.files}
    _require_small(path, sum(array.size for key, array in arrays.items() if not key.startswith(_UPSTREAM)))
    return arrays


def _read_safetensors(path: Path) -> dict[str, np.ndarray]:
    from safetensors import safe_open  # late, like everything that few runs need

    dtypes.numpy_dtype("bfloat16")  # which teaches numpy the name
    with safe_open(path, "np") as file:
        keys = file.keys()
        _require_small(path, sum(int(np.prod(file.get_slice(key).get_shape())) for key in keys))
        return {key: file.get_tensor(key) for key in keys}


def _read_pt(path: Path) -> Any:
    backend = frameworks.load("torch")
    from gradaudit.frameworks.torch import pt_file

    found = pt_file.read(path)
    _require_small(path, sum(leaf.numel() for _, leaf in trees.flatten(found)[0] if backend.is_tensor(leaf)))
    return _each(lambda leaf: backend.array(leaf) if backend.is_tensor(leaf) else leaf, found)


def _require_small(path: Path, elements: int) -> None:
    if elements > MAX_ELEMENTS:
        raise UsageError(f"{path} holds more than the limit of {MAX_ELEMENTS:,} elements")


def _each(change: Callable[[Any], Any], tree: Any) -> Any:
    named, rebuild = trees.flatten(tree)
    return rebuild([change(leaf) for _, leaf in named])


def _tensors(args: Args) -> list[Tensor]:
    return [leaf for _, leaf in trees.flatten([args.args, args.kwargs])[0] if isinstance(leaf, Tensor)]
