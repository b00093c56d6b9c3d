"""What a framework has to offer for numpy's work to be done on its tensors."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Library:
    """A framework's arrays on one device."""

    xp: Any  # its functions, under the names of the array API standard
    put: Callable[[np.ndarray], Any]
    get: Callable[[Any], np.ndarray]
    dtype: Callable[[Any], np.dtype]
    # A tensor as it can be held, or None if it is elsewhere or of a special kind.
    plain: Callable[[Any], Any]
    # (tensor, index, values) to the changed tensor, which is a new one in a framework that cannot write.
    assign: Callable[[Any, Any, Any], Any]
    device: Any = None  # for new tensors, unless `settings` see to that
    settings: Callable[[], AbstractContextManager[Any]] = nullcontext  # under which it computes as numpy does

    def named(self, dtype: Any) -> Any:
        """The framework's name for a dtype."""
        return getattr(self.xp, np.dtype(dtype).name)
