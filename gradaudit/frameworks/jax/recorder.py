"""Recording a JAX step. Its units are the hand-written gradients and the step as a whole."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from operator import is_
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero

from gradaudit.frameworks.interface.backend import Backend
from gradaudit.frameworks.jax import layers, one_shard, opaque_trees
from gradaudit.frameworks.jax.private import tree_util
from gradaudit.frameworks.jax.state import with_weights_first
from gradaudit.frameworks.jax.training_loop import TrainingLoop
from gradaudit.frameworks.recording import call_sites
from gradaudit.frameworks.recording.loop import Loop
from gradaudit.frameworks.recording.recorder import Listener, Recorder, step_callee
from gradaudit.frameworks.recording.units import Callee, Recording, StepCheck, Stop, Unit, script_unit
from gradaudit.frameworks.recording.values import Value
from gradaudit.model import dtypes
from gradaudit.support.errors import UsageError, describe, survivable
from gradaudit.support.patching import patch, setting


class JaxRecorder(Recorder):
    can_cut = False

    def __init__(self, backend: Backend) -> None:
        super().__init__(backend)
        self._root: Unit | None = None  # while a step is being recorded
        self._script, self._passes, self._collectives = "", list[Recording](), set[str | None]()
        self._is_inside = False  # a hand-written gradient
        self._taps_jvp = True
        self._numbers = itertools.count()  # of the calls, as they are traced
        self._perturbed: dict[int, list[bool]] = {}  # for each call, which of its arrays are differentiated
        self._calls: list[tuple[int, Unit, list[Value | None]]] = []
        self._backward: Callable[[], Any] = lambda: None

    def record(self, step: Callable[..., Any], inputs: Sequence[Any]) -> Recording:
        inputs = jax.tree.map(lambda leaf: jnp.asarray(leaf) if isinstance(leaf, np.ndarray) else leaf, list(inputs))
        pure, inputs = with_weights_first(step, inputs)
        callee = replace(step_callee(step), target=pure)
        trained = [position for position, item in enumerate(inputs) if any(map(_is_float, jax.tree.leaves(item)))]
        return self._record(callee, _loss_of(pure), inputs, {}, trained, trained[:1])

    def follow(self, loop: Loop) -> None:
        self._script = loop.script
        loop.followers["jax"] = TrainingLoop(self, loop)

    def begin_step(self) -> None:
        self._passes = []

    def on_gradient(self, function: Any, has_aux: bool, positions: Sequence[int], args: Any, kwargs: Any) -> bool:
        """Record one that a script takes. Returns whether it is sound."""
        run = (lambda *a, **k: function(*a, **k)[0]) if has_aux else function
        positions = [position % len(args) for position in positions]
        self._passes.append(
            found := self._record(step_callee(layers.unwrapped(function)), run, args, kwargs, positions, positions)
        )
        return not (found.error or any(weight.is_spoilt for weight in found.weights))

    def conclude(self) -> Recording:
        if len(self._passes) == 1 or self._passes[-1].error:
            return self._passes[-1]
        whole = Recording(script_unit(self._script))
        for each in self._passes:
            each.root.parent = whole.root
            whole.root.children.append(each.root)
            whole.losses += each.losses
            whole.weights += each.weights
            whole.checks += each.checks
        return whole

    def _record(
        self, callee: Callee, run: Any, args: Any, kwargs: Any, trained: Sequence[int], surely: Sequence[int]
    ) -> Recording:
        """The gradients of the arguments at `trained`. Those that are not `surely` so may be data."""
        run, args = opaque_trees.opened(run, args)
        root = Unit(Callee("step", callee.target, run, callee.name, callee.source), kwargs=dict(kwargs))
        error, weights, self._calls, self._perturbed = None, list[Value](), [], {}

        def differentiate(positions: Sequence[int]) -> tuple[Any, Any]:
            leaves, tree = jax.tree.flatten([args[position] for position in positions])

            def of_floats(floats: list[Any]) -> Any:
                rest = iter(floats)
                given = tree.unflatten([next(rest) if _is_float(leaf) else leaf for leaf in leaves])
                return run(*(dict(enumerate(args)) | dict(zip(positions, given, strict=True))).values(), **kwargs)

            with self._intercepting(root):
                return jax.vjp(of_floats, list(filter(_is_float, leaves)))

        def weight(is_optional: bool, leaf: Any) -> Any:
            if not _is_float(leaf):
                return leaf
            weights.append(self._value(leaf, root, is_weight=True, wants_gradient=True, is_optional=is_optional))
            return weights[-1]

        frozen = {
            position: jax.tree.map(partial(weight, position not in surely), args[position]) for position in trained
        }
        root.args = tuple(frozen.get(position, item) for position, item in enumerate(args))
        try:
            loss, pull = differentiate(surely)
        except TypeError:  # a tap has no forward mode, which a solver's Jacobian may need; the step answers for those
            self._taps_jvp = False
            loss, pull = differentiate(surely)
        sure = {}
        if list(surely) != list(trained):
            sure, self._perturbed = self._perturbed, {}
            loss, pull = differentiate(trained)
        root.returned = jax.tree.map(lambda y: self._value(y, root, is_needed=True), loss)
        try:
            with self._intercepting(root):
                (gradients,) = pull(jax.tree.map(jnp.ones_like, loss))
            for value, gradient in zip(weights, gradients, strict=True):
                value.receive(np.asarray(gradient))
        except survivable() as raised:
            error = describe(raised)
        jax.effects_barrier()
        for number, unit, values in sorted(self._calls, key=lambda call: call[0]):
            unit.device = root.device  # a callback gets its arrays on the first CPU, wherever they were
            root.children.append(unit)
            for given, is_sure in zip(values, sure.get(number, [not sure] * len(values)), strict=False):
                if given:
                    given.is_optional = not is_sure
        self._backward = lambda: differentiate(surely)[1](jax.tree.map(jnp.ones_like, loss))
        trained_surely = [value for value in weights if not value.is_optional]
        gaps = [StepCheck.gap(f"the collective at {line}", line, _ONE_DEVICE) for line in self._collectives]
        return Recording(root, [np.asarray(jax.tree.leaves(loss)[0])], trained_surely, error, checks=gaps)

    @contextmanager
    def _intercepting(self, root: Unit) -> Iterator[None]:
        def mapping(original: Any, *args: Any, **kwargs: Any) -> Any:
            if not self._is_inside and (stop := _running_stop()):
                root.stops[Value(is_live=True, is_needed=True, name=stop.layer)] = stop.line
            return original(*args, **kwargs)

        self._numbers = itertools.count()
        with ExitStack() as undo:
            undo.enter_context(setting(self, "_root", root))
            undo.enter_context(jax.disable_jit())
            undo.callback(jax.clear_caches)  # a trace that is remembered would be deaf, or tell an old recorder
            jax.clear_caches()
            patch(undo, jax.custom_vjp, "__call__", self._call)
            patch(undo, jax.custom_jvp, "__call__", self._call)
            patch(undo, tree_util, "tree_map", mapping)
            one_shard.without_collectives(undo, self._collectives.add)
            yield

    @contextmanager
    def replaying(
        self, units: Sequence[Unit], outside: dict[Value, Any], precision: str | None, listener: Listener
    ) -> Iterator[None]:
        with ExitStack() as undo:
            if self._collectives:
                one_shard.without_collectives(undo)
            yield

    @contextmanager
    def opening(self, stops: frozenset[Stop]) -> Iterator[None]:
        def mapping(original: Any, function: Any, tree: Any, *args: Any, **kwargs: Any) -> Any:
            return tree if _running_stop() in stops else original(function, tree, *args, **kwargs)

        with ExitStack() as undo:
            undo.enter_context(jax.disable_jit())
            undo.callback(jax.clear_caches)
            jax.clear_caches()
            patch(undo, tree_util, "tree_map", mapping)
            yield

    def _call(self, original: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        rule = getattr(function, "bwd", None) or getattr(function, "jvp", None)
        # `custom_gradient` makes a function and a rule of its own around the user's.
        is_wrapped = getattr(function.fun, "__qualname__", "").startswith("custom_gradient.")
        fun = layers.unwrapped(function.fun) if is_wrapped else function.fun
        is_left = not self._taps_jvp and isinstance(function, jax.custom_jvp)
        if self._is_inside or is_left or (layers.is_stock(fun) and layers.is_stock(rule)):
            return original(function, *args, **kwargs)
        with setting(self, "_is_inside", True):
            source = call_sites.of_function(fun if call_sites.is_stock(rule) else rule)
            name, spec = call_sites.name_of(fun), call_sites.spec_of(function)
            callee = Callee("gradient", function, function, name, source, signature=fun, spec=spec)
            run, given = opaque_trees.opened(function, args)
            callee = callee if all(map(is_, given, args)) else replace(callee, run=run, spec=None)
            return self._tapped(callee, (tuple(given), kwargs), original(function, *args, **kwargs))

    def _tapped(self, callee: Callee, arguments: Any, returned: Any) -> Any:
        """The outputs, through an identity whose backward pass reports the call with its upstream gradient."""
        number, site, root, path = next(self._numbers), call_sites.caller(), self._root, layers.path_now()
        (inputs, input_tree), (outputs, output_tree) = jax.tree.flatten(arguments), jax.tree.flatten(returned)
        arrays, floats = [leaf for leaf in inputs if isinstance(leaf, jax.Array)], list(filter(_is_float, outputs))
        others = [None if isinstance(leaf, jax.Array) else leaf for leaf in inputs]
        is_float = list(map(_is_float, outputs))

        def report(ys: list[Any], xs: list[Any], upstream: list[Any]) -> None:
            unit = Unit(callee, root, path=path, site=site)
            wants = self._perturbed[number]
            values = [
                Value(array=np.array(x), wants_gradient=w) if _is_float(x) else None
                for x, w in zip(xs, wants, strict=True)
            ]
            given = (value or x for value, x in zip(values, xs, strict=True))
            unit.args, unit.kwargs = input_tree.unflatten([next(given) if leaf is None else leaf for leaf in others])
            results = [
                Value(array=np.array(y), maker=unit, is_needed=dy is not None)
                for y, dy in zip(ys, upstream, strict=True)
            ]
            for value, dy in zip(results, upstream, strict=True):
                if dy is not None:
                    value.receive(np.conj(np.asarray(dy)))  # the other frameworks' convention
            made = iter(results)
            unit.returned = output_tree.unflatten([next(made) if each else None for each in is_float])
            self._calls.append((number, unit, values))

        def forward(ys: list[Any], xs: list[Any]) -> tuple[Any, Any]:
            self._perturbed[number] = [x.perturbed for x in xs]
            return [y.value for y in ys], ([y.value for y in ys], [x.value for x in xs])

        def backward(saved: Any, cotangents: list[Any]) -> tuple[Any, Any]:
            upstream = [None if isinstance(dy, SymbolicZero) else dy for dy in cotangents]
            if any(dy is not None for dy in upstream):
                jax.debug.callback(report, *saved, upstream)
            return upstream, None

        tap = jax.custom_vjp(lambda ys, xs: ys)
        tap.defvjp(forward, backward, symbolic_zeros=True)
        tapped = iter(tap(floats, arrays))
        return output_tree.unflatten([next(tapped) if _is_float(leaf) else leaf for leaf in outputs])

    def _value(self, array: Any, root: Unit, **traits: Any) -> Value:
        if isinstance(array, jax.Array) and (device := self.backend.context.device_of(array)) != "cpu:0":
            root.device = device
        return Value(array=np.array(array), **traits)

    def non_finite_line(self, unit: Unit) -> str | None:
        if unit.is_hand_written:
            return None
        try:
            with jax.debug_nans(True):
                self._backward()
        except FloatingPointError as error:
            return call_sites.of_error(error.__cause__) or call_sites.of_error(error)
        return None


_ONE_DEVICE = "it is inside the loss, which was run as on one device"
_STOPPING = ("stop_gradient", "tree_map", "map", "<genexpr>", "unflatten")


def _running_stop() -> Stop | None:
    """`stop_gradient` is often imported by its name, and in every release it calls `tree_map`."""
    if next(call_sites.frames()).f_code.co_name != "stop_gradient":
        return None
    caller = next(frame for frame in call_sites.frames() if frame.f_code.co_name not in _STOPPING)
    return Stop(call_sites.caller() or "", layers.path_now()) if layers.is_written(caller.f_code.co_filename) else None


def _is_float(item: Any) -> bool:
    return isinstance(item, jax.Array | np.ndarray) and dtypes.is_inexact(str(item.dtype))


def _loss_of(step: Callable[..., Any]) -> Callable[..., Any]:
    def loss(*inputs: Any) -> Any:
        returned = step(*inputs)
        first = returned[0] if isinstance(returned, tuple | list) and returned else returned
        if not _is_float(first := first.get("loss", first) if isinstance(first, dict) else first):
            raise UsageError(f"the step must return its loss as a float array, not {type(first).__name__}")
        return first

    return loss


RECORDER = JaxRecorder
