"""Running a unit's own code again, on substitutes."""

from contextlib import nullcontext
from typing import TYPE_CHECKING, Any

from gradaudit.frameworks.recording import nesting
from gradaudit.frameworks.recording.recorder import Recorder
from gradaudit.frameworks.recording.units import Callee
from gradaudit.frameworks.recording.values import Value, is_value
from gradaudit.locating.substitutes import Substitutes

if TYPE_CHECKING:
    from gradaudit.locating.parts import Part


class Replay:
    def __init__(self, recorder: Recorder, part: "Part", substitutes: Substitutes) -> None:
        self._recorder, self._part, self._substitutes = recorder, part, substitutes
        self._units = [part.unit] if part.is_cut else [unit for unit in part.unit.walk() if not unit.is_hand_written]
        self._exits: dict[int | None, dict[str, Any]] = {}
        for name, each in part.exits.items():
            self._exits.setdefault(each.child, {})[name] = each

    def __call__(self, *tensors: Any) -> dict[str, Any]:
        recorder, unit, backend = self._recorder, self._part.unit, self._recorder.backend
        precision, current = self._substitutes.given(tensors)
        current |= {value: self._substitutes.constant(value, precision) for value in self._part.fixed.values()}
        waiting, outputs = dict(enumerate(unit.children)), dict[str, Any]()

        def thawed(frozen: Any) -> Any:
            def thaw(path: str, leaf: Any) -> Any:
                if is_value(leaf) and leaf not in current:
                    current[leaf] = backend.can.copy(self._substitutes.constant(leaf, precision))
                if is_value(leaf):
                    current[leaf] = recorder.dress(current[leaf], leaf)
                return current[leaf] if is_value(leaf) else backend.can.copy(leaf)

            return nesting.mapped(frozen, lambda item: is_value(item) or backend.is_tensor(item), thaw)

        def leave(position: int | None, found: dict[str, Any]) -> None:
            exits = self._exits.get(position, {})
            outputs.update({name: backend.can.copy(found[each.path]) for name, each in exits.items()})

        def substitute(callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            # Threads may call in another order.
            same = (position for position, child in waiting.items() if child.callee.target is callee.target)
            child = waiting.pop(position := next(same, next(iter(waiting), 0)), None)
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

        outside = {value: tensor for value, tensor in current.items() if value.origin is not None}
        args, kwargs = thawed(unit.args), thawed(unit.kwargs)
        recorder.set_random_state(unit.random_before)
        with (
            recorder.replaying(self._units, outside, precision, substitute if self._part.is_cut else Callee.call),
            recorder.opening(self._part.opened) if self._part.opened else nullcontext(),
        ):
            returned = unit.callee.run(*args, **kwargs)
        leave(None, nesting.leaves({"": returned}, backend.is_tensor))
        return {name: outputs[name] for name in self._part.exits}


class TraceReplay:
    """Of a script's own code, op by op."""

    def __init__(self, recorder: Recorder, part: "Part", substitutes: Substitutes) -> None:
        self._recorder, self._part, self._substitutes = recorder, part, substitutes

    def __call__(self, *tensors: Any) -> dict[str, Any]:
        recorder, part, copy = self._recorder, self._part, self._recorder.backend.can.copy
        trace, lines = part.unit.trace, {stop.line for stop in part.opened}
        assert trace is not None
        precision, given = self._substitutes.given(tensors)
        current = {value: copy(tensor) for value, tensor in given.items()}  # an op may write into them
        wanted, left = {each.value for each in part.exits.values()}, dict[Value, Any]()

        def thaw(_: str, leaf: Any) -> Any:
            if not is_value(leaf):
                return copy(leaf)
            if leaf not in current:
                view = trace.views.get(leaf)
                current[leaf] = thaw("", view) if view else copy(self._substitutes.constant(leaf, precision))
            return current[leaf]

        with recorder.replaying([part.unit], {}, precision, Callee.call):
            for op in trace.ops:
                arguments = nesting.mapped(
                    op.arguments, lambda it: is_value(it) or recorder.backend.is_tensor(it), thaw
                )
                is_open = op.line in lines and any(value and value.is_stop for value in op.made)
                for value, tensor in zip(op.made, op.run(arguments, precision, is_open), strict=True):
                    if value and not value.is_idle_stop:
                        current[value] = tensor
                        left |= {value: copy(tensor)} if value in wanted else {}
            return {name: left[e.value] if e.value in left else thaw("", e.value) for name, e in part.exits.items()}
