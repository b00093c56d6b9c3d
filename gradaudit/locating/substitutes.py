"""The tensors that take the place of a unit's real ones."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from gradaudit.frameworks.recording import nesting
from gradaudit.frameworks.recording.recorder import Recorder
from gradaudit.frameworks.recording.values import Value, is_value
from gradaudit.model import dtypes
from gradaudit.model.arguments import Tensor

if TYPE_CHECKING:
    from gradaudit.locating.parts import Part

# The most elements that are judged one by one: of a layer's weight, and of anything else.
_WEIGHT, _ANY = 2**15, 2**23
_LONGEST_AXIS = 2**13
_SAMPLE = 2**16  # entries, for a tensor's typical size


class Sums:
    """A large tensor as `itself + signs * step`, with a step for each index of one axis.

    The gradient of the steps is the tensor's gradient in sums with random signs. So every entry has a share in the
    verdict, and the checks hold a few thousand numbers in place of millions.
    """

    def __init__(self, recorder: Recorder, array: np.ndarray) -> None:
        # Not the recorder itself, through which the checks would find the whole model.
        self._backend, self._shifted, self._array = recorder.backend, type(recorder).shifted, array
        axis = max(range(array.ndim), key=lambda axis: (array.shape[axis] <= _LONGEST_AXIS, array.shape[axis]))
        self.shape = tuple(size if each == axis else 1 for each, size in enumerate(array.shape))
        typical = np.abs(np.nan_to_num(array.reshape(-1)[:: -(-array.size // _SAMPLE)].astype(complex))).mean()
        others = tuple(1 if each == axis else size for each, size in enumerate(array.shape))
        self._signs = np.random.default_rng(0).choice([-1, 1], others) * 2.0 ** round(math.log2(typical or 2**-5))
        self._typed: dict[str, tuple[Any, Any]] = {}

    def __call__(self, step: Any) -> Any:
        backend = self._backend
        if (dtype := backend.dtype(step)) not in self._typed:
            kind = dtypes.numpy_dtype(dtype)
            self._typed[dtype] = (
                backend.tensor(self._array.astype(kind)),
                backend.tensor(self._signs.astype(kind)),
            )
        base, signs = self._typed[dtype]
        return self._shifted(base, signs, step)


class Substitutes:
    def __init__(self, recorder: Recorder, part: "Part", is_widened: bool) -> None:
        self._backend, self._unit, self._is_widened = recorder.backend, part.unit, is_widened
        self._constants: dict[tuple[Value, str], Any] = {}
        self._sums: dict[int, Sums] = {}
        named = dict(part.inputs)
        if part.unit.is_hand_written:  # its constants are the checks' to cast, and to watch for writes
            named |= {name: value for name, value in part.unit.inputs.items() if value not in named.values()}
        self._values, self.tensors = list(named.values()), list[Tensor]()
        for position, (name, value) in enumerate(named.items()):
            array, strides, is_judged = value.held, value.strides, name in part.inputs
            limit = _WEIGHT if value.is_weight and not part.unit.is_hand_written else _ANY
            if is_judged and array.size > limit and max(array.shape) < array.size:
                sums = self._sums[position] = Sums(recorder, array)
                name, array, strides = f"{name} (in sums)", np.zeros(sums.shape, array.dtype), None
            is_half = array.dtype.name in ("float16", "bfloat16")
            dtype = "float32" if is_widened and is_half else None
            self.tensors.append(Tensor.of(name, array, dtype, wrt=is_judged, strides=strides))

    def given(self, tensors: Sequence[Any]) -> tuple[str | None, dict[Value, Any]]:
        """The precision that the checks have asked for, unless it is the step's own, and a tensor for each input."""
        kinds = [(self._backend.dtype(x), own) for x, own in zip(tensors, self.tensors, strict=True)]
        other = next((dtypes.real(kind) for kind, own in kinds if kind != own.dtype), None)
        is_double = any(dtypes.real(kind) == "float64" for kind, _ in kinds)
        precision = other or (("float64" if is_double else "float32") if self._is_widened else None)
        return precision, dict(zip(self._values, _expanded(self._sums, tensors), strict=True))

    def constant(self, value: Value, precision: str | None) -> Any:
        own = value.held.dtype.name
        dtype = dtypes.like(precision, own) if precision and not dtypes.is_float8(own) else own
        if (value, dtype) not in self._constants:
            self._constants[value, dtype] = self._backend.tensor(value.held.astype(dtypes.numpy_dtype(dtype)))
        return self._constants[value, dtype]

    def arguments(self) -> Callable[..., tuple[Any, Any]]:
        """A hand-written gradient's, as a function of the substitutes that holds nothing else of the recording."""
        backend, sums, unit = self._backend, self._sums, self._unit
        frozen = nesting.mapped((unit.args, unit.kwargs), is_value, lambda _, value: _Slot(self._values.index(value)))

        def arguments(*tensors: Any) -> tuple[Any, Any]:
            given = _expanded(sums, tensors)
            return nesting.mapped(
                frozen,
                lambda item: isinstance(item, _Slot) or backend.is_tensor(item),
                lambda _, leaf: given[leaf] if isinstance(leaf, _Slot) else backend.can.copy(leaf),
            )

        return arguments


class _Slot(int):
    """The position of a substitute."""


def _expanded(sums: dict[int, Sums], tensors: Sequence[Any]) -> list[Any]:
    return [sums[position](x) if position in sums else x for position, x in enumerate(tensors)]
