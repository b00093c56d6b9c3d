"""Recording a TensorFlow or Keras step."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from gradaudit.frameworks.interface.backend import Backend
from gradaudit.frameworks.recording import call_sites, nesting, threads
from gradaudit.frameworks.recording.eager import EagerRecorder
from gradaudit.frameworks.recording.loop import NON_FINITE, Loop
from gradaudit.frameworks.recording.passes import Pass
from gradaudit.frameworks.recording.recorder import Listener, step_callee
from gradaudit.frameworks.recording.trace import Op
from gradaudit.frameworks.recording.units import Recording, Stop, Unit, script_unit
from gradaudit.frameworks.recording.values import Value, is_value
from gradaudit.frameworks.tensorflow import interception, training_loop
from gradaudit.frameworks.tensorflow.interception import stored
from gradaudit.frameworks.tensorflow.ops import Again
from gradaudit.frameworks.tensorflow.private import (
    EagerTensor,
    EagerTensorBase,
    ResourceVariable,
    could_possibly_record,
    gen_array_ops,
    op_callbacks,
    stateful_random_ops,
)
from gradaudit.model import dtypes
from gradaudit.support import reach
from gradaudit.support.errors import is_hand_written
from gradaudit.support.patching import patch, setting

_SHAPE_ONLY = ("ZerosLike", "OnesLike", "Shape", "ShapeN", "Size", "Rank")
_WRAPPERS = ("stop_gradient", "error_handler", "op_dispatch_handler", "wrapper", "record_gradient")


class TensorFlowRecorder(EagerRecorder):
    tensor_class = EagerTensor

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._kept: list[tuple[Value, Any]] = []
        self._variables: dict[int, Any] = {}  # by their handles, and as Keras knows them if it does
        self._written: set[int] = set()
        self._casts: dict[tuple[int, str], Any] = {}
        self._loop: Loop | None = None

    def record(self, step: Callable[..., Any], inputs: Sequence[Any]) -> Recording:
        self.start(Unit(step_callee(step)))
        inputs = self.as_tensors(inputs)
        tensors = list(nesting.leaves({"": inputs}, self.is_float).values())
        with ExitStack() as undo:
            undo.enter_context(self.changes)
            self._guard_generators(reach.reached([step, *inputs]))
            with tf.GradientTape() as tape:
                tape.watch([x for x in tensors if isinstance(x, tf.Tensor)])
                self.begin(self.root, tuple(inputs), {})
                self._watch(undo)
                loss = self.require_loss(returned := step(*inputs))
                self.end(self.root, returned)
            # With no variable, the inputs must be what is trained.
            self.backward(tf.GradientTape.gradient, tape, loss, list(tape.watched_variables()) or tensors)
            return self.conclude()

    def follow(self, loop: Loop) -> None:
        self._loop = loop
        self.begin_step()
        self._watch(loop.undo)
        training_loop.follow(self, loop)

    def begin_step(self) -> None:
        assert self._loop is not None
        self.start(script_unit(self._loop.script))
        self.is_on = self._loop.is_due or self._loop.wanted == NON_FINITE
        self.changes.pop_all()  # the last step stands
        self._kept, self._written = [], set()

    def on_turn(self, weights: Sequence[Any]) -> None:
        super().on_turn(list(map(_key, weights)))

    def _watch(self, undo: ExitStack) -> None:
        def write(original: Any, variable: Any, *args: Any, **kwargs: Any) -> Any:
            is_new = id(variable) not in self._written and self.current is not self.root and tf.executing_eagerly()
            if is_new and self.current.has_gradients:
                self._written.add(id(variable))
                self.changes.callback(variable.assign, np.array(variable.numpy()))
            return original(variable, *args, **kwargs)

        def escape(original: Any, tensor: Any) -> Any:
            if not self.is_paused and self.is_float(tensor):
                self.on_escape(self.read([tensor]), tensor)
            return original(tensor)

        interception.intercept(undo, self.on_call)
        for name in ("assign", "assign_add", "assign_sub"):
            patch(undo, ResourceVariable, name, write)
        patch(undo, EagerTensorBase, "_numpy", escape)
        op_callbacks.add_op_callback(self._on_op)
        undo.callback(op_callbacks.remove_op_callback, self._on_op)
        threads.follow(undo, lambda: self._in_thread(self.current, self.is_paused))

    @contextmanager
    def _in_thread(self, unit: Unit, is_paused: bool) -> Iterator[None]:
        """As in `strategy.run`. Op callbacks are a thread's own."""
        op_callbacks.add_op_callback(self._on_op)
        try:
            with self.continuing(unit, is_paused):
                yield
        finally:
            op_callbacks.remove_op_callback(self._on_op)

    def _on_op(self, kind: Any, inputs: Any, attrs: Any, outputs: Any, op_name: Any = None, graph: Any = None) -> None:
        if graph is not None or (kind := tf.compat.as_str(kind)) in _SHAPE_ONLY:
            return
        handles = [x for x in inputs if isinstance(x, tf.Tensor) and x.dtype == tf.resource]
        if self.is_paused:
            self.read(handles if self.current.is_hand_written else ())  # the weights of a custom gradient
        elif made := [x for x in outputs or () if self.is_float(x)]:
            trace, floats, is_recorded = (
                self.current.trace,
                list(filter(self.is_float, inputs)),
                could_possibly_record(),
            )
            if self.is_setting_up and not is_recorded and not any(self.flow.find(x)[0] for x in floats):
                return
            parents = self.read([*handles, *floats]) + (self.own_code.come_back(floats) if trace else [])
            self.own_code.is_computing |= bool(trace and is_recorded and handles)  # a script may have no layers
            is_stop = (kind == "StopGradient" and _is_meant()) or bool(trace and not is_recorded)
            with setting(self, "is_paused", True):
                values = self.on_op(
                    parents, made, lambda tensor: is_stop, lambda: call_sites.caller() or self.current.callee.source
                )
            if trace and any(values):
                arguments = [(self.flow.find(x)[0] or x) for x in inputs]
                again, given = Again(kind, attrs, is_recorded), list(filter(is_value, arguments))
                trace.ops.append(Op(again, arguments, given, values, call_sites.caller()))

    def backward(
        self,
        gradient: Any,
        tape: Any,
        target: Any,
        sources: Any,
        output_gradients: Any = None,
        *more: Any,
        **named: Any,
    ) -> Any:
        """What the script asked for. The units' upstream gradients are taken on the way."""
        given = [stored(source) for source in tf.nest.flatten(sources)]
        for source in given:
            if isinstance(source, tf.Variable):
                self._variables.setdefault(id(_key(source)), source)
        weights = [self.flow.find(_key(source))[0] if self.is_float(source) else None for source in given]

        def backward(this: Pass) -> Any:
            for value in (trained := set(filter(None, weights))):
                value.is_weight = True
            for value in self.flow.descendants(trained, past_stops=False):
                value.wants_gradient = True
            kept = [(value, x) for value, x in self._kept if value.wants_gradient and not value.is_weight]
            found = gradient(tape, target, [*given, *(x for _, x in kept)], output_gradients, *more, **named)
            for asked, each in zip([*weights, *(value for value, _ in kept)], found, strict=True):
                if asked and each is not None:
                    asked.receive(self.backend.array(self.backend.can.dense(each)))
                    this.reached |= {asked} & trained
            return tf.nest.pack_sequence_as(sources, found[: len(given)])

        return self.on_backward(tf.nest.flatten(target), backward, filter(None, weights))

    def value_of(self, tensor: Any) -> Value | None:
        if self.backend.can.is_variable(tensor):
            self._variables.setdefault(id(_key(tensor)), tensor)
        if (key := _key(tensor)).dtype == tf.resource and not self.flow.find(key)[0]:
            self.flow.add(key, 0, Value(origin=key))
        return super().value_of(key)

    def is_float(self, item: Any) -> bool:
        is_dense = isinstance(item, EagerTensor) or self.backend.can.is_variable(item)
        return is_dense and dtypes.is_inexact(getattr(item.dtype, "name", item.dtype))

    def keep(self, value: Value, tensor: Any) -> None:
        if _key(tensor).dtype != tf.resource:  # a variable is read once the step's writes are undone
            value.array, value.mask = self.backend.array(tensor), getattr(tensor, "_keras_mask", None)
            self._kept.append((value, tensor))

    def enter(self, unit: Unit) -> None:
        unit.has_gradients = could_possibly_record()
        if isinstance(layer := unit.callee.target, keras.Layer):
            self._guard_generators(vars(layer).values())

    def name_units(self) -> None:
        units = list(self.root.walk())
        models = {id(child.callee.target) for child in self.root.children if child.children}
        paths: dict[int, str] = {}
        taken: Counter[str] = Counter()
        for unit in units[1:]:
            assert unit.parent is not None
            is_the_model = models == {id(unit.parent.callee.target)} and unit.parent.parent is self.root
            if not isinstance(layer := unit.callee.target, keras.Layer):
                unit.path = unit.parent.path
                continue
            if id(layer) not in paths:
                taken[path := f"{'' if is_the_model else unit.parent.path}.{layer.name}".lstrip(".")] += 1
                paths[id(layer)] = path + f"#{taken[path]}" * (taken[path] > 1)
            unit.path = paths[id(layer)]
        names = {}
        for layer in (unit.callee.target for unit in units if isinstance(unit.callee.target, keras.Layer)):
            for variable in layer.weights:  # the innermost layer comes last
                self._variables[id(_key(variable))] = variable
                names[id(variable)] = f"{paths.get(id(layer), layer.name)}.{variable.name}"
        for value in self.flow.values:
            if (variable := self._variables.get(id(value.origin))) is not None and self.is_float(variable):
                value.origin, value.array = variable, self.backend.array(stored(variable).read_value())
                value.name = names.get(id(variable), variable.name.partition(":")[0])

    def dress(self, tensor: Any, value: Value) -> Any:
        if value.mask is not None:
            tensor._keras_mask = value.mask
        return tensor

    @contextmanager
    def opening(self, stops: frozenset[Stop]) -> Iterator[None]:
        def stop(original: Any, x: Any, name: Any = None) -> Any:
            return tf.identity(x) if Stop(call_sites.caller() or "") in stops else original(x, name)

        with ExitStack() as undo:
            patch(undo, gen_array_ops, "stop_gradient", stop)
            yield

    @contextmanager
    def replaying(
        self, units: Sequence[Unit], outside: dict[Value, Any], precision: str | None, listener: Listener
    ) -> Iterator[None]:
        substitutes = {
            id(v.origin): (v.origin, x) for v, x in outside.items() if self.backend.can.is_variable(v.origin)
        }
        for value in (value for unit in units for value in unit.outside) if precision else ():
            if self.backend.can.is_variable(frozen := value.origin) and id(frozen) not in substitutes:
                if (key := (id(frozen), str(precision))) not in self._casts:
                    self._casts[key] = tf.cast(stored(frozen), dtypes.like(str(precision), value.held.dtype.name))
                substitutes[id(frozen)] = frozen, self._casts[key]
        layers = [unit.callee.target for unit in units if isinstance(unit.callee.target, keras.Layer)]
        with interception.replaying(layers, list(substitutes.values()), precision, listener):
            yield

    def _guard_generators(self, items: Any) -> None:
        for generator in [*items, stateful_random_ops.global_generator]:
            if isinstance(generator, tf.random.Generator) and id(generator.state) not in self._written:
                self._written.add(id(generator.state))
                self.changes.callback(generator.reset, generator.state.numpy())


def _key(tensor: Any) -> Any:
    """Ops know a variable by its handle."""
    return getattr(stored(tensor), "handle", tensor)


def _is_meant() -> bool:
    """Whether the model asks for the running stop, and not some function of the framework's, such as `moments`."""
    code = next(frame.f_code for frame in call_sites.frames() if frame.f_code.co_name not in _WRAPPERS)
    return is_hand_written(code.co_filename) or code.co_name == "call"


RECORDER = TensorFlowRecorder
