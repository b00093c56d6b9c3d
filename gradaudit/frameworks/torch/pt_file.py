"""Reading what `torch.save` wrote."""

import pickle
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch

from gradaudit.support.errors import UsageError

_SAFE_FROM = (2, 10)  # before it, a crafted file can run code in spite of weights_only (CVE-2026-24747)
_PROTOCOLS = (2, 3)  # that weights_only reads


def read(path: Path, device: str) -> Any:
    """On the device "meta", the tensors have their shapes and take no memory."""
    if torch.__version__ < _SAFE_FROM:
        raise UsageError(
            f"PyTorch {torch.__version__} cannot open {path} without the risk of running code in it; "
            "upgrade to PyTorch 2.10, or save the inputs as .safetensors or .npz"
        )
    _require_protocol(path)
    try:
        with warnings.catch_warnings(action="ignore"):
            return torch.load(path, map_location=device, weights_only=True)
    except pickle.UnpicklingError:
        raise UsageError(f"{path} holds more than tensors and plain values, and loading it could run code") from None


def _require_protocol(path: Path) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if not (members := [name for name in archive.namelist() if name.endswith("/data.pkl")]):
                raise UsageError(f"{path} is an archive that torch.save did not write; is its ending right?")
            start = archive.open(members[0]).read(2)
    else:
        with path.open("rb") as file:
            if (start := file.read(2))[:1] != pickle.PROTO:
                raise UsageError(f"{path} is not a file that torch.save wrote with its default pickle protocol")
    if (protocol := start[1] if start[:1] == pickle.PROTO else "0 or 1") not in _PROTOCOLS:
        raise UsageError(
            f"{path} has pickle protocol {protocol}, which PyTorch's safe loader does not read; "
            "save it with torch.save and no pickle_protocol"
        )
