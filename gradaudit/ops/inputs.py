"""Real inputs in a file: the user's own, or a call that we saved."""

import io
import json
import zipfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gradaudit.model import dtypes, names
from gradaudit.model.arguments import Args, Tensor
from gradaudit.ops import input_files, matching
from gradaudit.ops.input_files import UPSTREAM, Stored
from gradaudit.support import trees
from gradaudit.support.errors import UsageError, describe

_INPUT, _CALL = "input/", "call"


class Inputs(NamedTuple):
    args: Args
    upstream: dict[str, np.ndarray]  # by the names of the outputs

    @property
    def dtype(self) -> str:
        """The coarsest among the differentiated ones."""
        return dtypes.coarsest([tensor.dtype for tensor in self.args.tensors if tensor.wrt])

    def cast(self, dtype: str) -> Args:
        """In their own coarsest dtype, each stays as it was."""

        def one(leaf: Any) -> Any:
            return leaf.at(dtype) if isinstance(leaf, Tensor) and dtype != self.dtype else leaf

        args, kwargs = _each(one, [self.args.args, self.args.kwargs])
        return Args(*args, **kwargs)


def read(path: Path, target: Callable[..., Any]) -> Inputs:
    """As arguments of `target`."""
    try:
        found = input_files.read(path)
        inputs = _as_called(path, found) if _is_ours(found) else Inputs(_as_arguments(path, found, target), {})
    except UsageError:
        raise
    except Exception as error:
        raise UsageError(f"cannot read {path}: {describe(error)}") from None
    if not any(tensor.wrt for tensor in inputs.args.tensors):
        raise UsageError(f"{path} holds no float tensor")
    return inputs


def npz(args: Args, others: Sequence[Tensor], upstream: Mapping[str, np.ndarray]) -> tuple[bytes, bool]:
    """A file that `read` opens, and whether all the arguments could be put in it."""
    tensors = [*args.tensors, *others]
    arrays: dict[str, Any] = {_INPUT + tensor.name: _storable(tensor.values, tensor.dtype) for tensor in tensors}
    arrays |= {UPSTREAM + name: _storable(array, array.dtype.name) for name, array in upstream.items()}
    try:
        arrays[_CALL] = json.dumps({"args": _encoded(list(args.args)), "kwargs": _encoded(args.kwargs)})
    except TypeError:
        is_whole = False
    else:
        is_whole = not others
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue(), is_whole


def is_ours(path: Path) -> bool:
    """Whether `npz` made it."""
    try:
        with zipfile.ZipFile(path) as archive:
            return all(name.startswith((_INPUT, UPSTREAM, _CALL)) for name in archive.namelist() or [""])
    except (OSError, zipfile.BadZipFile):
        return False


def _storable(values: np.ndarray, dtype: str) -> np.ndarray:
    return values.astype("float32" if dtype in ("bfloat16", *names.FLOAT8) else dtype)  # numpy's files lack those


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
    return isinstance(found, dict) and isinstance(call := found.get(_CALL), Stored) and call.values.dtype.kind == "U"


def _as_called(path: Path, found: dict[str, Stored]) -> Inputs:
    arrays = {key: each.values for key, each in found.items()}

    def decoded(item: Any) -> Any:
        match item:
            case {"tensor": name, "dtype": dtype, "wrt": wrt, "strides": strides}:
                input_files.require_small(path, input_files.extent(arrays[_INPUT + name].shape, strides))
                return Tensor.of(name, arrays[_INPUT + name], dtype, wrt=wrt, strides=strides and tuple(strides))
            case {"list": items} | {"tuple": items}:
                return (list if "list" in item else tuple)(map(decoded, items))
            case {"dict": items}:
                return {key: decoded(each) for key, each in items.items()}
        return item

    call = json.loads(str(arrays[_CALL]))
    upstream = {key.removeprefix(UPSTREAM): array for key, array in arrays.items() if key.startswith(UPSTREAM)}
    return Inputs(Args(*decoded(call["args"]), **decoded(call["kwargs"])), upstream)


def _as_arguments(path: Path, found: Any, target: Callable[..., Any]) -> Args:
    is_saved_case = isinstance(found, dict) and any(str(key).startswith(_INPUT) for key in found)
    if is_saved_case:
        found = {key.removeprefix(_INPUT): item for key, item in found.items() if key.startswith(_INPUT)}
    return matching.arguments(path, found, target, has_options=not is_saved_case)


def _each(change: Callable[[Any], Any], tree: Any) -> Any:
    named, rebuild = trees.flatten(tree)
    return rebuild([change(leaf) for _, leaf in named])
