"""From a recorded unit to a call that the checks can judge.

A layer is *cut* out of the model: what its children returned becomes its inputs, and what it gave them becomes its
outputs. That leaves its own code, so a child's fault is not its fault, and a whole model costs what its parts do.
"""

import copy
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from gradaudit.checks.subject.call import Call
from gradaudit.checks.subject.program import Program
from gradaudit.frameworks.interface.capabilities import Capabilities
from gradaudit.frameworks.recording import nesting
from gradaudit.frameworks.recording.recorder import Recorder
from gradaudit.frameworks.recording.units import Stop, Unit
from gradaudit.frameworks.recording.values import Value, closure
from gradaudit.judge.tolerance import ROUNDINGS
from gradaudit.locating.replay import Replay, TraceReplay
from gradaudit.locating.substitutes import Substitutes
from gradaudit.model import dtypes
from gradaudit.model.arguments import Args
from gradaudit.model.options import Options
from gradaudit.support.arrays import largest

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
    opened: frozenset[Stop] = frozenset()  # stops that are to let the gradient through

    @classmethod
    def of(cls, unit: Unit, is_cut: bool) -> "Part | None":
        """None if there is no gradient in it to judge."""
        if unit.trace and not is_cut:
            return None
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
            # What a child gave without autodiff may be handed on untouched, and is still the caller's doing.
            read = unit.reads | unit.stops.keys() if not unit.trace else unit.reads
            inputs = {name: value for name, value in inputs.items() if unit.is_opaque or value in read}
            exits = {name: each for name, each in exits.items() if each.value.maker is unit or each.value in unit.stops}
        if unit.trace:
            exits = {name: each for name, each in exits.items() if each.value in unit.trace.made}
        else:
            cut_off = _behind_idle_stops(inside)
            inputs = {name: value for name, value in inputs.items() if value not in cut_off}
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
        unit, backend, substitutes = self.unit, recorder.backend, Substitutes(recorder, self, is_widened)
        if unit.is_hand_written:
            function = _direct(recorder.surrounded(unit, is_widened), substitutes.arguments(), self._positions())
        else:
            function = (TraceReplay if unit.trace else Replay)(recorder, self, substitutes)
            # Its weights are among the inputs already, and its children's are none of its business.
            backend = copy.copy(backend)
            backend.can = replace(backend.can, state=Capabilities.state)
        upstream = self.upstream()
        is_usable = all(np.isfinite(a).all() for a in upstream.values()) and any(a.any() for a in upstream.values())
        cotangent = upstream if len(upstream) > 1 else next(iter(upstream.values()))
        options = Options(cotangent=cotangent if is_usable else None, allow=allow, takes=("locate",))
        floats = [tensor.dtype for tensor in substitutes.tensors if tensor.wrt]
        dtype = dtypes.coarsest(floats) if floats and not unit.is_hand_written else None
        target, args = _timed(function, deadline), Args(*substitutes.tensors)
        call = Call.bind(backend, target, args, dtype, device=unit.device, seed=seed, options=options)
        return call if unit.is_hand_written else replace(call, watched=call.watched._replace(free_weights=()))

    def gradient(self, recorder: Recorder) -> tuple[Program, np.ndarray]:
        """Of all its inputs, for the real upstream gradient as far as that is finite."""
        with recorder.backend.context.session(self.unit.device, tf32=False), np.errstate(all="ignore"):
            program = Program.of(self.bind(recorder, False, math.inf, (), 0), "eager")
            upstream = [np.where(np.isfinite(array), array, 1) for _, array in sorted(self.upstream().items())]
            upstream = upstream if any(array.any() for array in upstream) else list(map(np.ones_like, upstream))
            return program, program.product(True, program.x, program.outputs.pack(upstream))

    def repeats(self, recorder: Recorder) -> bool:
        """A trace is our copy of the code, so it must first show that it is a true one. The step may have used TF32."""
        for tf32 in (False, True):
            with recorder.backend.context.session(self.unit.device, tf32):
                program = Program.of(replace(self.bind(recorder, False, math.inf, (), 0), tf32=tf32), "eager")
                held = program.outputs.pack([each.value.held for _, each in sorted(self.exits.items())])
                if largest(program.y - held) <= ROUNDINGS * program.limits.eps * largest(held):
                    return True
        return False

    def _positions(self) -> dict[str, str]:
        return {name: each.path for name, each in self.exits.items()}


def _behind_idle_stops(units: list[Unit]) -> set[Value]:
    """As far as the units' own code goes."""

    def behind(is_live: bool) -> set[Value]:
        stops = (value for unit in units for value in unit.stops if value.is_needed and value.is_live == is_live)
        return closure(stops, lambda value: value.parents if value.maker in units else ())

    return behind(False) - behind(True)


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
