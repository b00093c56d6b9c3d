"""What a .npz, .safetensors or .pt file holds, as arrays and plain values. Nothing is ever unpickled as code."""

import math
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gradaudit import frameworks
from gradaudit.model import dtypes
from gradaudit.ops.draw import MAX_ELEMENTS
from gradaudit.support import trees
from gradaudit.support.errors import UsageError, unknown

UPSTREAM = "upstream/"  # such arrays are no inputs, and do not count towards the limit
_LFS_POINTER = b"version https://git-lfs"
_SAFETENSORS_NAMES = {"BOOL": "bool", "BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn"}
_SAFETENSORS_KINDS = {"F": "float", "I": "int", "U": "uint", "C": "complex"}
_WIDEST = 16  # bytes of an element


@dataclass(frozen=True)
class Stored:
    """An array, with what its file says of it."""

    values: np.ndarray
    strides: tuple[int, ...] | None = None  # unless it was contiguous
    wants_gradient: bool = False


def read(path: Path) -> Any:
    """Nested dicts, lists and tuples, with a `Stored` for each array."""
    readers = {".npz": _read_npz, ".safetensors": _read_safetensors, ".pt": _read_pt, ".pth": _read_pt}
    if path.suffix.lower() not in readers:
        raise UsageError(f"{path}: {unknown('ending', path.suffix, readers)}")
    if not path.is_file():
        raise UsageError(f"{path}: no such file")
    with path.open("rb") as file:
        start = file.read(len(_LFS_POINTER))
    if not start:
        raise UsageError(f"{path} is empty")
    if start == _LFS_POINTER:
        raise UsageError(f"{path} is a Git LFS pointer, and not the file itself; fetch that with: git lfs pull")
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:  # before anything is unpacked
            require_small(path, sum(member.file_size for member in archive.infolist()) // _WIDEST)
    return readers[path.suffix.lower()](path)


def require_small(path: Path, elements: int) -> None:
    if elements > MAX_ELEMENTS:
        raise UsageError(f"{path} declares {elements:,} elements or more, and the limit is {MAX_ELEMENTS:,}")


def extent(shape: tuple[int, ...], strides: tuple[int, ...] | None) -> int:
    """The elements that a tensor takes, with the gaps that its strides leave."""
    reach = sum((size - 1) * stride for size, stride in zip(shape, strides or (), strict=False))
    return max(math.prod(shape), reach)


def _read_npz(path: Path) -> dict[str, Stored]:
    with zipfile.ZipFile(path) as archive:
        sizes = {name: _declared_size(path, archive, name) for name in archive.namelist()}
    for is_upstream in (False, True):
        require_small(path, sum(size for name, size in sizes.items() if name.startswith(UPSTREAM) == is_upstream))
    with np.load(path, allow_pickle=False) as file:
        return {key: _from_numpy(file[key]) for key in file.files}


def _declared_size(path: Path, archive: zipfile.ZipFile, name: str) -> int:
    """numpy allocates what a header declares before it reads any of it."""
    with archive.open(name) as member:
        is_first = np.lib.format.read_magic(member) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
        try:
            shape, _, kind = read_header(member)
        except ValueError as error:
            if "f1'" not in str(error):
                raise
            shape, kind = (), np.dtype("V1")
    if kind == "V1":
        raise UsageError(f"{path}: {name} looks like float8, whose format .npz does not keep; use .safetensors or .pt")
    require_small(path, size := math.prod(shape))
    if not kind.hasobject and size * kind.itemsize > archive.getinfo(name).file_size:
        raise UsageError(f"{path} is cut short: {name} declares the shape {list(shape)}, and holds less")
    return size


def _from_numpy(array: np.ndarray) -> Stored:
    if array.dtype == "V2":  # numpy does not know bfloat16, and saves its bytes under no name
        array = array.view(dtypes.numpy_dtype("bfloat16"))
    strides = None if array.flags.c_contiguous else tuple(stride // array.itemsize for stride in array.strides)
    return Stored(array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("=")), strides)


def _read_safetensors(path: Path) -> dict[str, Stored]:
    from safetensors import deserialize, safe_open  # late, like everything that few runs need

    with safe_open(path, "np") as file:
        keys = file.keys()
        require_small(path, sum(math.prod(file.get_slice(key).get_shape()) for key in keys))
    # Not by its numpy loader, which knows no float8.
    found = dict(deserialize(path.read_bytes()))
    kinds = {key: dtypes.numpy_dtype(_safetensors_name(found[key]["dtype"])) for key in keys}
    return {key: Stored(np.frombuffer(found[key]["data"], kinds[key]).reshape(found[key]["shape"])) for key in keys}


def _safetensors_name(code: str) -> str:
    return _SAFETENSORS_NAMES.get(code) or _SAFETENSORS_KINDS[code[0]] + code[1:].lower()


def _read_pt(path: Path) -> Any:
    backend = frameworks.load("torch")
    from gradaudit.frameworks.torch import pt_file

    def stored(leaf: Any) -> Any:
        if not backend.is_tensor(leaf):
            return leaf
        return Stored(backend.array(leaf), backend.training.strides(leaf), backend.can.wants_gradient(leaf))

    declared = [leaf for _, leaf in trees.flatten(pt_file.read(path, "meta"))[0] if backend.is_tensor(leaf)]
    require_small(path, sum(extent(tuple(leaf.shape), backend.training.strides(leaf)) for leaf in declared))
    named, rebuild = trees.flatten(pt_file.read(path, "cpu"))
    return rebuild([stored(leaf) for _, leaf in named])
