"""Reading what `torch.save` wrote."""

import pickle
from pathlib import Path
from typing import Any

import torch

from gradaudit.support.errors import UsageError


def read(path: Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise UsageError(f"{path} holds more than tensors and plain values, and loading it could run code") from None
