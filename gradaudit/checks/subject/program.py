"""A call in one precision and execution, as functions of flat vectors: value, vjp and jvp."""

import copy
import time
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from gradaudit.checks import progress
from gradaudit.checks.subject.call import Call
from gradaudit.checks.subject.layout import Layout, Slot
from gradaudit.frameworks.interface.capabilities import Native
from gradaudit.frameworks.interface.context import parse_device
from gradaudit.frameworks.interface.unrounding import Removal
from gradaudit.judge import differences
from gradaudit.model import dtypes
from gradaudit.support.arrays import LONG
from gradaudit.support.errors import survivable


class Malformed(Exception):
    """A derivative has the wrong shape or dtype."""

    def __init__(self, message: str, slot: Slot) -> None:
        super().__init__(message)
        self.slot = slot


class Misplaced(Exception):
    """A result was computed on another device than the one asked for."""


class Program:
    def __init__(
        self,
        call: Call,
        native: Native,
        inputs: Layout,
        x: np.ndarray,
        output_names: list[str],
        execution: str,
        under_test: bool,
        nested: bool = False,
        removal: Removal | None = None,
    ) -> None:
        self.call, self.backend = call, call.backend
        self.native, self.inputs, self.x = native, inputs, x
        self.execution, self.under_test, self.removal = execution, under_test, removal
        self._output_names = output_names  # filled in by the first call
        self._nested = nested  # it holds a forward pass itself
        self._double = any(dtypes.real(slot.dtype) == "float64" for slot in inputs.slots)
        self._forward = native  # for a forward pass alone, which may write into its inputs
        self._copies_inputs = False  # `native` does, so that autodiff lets the function write into them
        self.returned: dict[str, str] = {}  # after the first call, the dtype of each output, differentiable or not
        self.missing: set[int] = set()  # slots whose derivative came back as None
        self.seconds: dict[str, float] = {}  # the fastest call of each kind

    @classmethod
    def of(
        cls,
        call: Call,
        execution: str,
        precision: str | None = None,
        *,
        target: Callable[..., Any] | None = None,
        keep_integers: bool = False,
        removal: Removal | None = None,
    ) -> "Program":
        """The call under test or, given a `precision`, a `target` or a `removal`, a version to compare it with."""
        backend, under_test = call.backend, precision is None and target is None and removal is None
        function = target or call.target
        if execution != "eager":
            function = backend.can.traceable(function, execution)
        constants = call.constants(precision)
        names: list[str] = []
        kinds: dict[str, str] = {}

        def native(*inputs: Any, are_copies: bool = False) -> list[Any]:
            given = enumerate(call.merge(constants, inputs))
            values = [x if are_copies and call.tensors[i].wrt else call.handed(i, x) for i, x in given]
            kept = {}
            for name, leaf in call.results(function, values, precision):
                if name not in call.left_out:
                    kinds[name] = backend.dtype(leaf)
                    if keep_integers or backend.differentiates(kinds[name]):
                        kept[name] = leaf
            names[:] = kept
            return list(kept.values())

        def outermost(inner: Native) -> Native:
            return _widened(call, inner, precision, removal) if removal else inner

        layout = call.layout(removal.precision if removal else precision)
        program = cls(call, outermost(native), layout, call.point, names, execution, under_test, removal=removal)
        program.returned, program._copies_inputs = kinds, backend.can.has_writes and not call.stepwise
        program._forward = outermost(partial(native, are_copies=True))
        return program

    def differentiated(self, reverse: bool, vector: np.ndarray) -> "Program":
        """The product with `vector` as a program of its own, whose derivative is one order higher."""
        backend, count = self.backend, len(self.inputs.slots)
        result = self.inputs if reverse else self.outputs
        zeros = self.tensors(result, np.zeros(result.size))
        if reverse:
            # The cotangent becomes an input, so that a backward pass is checked in both of its arguments.
            taken = {slot.name for slot in self.inputs.slots}  # from the fourth order on, names would repeat
            named = [(f"upstream d{slot.name}", slot) for slot in self.outputs.slots]
            upstream = [Slot(name + f"#{count}" * (name in taken), slot.shape, slot.dtype) for name, slot in named]
            inputs, x = Layout(self.inputs.slots + upstream), np.concatenate([self.x, vector])
        else:
            inputs, x, tangents = self.inputs, self.x, self.tensors(self.inputs, vector)

        def native(*tensors: Any) -> list[Any]:
            if reverse:
                found = backend.vjp(self.native, tensors[:count])(tensors[count:])
            else:
                found = backend.jvp(self.native, tensors, tangents, True)
            return [zero if tensor is None else tensor for tensor, zero in zip(found, zeros, strict=True)]

        names = [f"d{slot.name}" for slot in result.slots]
        nested = self._nested or not reverse
        return Program(self.call, native, inputs, x, names, self.execution, self.under_test, nested, self.removal)

    def look(self, cotangent: np.ndarray | None, outputs: Layout) -> None:
        """Let its removal see the forward pass or, given a cotangent for these outputs, both passes."""
        assert self.removal
        wide = Layout([Slot(s.name, s.shape, dtypes.like(self.removal.precision, s.dtype)) for s in outputs.slots])
        unrounded: Any = self._value if cotangent is None else self._vjp
        tensors = self._primals(self.x, True) + ([] if cotangent is None else self.tensors(wide, cotangent))
        self._run("other", lambda *given: unrounded.look(given) or [], tensors)

    def rounding_to(self, dtype: str) -> "Program":
        """The same program, now that it is known to pass through that dtype inside."""
        twin = copy.copy(self)
        twin.limits = _narrowest([self.limits, dtypes.limits(dtype)])
        return twin

    @cached_property
    def _first(self) -> tuple[Layout, np.ndarray]:
        arrays = self._run("forward", self._value, self._primals(self.x, True))
        layout = Layout([Slot(n, a.shape, a.dtype.name) for n, a in zip(self._output_names, arrays, strict=True)])
        return layout, layout.pack(arrays, compact=True)

    @property
    def outputs(self) -> Layout:
        return self._first[0]

    @property
    def y(self) -> np.ndarray:
        return self._first[1]

    @cached_property
    def magnitudes(self) -> np.ndarray:
        return np.concatenate([differences.magnitudes(self.x[block]) for block in self.inputs.blocks] or [self.x])

    @property
    def has_float8(self) -> bool:
        return any(dtypes.is_float8(slot.dtype) for slot in self.inputs.slots + self.outputs.slots)

    @cached_property
    def limits(self) -> dtypes.Limits:
        """Those of the narrowest dtype that passes through, since every result may have been rounded to it."""
        return self._limits([slot.dtype for slot in self.inputs.slots + self.outputs.slots])

    @cached_property
    def limits_without_float8(self) -> dtypes.Limits:
        return self._limits([s.dtype for s in self.inputs.slots + self.outputs.slots if not dtypes.is_float8(s.dtype)])

    def _limits(self, kinds: list[str]) -> dtypes.Limits:
        kinds += [self.call.dtype] if self.under_test else []
        kinds += [self.call.watched.autocast or ""] if any(dtypes.real(kind) != "float64" for kind in kinds) else []
        every = [dtypes.limits(kind) for kind in kinds if dtypes.is_inexact(kind)] or [dtypes.limits("float64")]
        found = _narrowest(every)
        if self.call.tf32 and self.call.device.startswith("gpu") and found.eps == dtypes.limits("float32").eps:
            return found._replace(eps=dtypes.limits("float16").eps)  # TF32 multiplies with float16's mantissa
        return found

    def value(self, x: np.ndarray, keep: bool = True, compact: bool = False) -> np.ndarray:
        """Without `keep`, the function may write into `x`, and later into the result."""
        arrays = self._run("forward", self._value, self._primals(x, keep))
        if [array.shape for array in arrays] != self.outputs.shapes:
            raise ValueError("the output's shape changed between calls")
        return self.outputs.pack(arrays, compact, keep)

    def product(self, reverse: bool, x: np.ndarray, vector: np.ndarray) -> np.ndarray:
        """The vjp of a cotangent, or the jvp of a tangent."""
        source, result = (self.outputs, self.inputs) if reverse else (self.inputs, self.outputs)
        given = self.tensors(source, vector)
        is_fresh = self.call.stepwise or self.call.state.is_reread or self.removal
        if reverse and x is self.x and self.execution == "eager" and not is_fresh:
            arrays = self._run("backward", self._pull, given)
        else:
            primals = self._primals(x, not self._copies_inputs)
            arrays = self._run("backward", self._vjp if reverse else self._jvp, primals + given)
        self.missing.update(i for i, array in enumerate(arrays) if array is None)
        return _packed(result, arrays, "gradient" if reverse else "tangent")

    def value_under_autodiff(self, reverse: bool) -> np.ndarray | None:
        """None in a framework whose autodiff runs the function's own code."""
        if (run := self.backend.can.primal) is None:
            return None
        function = self._compiled(lambda *inputs: run(self.native, list(inputs), reverse))
        return self.outputs.pack(self._run("other", function, self._primals(self.x, True)))

    def gradients_of(self, passes: Callable[[], list[Any]]) -> list[Any]:
        """The arrays, or None, that some other passes give when they are run as the program's own are."""
        return self._run("other", passes, [])

    def packed(self, gradients: list[Any]) -> np.ndarray:
        return _packed(self.inputs, gradients, "gradient")

    def _pull(self, *cotangents: Any) -> list[Any]:
        """One recorded forward pass serves every cotangent at the case's own point."""
        if self not in (recorded := self.call.recorded):
            primals = self._primals(self.x, not self._copies_inputs)
            recorded[self] = self.call.kept_vjp(self.native, primals) or self.backend.vjp(self.native, primals)
        return recorded[self](cotangents)

    @cached_property
    def _value(self) -> Native:
        return self._compiled(self._forward)

    @cached_property
    def _vjp(self) -> Native:
        count = len(self.inputs.slots)
        vjp = partial(self.backend.record, accumulating=True) if self.call.stepwise else self.backend.vjp
        return self._compiled(lambda *both: vjp(self.native, both[:count])(both[count:]))

    @cached_property
    def _jvp(self) -> Native:
        count = len(self.inputs.slots)
        return self._compiled(lambda *both: self.backend.jvp(self.native, both[:count], both[count:], self._nested))

    def _compiled(self, function: Native) -> Native:
        if self.removal and (unrounded := self.backend.can.unrounded):
            return unrounded(function, self.removal)
        return function if self.execution == "eager" else self.backend.compile(function, self.execution)

    def tensors(self, layout: Layout, vector: np.ndarray) -> list[Any]:
        return [self.backend.tensor(array) for array in layout.unpack(vector)]

    @cached_property
    def arrays(self) -> list[np.ndarray]:
        """The case's own inputs, which nothing may write into."""
        return self.inputs.views(self.x)

    def _primals(self, x: np.ndarray, copy: bool) -> list[Any]:
        if x is self.x:
            return [self.backend.tensor(array.copy() if copy else array) for array in self.arrays]
        return [self.backend.tensor(array) for array in self.inputs.unpack(x, copy)]

    def _run(self, kind: str, function: Native, tensors: list[Any]) -> list[Any]:
        progress.count_call()
        self.call.prepare()
        if self.x.size >= LONG and not (function == self._pull and self in self.call.recorded):
            self.call.recorded.clear()  # a graph holds memory
        if not self.under_test and self.execution == "eager" and (same_draws := self.call.watched.same_draws):
            function = same_draws(function)
        start = time.perf_counter()
        try:
            results = self.backend.can.run(function, tensors, self._double)
        finally:
            if not self.call.state.is_idle:
                self.call.state.release()
        arrays = [None if result is None else self.call.numbers(result) for result in results]
        if self.under_test:
            self.seconds[kind] = min(time.perf_counter() - start, self.seconds.get(kind, np.inf))
            if self.call.device != "cpu":
                self._verify_placement(results)
        return arrays

    def _verify_placement(self, results: list[Any]) -> None:
        wanted = "{}:{}".format(*parse_device(self.call.device))
        for result in results:
            # Frameworks keep integers and empty tensors on the host by design.
            computed = result is not None and dtypes.is_inexact(self.backend.dtype(result)) and 0 not in result.shape
            if computed and self.backend.context.device_of(result) != wanted:
                raise Misplaced(f"the work ran on {self.backend.context.device_of(result)}, not on {wanted}")


def _widened(call: Call, native: Native, precision: str | None, removal: Removal) -> Native:
    """Between tensors of the removal's precision. The casts that this adds are taken out with the others."""
    backend, slots = call.backend, call.layout(precision).slots
    assert backend.can.unrounded
    cast = backend.can.unrounded.cast

    def wide(*inputs: Any) -> list[Any]:
        outputs = native(*(cast(x, slot.dtype) for x, slot in zip(inputs, slots, strict=True)))
        return [cast(y, dtypes.like(removal.precision, backend.dtype(y))) for y in outputs]

    return wide


def _narrowest(every: list[dtypes.Limits]) -> dtypes.Limits:
    eps, tiny, huge = zip(*every, strict=True)
    return dtypes.Limits(max(eps), max(tiny), min(huge))


def _packed(layout: Layout, arrays: list[Any], kind: str) -> np.ndarray:
    """Derivatives as one vector, with zeros for a missing one."""
    pairs = list(zip(layout.slots, arrays, strict=True))
    for slot, array in pairs:
        if array is not None and array.shape != slot.shape:
            raise Malformed(f"the {kind} of {slot.name} has shape {list(array.shape)}, not {list(slot.shape)}", slot)
        if array is not None and array.dtype != slot.kind:
            raise Malformed(f"the {kind} of {slot.name} has dtype {array.dtype.name}, not {slot.dtype}", slot)
    return layout.pack([np.zeros(slot.shape) if array is None else array for slot, array in pairs], compact=True)


def or_nan(function: Callable[..., np.ndarray], size: int) -> Callable[..., np.ndarray]:
    """Away from the case's own point, an exception only means that a step has left the domain."""

    def guarded(*args: Any) -> np.ndarray:
        try:
            return function(*args)
        except survivable():
            return np.full(size, np.nan)

    return guarded
