"""Recording in a framework whose tensors have their values while the step runs."""

import random
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from gradaudit.frameworks.interface.backend import Backend
from gradaudit.frameworks.recording import call_sites, nesting
from gradaudit.frameworks.recording.flow import Flow
from gradaudit.frameworks.recording.recorder import Recorder, script_unit
from gradaudit.frameworks.recording.units import Callee, Recording, Unit, Value
from gradaudit.support.errors import UsageError, describe, survivable
from gradaudit.support.patching import setting


class EagerRecorder(Recorder):
    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.flow = Flow()
        self.root = self.current = script_unit("")
        self.is_paused = False  # inside a hand-written gradient, or our own work
        self.changes = ExitStack()  # undoes what the step did to the model
        self._random: Any = None

    @abstractmethod
    def is_float(self, item: Any) -> bool:
        """Whether it is a dense tensor that can be differentiated."""

    @abstractmethod
    def keep(self, value: Value, tensor: Any) -> None:
        """Note its numbers, and get ready to note its gradient."""

    @abstractmethod
    def enter(self, unit: Unit) -> None:
        """Note its surroundings."""

    @abstractmethod
    def name_units(self) -> None:
        """Give each layer its path, and each weight its name."""

    def version(self, tensor: Any) -> int:
        return 0

    def is_weight(self, tensor: Any) -> bool:
        return False

    def is_from_unseen_code(self, tensor: Any) -> bool:
        """Of a tensor that no op was seen to make: whether it has a gradient all the same."""
        return False

    def own_random_state(self) -> bytes:
        return b""

    def set_own_random_state(self, state: bytes) -> None:
        return None

    def on_call(self, callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.is_paused:
            return callee.run(*args, **kwargs)
        with setting(self, "is_paused", True):
            caller, unit = self.current, Unit(callee, self.current, site=call_sites.caller())
            self.begin(unit, args, kwargs)
        # What a script computes without gradients before its step is data to that step.
        is_data = not (caller.is_replayable or unit.has_gradients)
        with setting(self, "current", unit), setting(self, "is_paused", unit.is_hand_written or is_data):
            returned = callee.run(*args, **kwargs)
        if not is_data:
            caller.children.append(unit)
            self.end(unit, returned)
            caller.given.update(unit.outputs.values())
            if caller.has_gradients and not unit.has_gradients:
                caller.stops.update(dict.fromkeys(unit.outputs.values(), unit.site))
        return returned

    def begin(self, unit: Unit, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.enter(unit)
        unit.args, unit.kwargs = self._frozen(args, unit), self._frozen(kwargs, unit)
        unit.given.update(unit.inputs.values())
        unit.random_before = self._random_state()

    def end(self, unit: Unit, returned: Any) -> None:
        with setting(self, "is_paused", True), setting(self, "current", unit):
            if unit.is_hand_written:
                for tensor in nesting.leaves({"": returned}, self.is_float).values():
                    self.flow.add(tensor, self.version(tensor), Value([*unit.given, *unit.outside], unit))
            unit.returned, unit.random_after = self._frozen(returned, unit), self._random_state()

    def on_op(self, given: Iterable[Any], made: Iterable[Any], is_stop: Callable[[Any], bool], line: Any) -> None:
        """The current unit's own code has computed some tensors. `given` has their parents' values, from `read`."""
        parents, unit = list(given), self.current
        for tensor in made if parents else ():
            value, version = self.flow.find(tensor)
            if self.is_weight(tensor) or (value and version == self.version(tensor)):
                continue  # it was merely passed on
            value = self.flow.add(tensor, self.version(tensor), Value(list(parents), unit, is_stop=is_stop(tensor)))
            if value.is_stop and unit.has_gradients:
                unit.stops[value] = line()

    def on_escape(self, values: Iterable[Value], line: str | None) -> None:
        """What left for Python or numpy may come back in anything that the unit hands on."""
        for value in values if self.current.is_replayable else ():
            escaped = Value([value], self.current, is_stop=True)
            self.flow.values.append(escaped)
            self.current.escaped.append(escaped)
            self.current.stops[escaped] = line

    def read(self, tensors: Iterable[Any]) -> list[Value]:
        values = [value for tensor in tensors if (value := self.value_of(tensor))]
        self.current.reads.update(values)
        return values

    def value_of(self, tensor: Any) -> Value | None:
        """None for a tensor that has nothing to do with any weight or unit."""
        (value, version), unit, now = self.flow.find(tensor), self.current, self.version(tensor)
        if self.is_weight(tensor):
            value = value if value and value.is_weight else self.flow.add(tensor, now, Value(is_weight=True))
        elif value and version != now:  # written through another view of its memory
            base, _ = self.flow.find(getattr(tensor, "_base", None))
            value = self.flow.add(tensor, now, Value([value, *filter(None, [base])], unit))
        elif not value and self.is_from_unseen_code(tensor):
            value, unit.is_opaque = self.flow.add(tensor, now, Value([*unit.given, *unit.outside], unit)), True
        if value and value.maker is not unit and value not in unit.given:
            unit.outside[value], value.origin = None, tensor if value.origin is None else value.origin
            self._hold(value, tensor)
        return value

    def conclude(self, loss: Any, backward: Callable[[], None]) -> Recording:
        """Run the real backward pass, put the model back, and work out what depends on what."""
        self.is_paused, error = True, None
        last = self.value_of(loss)
        try:
            backward()
        except survivable() as raised:
            error = describe(raised)
        finally:
            self.changes.close()
        weights = [value for value in self.flow.values if value.is_weight]
        reached = [value for value in self.flow.values if value.is_spoilt is not None]
        for value in self.flow.ancestors(filter(None, [last, *reached])):
            value.is_needed = True
        for value in self.flow.descendants(weights, past_stops=True):
            value.is_live = True
        if not self.root.is_replayable:  # a script may have called its model for other ends too
            self.root.children = [c for c in self.root.children if any(v.is_needed for v in _results(c))]
        self.name_units()
        return Recording(self.root, np.array(self.backend.array(loss)), weights, error)

    def require_loss(self, returned: Any) -> Any:
        """The loss, which may come first in a tuple, or by its name in a dict or an object."""
        loss = returned[0] if isinstance(returned, tuple | list) and returned else returned
        loss = loss.get("loss", loss) if isinstance(loss, dict) else getattr(loss, "loss", loss)
        if not self.is_float(loss):
            raise UsageError(f"the step must return its loss as a float tensor, not {type(loss).__name__}")
        return loss

    def as_tensors(self, inputs: Sequence[Any]) -> list[Any]:
        return nesting.mapped(list(inputs), lambda it: isinstance(it, np.ndarray), lambda _, a: self.backend.tensor(a))

    def set_random_state(self, state: Any) -> None:
        python, (kind, key, position, has_spare, spare), own = state
        random.setstate(python)
        np.random.set_state((kind, np.frombuffer(key, np.uint32), position, has_spare, spare))
        self.set_own_random_state(own)

    def _random_state(self) -> Any:
        """The same object for as long as nothing is drawn."""
        kind, key, *rest = np.random.get_state()
        state = random.getstate(), (kind, np.asarray(key).tobytes(), *rest), self.own_random_state()
        self._random = self._random if state == self._random else state
        return self._random

    def _frozen(self, item: Any, called: Unit) -> Any:
        """As it is now, with a value for each float tensor."""

        def freeze(path: str, tensor: Any) -> Any:
            if not self.is_float(tensor):
                return self.backend.can.copy(tensor)
            unit = self.current
            made_here = Value(maker=unit if unit.escaped else None)
            value = self.value_of(tensor) or self.flow.add(tensor, self.version(tensor), made_here)
            if value.maker is unit and value.array is None:
                value.parents += unit.escaped
            if (device := self.backend.context.device_of(tensor)) != "cpu:0":
                called.device = device
            self._hold(value, tensor)
            return value

        return nesting.mapped(item, self.backend.is_tensor, freeze)

    def _hold(self, value: Value, tensor: Any) -> None:
        if value.array is None:
            with setting(self, "is_paused", True):
                self.keep(value, tensor)


def _results(unit: Unit) -> Iterable[Value]:
    return (value for inner in unit.walk() for value in inner.outputs.values())
