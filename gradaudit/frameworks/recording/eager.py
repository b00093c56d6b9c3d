"""Recording in a framework whose tensors have their values while the step runs."""

import random
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from gradaudit.frameworks.interface.backend import Backend
from gradaudit.frameworks.recording import call_sites, nesting, passes
from gradaudit.frameworks.recording.escapes import Escapes
from gradaudit.frameworks.recording.flow import Flow
from gradaudit.frameworks.recording.own_code import OwnCode
from gradaudit.frameworks.recording.passes import Pass
from gradaudit.frameworks.recording.recorder import Recorder
from gradaudit.frameworks.recording.units import Callee, Recording, Unit, script_unit
from gradaudit.frameworks.recording.values import Value, ancestors
from gradaudit.support.errors import UsageError, describe, survivable
from gradaudit.support.patching import setting

Made = list[Value | None]


class EagerRecorder(Recorder):
    tensor_class: type

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self.changes = ExitStack()  # undoes what the step did to the model
        self._random: Any = None
        self.start(script_unit(""))

    def start(self, root: Unit) -> None:
        self.root, self.flow, self.passes, self.own_code = root, Flow(), list[Pass](), OwnCode(root)
        self.is_on = True
        self.error: str | None = None
        self.data: dict[Any, tuple[Unit, list[Value]]] = {}  # calls without gradients, and what they gave
        self._losses: list[np.ndarray] = []
        self._derivatives: list[tuple[list[Value], set[Value]]] = []  # each with the values that it is taken through
        self._thread = threading.local()

    @property
    def current(self) -> Unit:
        """The unit whose own code this thread is running."""
        return getattr(self._thread, "current", self.root)

    @current.setter
    def current(self, unit: Unit) -> None:
        self._thread.current = unit

    @property
    def is_paused(self) -> bool:
        """Inside a hand-written gradient, or our own work."""
        return not self.is_on or getattr(self._thread, "is_paused", False)

    @is_paused.setter
    def is_paused(self, is_paused: bool) -> None:
        self._thread.is_paused = is_paused

    @property
    def is_setting_up(self) -> bool:
        """A script has called no unit since its last backward pass, so it may be copying or updating weights."""
        return self.current.trace is not None and not self.own_code.is_computing

    @contextmanager
    def continuing(self, unit: Unit, is_paused: bool) -> Iterator[None]:
        """In another thread."""
        self.current, self.is_paused = unit, is_paused
        yield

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

    def own_random_state(self) -> tuple[bytes, ...]:
        return ()

    def set_own_random_state(self, state: tuple[bytes, ...]) -> None:
        return None

    def on_call(self, callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.is_paused:
            return callee.run(*args, **kwargs)
        with setting(self, "is_paused", True):
            caller, unit = self.current, Unit(callee, self.current, site=call_sites.caller())
            come_back = self.own_code.come_back([args, kwargs]) if caller.trace else []
            self.begin(unit, args, kwargs)
        # What a script computes without gradients before its step is data to that step.
        is_data = caller.trace is not None and not (unit.has_gradients or self.own_code.is_checkpointed)
        with setting(self, "current", unit), setting(self, "is_paused", unit.is_hand_written or is_data):
            returned = callee.run(*args, **kwargs)
        self.in_plain_sight(returned)
        if is_data:
            self._note_data(unit, returned)
        else:
            caller.children.append(unit)
            self.own_code.is_computing = True
            self.end(unit, returned)
            caller.given.update(unit.outputs.values())
            for value in unit.outputs.values():
                value.parents += come_back
            if caller.has_gradients and not unit.has_gradients:
                caller.stops.update(dict.fromkeys(unit.outputs.values(), unit.site))
        return returned

    def _note_data(self, unit: Unit, returned: Any) -> None:
        """Once for each line, since a whole validation may come before the step."""
        if (key := (id(unit.callee.target), unit.site)) not in self.data:
            with setting(self, "is_paused", True):
                fresh = (x for x in nesting.leaves({"": returned}, self.is_float).values() if not self.flow.find(x)[0])
                self.data[key] = unit, [self.flow.add(x, self.version(x), Value()) for x in fresh]

    @property
    def used_as_data(self) -> list[Unit]:
        """The calls without gradients that a loss depends on."""
        return [unit for unit, values in self.data.values() if any(value.is_needed for value in values)]

    def begin(self, unit: Unit, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.enter(unit)
        unit.args, unit.kwargs = self._frozen(args, unit), self._frozen(kwargs, unit)
        unit.given.update(unit.inputs.values())
        unit.random_before = self.random_state()

    def end(self, unit: Unit, returned: Any) -> None:
        with setting(self, "is_paused", True), setting(self, "current", unit):
            if unit.is_hand_written:
                for tensor in nesting.leaves({"": returned}, self.is_float).values():
                    self.flow.add(tensor, self.version(tensor), Value([*unit.given, *unit.outside], unit))
            unit.returned, unit.random_after = self._frozen(returned, unit), self.random_state()

    def on_op(self, given: Iterable[Any], made: list[Any], is_stop: Callable[[Any], bool], line: Any) -> Made:
        """The current unit's own code has computed some tensors. `given` has their parents' values, from `read`."""
        parents, unit, values = list(given), self.current, Made()
        self.in_plain_sight(made)
        for tensor in made if parents else ():
            value, version = self.flow.find(tensor)
            if self.is_weight(tensor) or (value and version == self.version(tensor)):
                values.append(None)  # it was merely passed on
                continue
            value = self.flow.add(tensor, self.version(tensor), Value(list(parents), unit, is_stop=is_stop(tensor)))
            if value.is_stop and unit.has_gradients:
                unit.stops[value] = line()
            if value.is_stop and unit.trace:
                self._hold(value, tensor)
            values.append(value)
        return values

    def with_values(self, item: Any) -> Any:
        """An op's arguments, as a trace keeps them."""
        copy = self.backend.can.copy
        return nesting.mapped(
            item, self.backend.is_tensor, lambda _, x: (self.is_float(x) and self.value_of(x)) or copy(x)
        )

    def on_derivative(self, of: list[Any], by: list[Any], results: list[Any]) -> None:
        """The step has taken a derivative that its loss may hold."""
        unit, behind = self.current, ancestors(parents := self.read(of))
        through = behind & self.flow.descendants(filter(None, map(self.value_of, by)), past_stops=False)
        for tensor in (tensor for tensor in results if not self.flow.find(tensor)[0]):
            # To a script's own code it is an input, and the units that it went through answer for it.
            value = Value(parents, None if unit.trace else unit, is_derivative=True, name="a derivative")
            self.flow.add(tensor, self.version(tensor), value)
            self.in_plain_sight(tensor)
            unit.is_opaque |= not unit.trace
        self._derivatives.append((list(filter(None, map(self.value_of, results))), through))

    def on_escape(self, values: list[Value], tensor: Any) -> None:
        """What left for Python or numpy may come back in anything that the unit hands on."""
        if self.current.trace:
            if values and self.own_code.is_computing:
                self.own_code.escapes = self.own_code.escapes or Escapes(self.tensor_class, self._loose_numbers)
                self.own_code.escapes.add(values, tensor)
            return
        for value in values:
            escaped = Value([value], self.current, is_stop=True)
            self.flow.values.append(escaped)
            self.current.escaped.append(escaped)
            self.current.stops[escaped] = call_sites.caller()

    def _loose_numbers(self, tensor: Any) -> np.ndarray:
        with setting(self, "is_paused", True):
            return self.backend.array(tensor) if self.is_float(tensor) else np.empty(0, int)

    def in_plain_sight(self, made: Any) -> None:
        if escapes := self.own_code.escapes:
            escapes.clear(nesting.leaves({"": made}, self.is_float).values())

    def read(self, tensors: Iterable[Any]) -> list[Value]:
        values = [value for tensor in tensors if (value := self.value_of(tensor))]
        self.current.reads.update(values)
        return values

    def value_of(self, tensor: Any) -> Value | None:
        """None for a tensor that has nothing to do with any weight or unit."""
        (value, version), unit, now = self.flow.find(tensor), self.current, self.version(tensor)
        if self.is_weight(tensor):
            if not (value and value.is_weight):  # it may have been cut off, as by `.detach().requires_grad_()`
                value = self.flow.add(tensor, now, Value([value] if value else [], is_weight=True))
        elif value and version != now:  # written through another view of its memory
            base, _ = self.flow.find(getattr(tensor, "_base", None))
            value = self.flow.add(tensor, now, Value([value, *filter(None, [base])], unit))
            self.own_code.on_view(unit, value)
        elif not value and self.is_from_unseen_code(tensor) and unit.trace:
            value = self.flow.add(tensor, now, Value([*unit.given, *unit.outside]))
            self.own_code.on_unseen(value)
        elif not value and self.is_from_unseen_code(tensor):
            value, unit.is_opaque = self.flow.add(tensor, now, Value([*unit.given, *unit.outside], unit)), True
        if value and value.maker is not unit and value not in unit.given:
            unit.outside[value], value.origin = None, tensor if value.origin is None else value.origin
            self._hold(value, tensor)
        return value

    def on_backward(self, losses: Sequence[Any], backward: Callable[[Pass], Any], asked: Any = None) -> Any:
        """Run a real backward pass, which notes the weights that it reaches. `asked` has the only ones it is for."""
        with setting(self, "is_paused", True):
            values = [self._frozen(loss, self.root) for loss in losses if self.is_float(loss)]
            self._losses += [value.held for value in values]
            group = self.passes[-1].group + bool(self.passes[-1].optimisers) if self.passes else 0
            self.passes.append(this := Pass(values, None if asked is None else set(asked), group))
            self.root.site = call_sites.caller()
            self.own_code.on_backward()
            for unit in [self.current, *self.current.ancestors()][:-1]:
                unit.is_replayable = False
            waiting = [value for value in self.flow.values if value.array is not None and value.is_spoilt is None]
            try:
                return backward(this)
            except survivable() as raised:
                self.error = describe(raised)
            finally:
                this.others = [value for value in waiting if value.is_spoilt is not None]

    @property
    def is_sound(self) -> bool:
        return not (self.error or any(value.is_spoilt for value in self.passes[-1].reached))

    def on_turn(self, weights: Sequence[Any]) -> None:
        held = {value for weight in weights if (value := self.flow.find(weight)[0])}
        for each in self.passes:
            each.optimisers += [held] if weights and each.group == self.passes[-1].group else []

    def conclude(self) -> Recording:
        self.is_on = False
        self.changes.close()
        for unit in [self.current, *self.current.ancestors()]:  # the step may end inside them
            if unit.parent:
                unit.parent.children.append(unit)
        weights = [value for value in self.flow.values if value.is_weight]
        trainable = {value for value in weights if not value.parents}
        lives = passes.mark(self.flow, self.passes, trainable)
        twice = {value for made, through in self._derivatives if any(v.is_needed for v in made) for value in through}
        for unit in self.root.walk():
            unit.is_differentiated_twice = unit.is_hand_written and not twice.isdisjoint(unit.outputs.values())
        unreached = passes.unreached(self.passes, trainable)
        gaps = self.own_code.conclude(self.passes, lives, unreached) if self.root.trace else []
        self.name_units()
        starved = unreached & passes.needed(self.passes)
        return Recording(self.root, self._losses, weights, self.error, [v for v in weights if v in starved], gaps)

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

    def random_state(self) -> Any:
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
