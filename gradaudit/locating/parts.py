"""From a recorded unit to a call that the checks can judge.

A layer is *cut* out of the model: what its children returned becomes its inputs, and what it gave them becomes its
outputs. That leaves its own code, so a child's fault is not its fault, and a whole model costs what its parts do.
"""

import copy
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gradaudit.checks.subject.call import Call
from gradaudit.frameworks.interface.capabilities import Capabilities
from gradaudit.frameworks.recording import nesting
from gradaudit.frameworks.recording.recorder import Recorder
from gradaudit.frameworks.recording.units import Callee, Unit, Value, is_value
from gradaudit.locating.substitutes import StandIns
from gradaudit.model import dtypes
from gradaudit.model.arguments import Args
from gradaudit.model.options import Options

_LARGE_WEIGHT = 2**23  # elements


class OutOfTime(BaseException):
    """Not an Exception, which the checks would take for the function's own."""


class Exit(NamedTuple):
    """Where a value leaves a unit's own code."""

    child: int | None  # None: by being returned
    path: str
    value: Value


@dataclass(frozen=True)
class Part:
    unit: Unit
    is_cut: bool
    inputs: dict[str, Value]  # the differentiated ones
    exits: dict[str, Exit]  # those that the loss depends on
    fixed: dict[str, Value]  # weights that are too large to be worth it

    @classmethod
    def of(cls, unit: Unit, is_cut: bool) -> "Part | None":
        """None if there is no gradient in it to judge."""
        is_cut = is_cut and not unit.is_hand_written and not unit.hook_name
        exits = {f"y{path}": Exit(None, path, value) for path, value in unit.outputs.items()}
        inputs = {name: value for name, value in unit.inputs.items() if value.wants_gradient}
        inside = [unit] if is_cut else [] if unit.is_hand_written else list(unit.walk())
        outside = [v for each in inside for v in each.outside if v.wants_gradient and v.maker not in inside]
        inputs = _named(inputs, ((_own_name(value, unit), value) for value in outside))
        for position, child in enumerate(unit.children if is_cut else ()):
            label = _label(child, unit)
            exits = _named(exits, ((f"{label}({p})", Exit(position, p, v)) for p, v in child.inputs.items()))
            results = child.outputs.items()
            # One that ran with autodiff switched off has lost its gradient by its caller's doing.
            wanted = [(p, v) for p, v in results if v.wants_gradient or (v.is_live and not child.has_gradients)]
            inputs = _named(inputs, ((f"{label}(){p}", v) for p, v in wanted if v.maker is not unit))
        if is_cut:
            inputs = {name: value for name, value in inputs.items() if unit.is_opaque or value in unit.reads}
            exits = {name: each for name, each in exits.items() if each.value.maker is unit}
        inputs = _distinct({name: v for name, v in inputs.items() if v.held.size}, lambda value: value)
        exits = _distinct({name: e for name, e in exits.items() if e.value.is_needed}, lambda each: each.value)
        has_inputs = inputs or (unit.is_hand_written and unit.outside)
        fixed = _too_large(inputs) if not any(each.is_suspect for each in inside or [unit]) else {}
        inputs = {name: value for name, value in inputs.items() if name not in fixed}
        return cls(unit, is_cut, inputs, exits, fixed) if has_inputs and exits and unit.has_gradients else None

    @property
    def size(self) -> int:
        return sum(value.held.size for value in [*self.inputs.values(), *(e.value for e in self.exits.values())])

    @property
    def is_narrow(self) -> bool:
        """Whether the step ran it in less than float32."""
        values = [*self.inputs.values(), *(each.value for each in self.exits.values())]
        is_half = any(value.held.dtype.name in ("float16", "bfloat16") for value in values)
        return is_half or bool(getattr(self.unit.surroundings, "autocast", None))

    def upstream(self) -> dict[str, np.ndarray]:
        """The real gradient of each exit, and zeros where there was none."""
        values = {name: each.value for name, each in self.exits.items()}
        return {name: np.zeros_like(v.held) if v.upstream is None else v.upstream for name, v in values.items()}

    def bind(self, recorder: Recorder, is_widened: bool, deadline: float, allow: tuple[str, ...], seed: int) -> Call:
        """`is_widened`: in float32, where the step used less."""
        unit, backend, stand_ins = self.unit, recorder.backend, StandIns(recorder, self, is_widened)
        if unit.is_hand_written:
            function = _direct(recorder.surrounded(unit, is_widened), stand_ins.arguments(), self._positions())
        else:
            function = _Replay(recorder, self, stand_ins)
            # Its weights are among the inputs already, and its children's are none of its business.
            backend = copy.copy(backend)
            backend.can = replace(backend.can, state=Capabilities.state)
        upstream = self.upstream()
        is_usable = all(np.isfinite(a).all() for a in upstream.values()) and any(a.any() for a in upstream.values())
        cotangent = upstream if len(upstream) > 1 else next(iter(upstream.values()))
        options = Options(cotangent=cotangent if is_usable else None, allow=allow, takes=("locate",))
        floats = [tensor.dtype for tensor in stand_ins.tensors if tensor.wrt]
        dtype = dtypes.coarsest(floats) if floats and not unit.is_hand_written else None
        target, args = _timed(function, deadline), Args(*stand_ins.tensors)
        call = Call.bind(backend, target, args, dtype, device=unit.device, seed=seed, options=options)
        return call if unit.is_hand_written else replace(call, watched=call.watched._replace(free_weights=()))

    def _positions(self) -> dict[str, str]:
        return {name: each.path for name, each in self.exits.items()}


def _too_large(inputs: dict[str, Value]) -> dict[str, Value]:
    """Each call of the checks would copy such a weight, and their graphs would keep the copies."""
    large = {name: value for name, value in inputs.items() if value.is_weight and value.held.size > _LARGE_WEIGHT}
    return large if len(large) < len(inputs) else {}


def _timed(function: Callable[..., dict[str, Any]], deadline: float) -> Callable[..., Any]:
    def call(*tensors: Any) -> Any:
        if time.monotonic() > deadline:
            raise OutOfTime
        outputs = function(*tensors)
        return outputs if len(outputs) > 1 else next(iter(outputs.values()))

    return call


def _direct(run: Callable[..., Any], arguments: Callable[..., Any], paths: dict[str, str]) -> Callable[..., Any]:
    """It holds nothing of the recording, in which the checks would find the whole model's weights."""

    def call(*tensors: Any) -> dict[str, Any]:
        args, kwargs = arguments(*tensors)
        found = nesting.leaves({"": run(*args, **kwargs)}, _has_dtype)
        return {name: found[path] for name, path in paths.items()}

    return call


def _has_dtype(item: Any) -> bool:
    return hasattr(item, "dtype")


class _Replay:
    def __init__(self, recorder: Recorder, part: Part, stand_ins: StandIns) -> None:
        self._recorder, self._part, self._stand_ins = recorder, part, stand_ins
        self._units = [part.unit] if part.is_cut else [unit for unit in part.unit.walk() if not unit.is_hand_written]
        self._exits: dict[int | None, dict[str, Exit]] = {}
        for name, each in part.exits.items():
            self._exits.setdefault(each.child, {})[name] = each

    def __call__(self, *tensors: Any) -> dict[str, Any]:
        recorder, unit, backend = self._recorder, self._part.unit, self._recorder.backend
        precision, current = self._stand_ins.given(tensors)
        current |= {value: self._stand_ins.constant(value, precision) for value in self._part.fixed.values()}
        waiting, outputs = list(enumerate(unit.children))[::-1], dict[str, Any]()

        def thawed(frozen: Any) -> Any:
            def thaw(path: str, leaf: Any) -> Any:
                if is_value(leaf) and leaf not in current:
                    current[leaf] = backend.can.copy(self._stand_ins.constant(leaf, precision))
                if is_value(leaf):
                    current[leaf] = recorder.dress(current[leaf], leaf)
                return current[leaf] if is_value(leaf) else backend.can.copy(leaf)

            return nesting.mapped(frozen, lambda item: is_value(item) or backend.is_tensor(item), thaw)

        def leave(position: int | None, found: dict[str, Any]) -> None:
            exits = self._exits.get(position, {})
            outputs.update({name: backend.can.copy(found[each.path]) for name, each in exits.items()})

        def stand_in(callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            position, child = waiting.pop() if waiting else (0, None)
            if child is None or child.callee.name != callee.name:
                raise RuntimeError(f"it called {callee.name}, which it had not called at this point of the step")
            found = nesting.leaves(child.arguments(args, kwargs), backend.is_tensor)
            leave(position, found)
            # A child may hand back what it was given.
            current.update({v: found[p] for p, v in child.inputs.items() if v.maker is unit and p in found})
            if child.random_after is not child.random_before:
                recorder.set_random_state(child.random_after)
            returned = thawed(child.returned)
            # Copies lose their gradient where the caller has switched autodiff off.
            return returned if child.has_gradients else nesting.mapped(returned, backend.is_tensor, copied)

        def copied(path: str, tensor: Any) -> Any:
            return backend.can.copy(tensor)

        def really(callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            return callee.run(*args, **kwargs)

        outside = {value: tensor for value, tensor in current.items() if value.origin is not None}
        args, kwargs = thawed(unit.args), thawed(unit.kwargs)
        recorder.set_random_state(unit.random_before)
        with recorder.replaying(self._units, outside, precision, stand_in if self._part.is_cut else really):
            returned = unit.callee.run(*args, **kwargs)
        leave(None, nesting.leaves({"": returned}, backend.is_tensor))
        return {name: outputs[name] for name in self._part.exits}


def _label(child: Unit, unit: Unit) -> str:
    return child.callee.name if child.is_hand_written else child.path.removeprefix(f"{unit.path}.")


def _own_name(value: Value, unit: Unit) -> str:
    return value.name.removeprefix(f"{unit.path}.") or ("weight" if value.is_weight else "tensor")


def _named(taken: dict[str, Any], more: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    for name, item in more:
        taken[f"{name}#{len(taken)}" if name in taken else name] = item
    return taken


def _distinct(named: dict[str, Any], key: Callable[[Any], Value]) -> dict[str, Any]:
    """Each under the first of its names."""
    first: dict[Value, str] = {}
    return {name: item for name, item in named.items() if first.setdefault(key(item), name) == name}
