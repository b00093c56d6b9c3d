"""The core that every framework provides."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradaudit.frameworks.interface.capabilities import Capabilities, Native
from gradaudit.frameworks.interface.context import Context
from gradaudit.frameworks.interface.training import Pull, Training
from gradaudit.model import dtypes
from gradaudit.model.arguments import Tensor
from gradaudit.support import trees
from gradaudit.support.device.array import DeviceArray, held
from gradaudit.support.device.library import Library
from gradaudit.support.errors import UsageError


class Backend(ABC):
    name: str
    context: Context
    can = Capabilities()
    training = Training()
    lacks: re.Pattern[str]  # how the framework says that it has no kernel, gradient or compiler support

    @abstractmethod
    def from_numpy(self, array: np.ndarray) -> Any: ...

    @abstractmethod
    def array(self, tensor: Any) -> np.ndarray: ...

    @abstractmethod
    def is_tensor(self, item: Any) -> bool: ...

    @abstractmethod
    def dtype(self, tensor: Any) -> str: ...

    @abstractmethod
    def vjp(self, function: Native, primals: Sequence[Any]) -> Pull:
        """From cotangents to gradients, with None for a missing one. Complex: cotangent times conj(f')."""

    @abstractmethod
    def jvp(self, function: Native, primals: Sequence[Any], tangents: Sequence[Any], nested: bool) -> list[Any]:
        """The outputs' tangents, with None for a missing one. `nested`: this is one of several forward passes."""

    @abstractmethod
    def compile(self, function: Native, execution: str) -> Native:
        """`function` under an execution other than eager."""

    def tensor(self, array: np.ndarray) -> Any:
        """Which may share the array's memory."""
        return array.tensor if isinstance(array, DeviceArray) else self.from_numpy(array)

    def library_for(self, size: int) -> Library | None:
        """Where to keep the vectors of a case with that many numbers. None for numpy."""
        return self.can.library() if self.can.library and self.context.keeps_vectors(size) else None

    def numbers(self, tensor: Any, library: Library | None = None) -> np.ndarray:
        """As `array`, but a tensor stays on its device if it is large, or if its case has a `library`."""
        library = library or (self.can.library and self.library_for(math.prod(tensor.shape)))
        found = held(library, tensor) if library else None
        return self.array(tensor) if found is None else found

    def differentiates(self, dtype: str) -> bool:
        """Whether a tensor of this dtype can have a gradient."""
        return dtypes.is_inexact(dtype)

    def paired(self, target: Callable[..., Any], backward: Any) -> Callable[..., Any]:
        """The target with its backward pass, which a framework with autodiff finds by itself."""
        if backward is not None:
            raise UsageError(f"backward is for functions in plain numpy, and this one runs in {self.name}")
        return target

    def record(
        self, function: Native, primals: Sequence[Any], retain: bool = False, accumulating: bool = False
    ) -> Pull:
        """As `vjp`, but the forward pass runs now and once. With `retain`, it serves several backward passes.

        `accumulating`: a gradient that arrives in a tensor's own field counts, in a framework that has such fields.
        """
        return self.vjp(function, primals)

    def flatten(self, tree: Any) -> tuple[list[tuple[str, Any]], trees.Rebuild]:
        """The named leaves of nested arguments or outputs."""
        return trees.with_dataclasses(self.can.flatten, lambda it: isinstance(it, Tensor) or self.is_tensor(it), tree)

    def is_unsupported(self, error: Exception, backward: bool = False) -> bool:
        """Whether the framework lacks something, as opposed to the code being broken."""
        if re.search("not supported between instances|item assignment", str(error)):  # Python's words for a bug
            return False
        return isinstance(error, NotImplementedError) or bool(self.lacks.search(str(error)))


def any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))
