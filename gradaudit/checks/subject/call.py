"""One call of the function under audit: its target, its arguments and the weights that it reaches."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from gradaudit.checks.subject.layout import Layout, Slot
from gradaudit.frameworks.interface.backend import Backend
from gradaudit.frameworks.interface.capabilities import Native, State, Watched
from gradaudit.frameworks.interface.training import Pull
from gradaudit.model import advice, dtypes
from gradaudit.model.arguments import Args, Tensor
from gradaudit.model.options import Options
from gradaudit.support import trees
from gradaudit.support.arrays import typed
from gradaudit.support.device.array import DeviceArray, placed
from gradaudit.support.device.library import Library
from gradaudit.support.errors import survivable
from gradaudit.support.reach import Found, Place
from gradaudit.support.seeds import SEED_RANGE


@dataclass
class Call:
    backend: Backend
    target: Callable[..., Any]
    args: Args
    dtype: str
    tensors: list[Tensor]  # those among the arguments, then the weights
    argument_count: int
    state: State
    weight_positions: list[int]  # where in `tensors` each of the state's weights is
    place: Callable[[list[Any]], tuple[list[Any], dict[str, Any]]]  # arguments, from a value for each tensor
    reference: Callable[..., Any] | None = None
    rule: Callable[..., Any] | None = None
    device: str = "cpu"
    seed: int = 0
    tf32: bool = False
    pinned: bool = False  # pinning slows every call, so it is on only for functions that proved random
    jitters: bool = False  # it repeats only up to the order of its sums
    stepwise: bool = False  # each gradient comes from a training step of its own, on real leaves
    options: Options = field(default_factory=Options)
    watched: Watched = field(default_factory=Watched)
    constant_outputs: tuple[str, ...] = ()  # by the op's own declaration
    left_out: frozenset[str] = frozenset()  # the names of the outputs that are not judged
    thorough: bool = True  # go on to the other inputs after a failure

    @classmethod
    def bind(cls, backend: Backend, target: Callable[..., Any], args: Args, dtype: str | None, **rest: Any) -> "Call":
        """With `dtype` None, the layers that the call reaches decide it, or else the tensors do."""
        call = cls._with_weights(backend, target, args, dtype, (), rest)._watch()
        if call.watched.free_weights:
            call = cls._with_weights(backend, target, args, dtype, call.watched.free_weights, rest)._watch()
        return call

    @classmethod
    def _with_weights(
        cls,
        backend: Backend,
        target: Any,
        args: Args,
        dtype: str | None,
        free_weights: Sequence[Any],
        rest: dict[str, Any],
    ) -> "Call":
        tensors, others, place = _find_tensors(backend, args, dtype)

        def warm_up(
            watch: Callable[[list[Any]], None] = lambda inputs: None, precision: str | None = None
        ) -> list[Any]:
            values = [backend.tensor(tensor.array(precision)) for tensor in tensors]
            watch([value for value, tensor in zip(values, tensors, strict=True) if tensor.wrt])
            positional, keywords = place(values)
            return [leaf for _, leaf in backend.flatten(target(*positional, **keywords))[0] if backend.is_tensor(leaf)]

        box = [target]  # the target may itself be the tree that holds the weights
        roots = [Found(target, place=Place.item(box, 0)), *others]
        roots += [Found(tensor.origin) for tensor in tensors if tensor.origin is not None]
        state = backend.can.state(roots, free_weights, warm_up)
        if dtype is None and state.dtype:
            tensors = [tensor.at(state.dtype) for tensor in tensors]
        floats = [tensor.dtype for tensor in tensors if tensor.wrt]
        floats = floats or [backend.numbers(weight.variable).dtype.name for weight in state.weights]
        as_given, dtype = dtype is None, dtype or state.dtype or dtypes.coarsest(floats or ["float32"])

        count, positions = len(tensors), []
        for weight in state.weights:
            given = [i for i, tensor in enumerate(tensors) if tensor.origin is weight.variable]
            positions.append(given[0] if given else len(tensors))
            if given:
                tensors[given[0]] = replace(tensors[given[0]], fixed_dtype=weight.fixed_dtype)
                continue
            values = backend.numbers(weight.variable)
            taken = {tensor.name for tensor in tensors}
            name = weight.name if weight.name not in taken else f"{weight.name}#{len(tensors)}"
            tensor = Tensor.of(name, values, None, wrt=weight.trainable, fixed_dtype=weight.fixed_dtype)
            tensor = replace(tensor, strides=backend.training.strides(weight.variable))
            # Under mixed precision the weights stay wide and the layer casts them itself.
            stays_wide = as_given or dtype == state.dtype
            tensors.append(replace(tensor.at(dtype), dtype=tensor.dtype) if stays_wide else tensor.at(dtype))
        function = (lambda *a, **k: box[0](*a, **k)) if state.weights else target
        function = backend.paired(function, rest.get("options", Options()).backward)
        return cls(backend, function, args, dtype, tensors, count, state, positions, place, **rest)

    def _watch(self) -> "Call":
        """With what autodiff says about one call. If that raises, so will the check's own first call."""
        backend, names, is_inside = self.backend, list[str](), False
        if backend.can.watch is None:
            return self
        call = self.with_tensors(lambda tensor: replace(tensor, wrt=False) if tensor.optional else tensor)
        constants = [backend.tensor(array) for array in call.arrays(None)]

        def function(*inputs: Any) -> list[Any]:
            nonlocal is_inside
            is_inside = True
            named = call.results(call.target, [backend.can.copy(v) for v in call.merge(constants, inputs)], None)
            names[:], is_inside = [name for name, _ in named], False
            return [leaf for _, leaf in named]

        try:
            watched = backend.can.watch(function, [c for c, t in zip(constants, call.tensors, strict=True) if t.wrt])
        except survivable():
            if not is_inside:  # our own look failed, and without it some weights could go unaudited
                raise
            return self
        finally:
            self.state.release()
            self.state.rewind()
        # A variable that is given its values in place is used as it was, and is no free weight for that.
        tied = {id(weight.variable) for weight in self.state.weights if weight.fixed_dtype}
        watched = watched._replace(free_weights=[weight for weight in watched.free_weights if id(weight) not in tied])
        return replace(self, watched=watched, constant_outputs=tuple(names[i] for i in watched.constants))

    @cached_property
    def inputs(self) -> list[Tensor]:
        """The differentiated tensors."""
        return [tensor for tensor in self.tensors if tensor.wrt]

    def layout(self, precision: str | None) -> Layout:
        return Layout([Slot(t.name, t.shape, t.dtype_at(precision), t.symmetric) for t in self.inputs])

    @cached_property
    def point(self) -> np.ndarray:
        """Their values as one vector, which is the same in every precision."""
        layout, values = self.layout(None), [tensor.values for tensor in self.inputs]
        is_one = len(values) == 1 and layout.slots[0].is_plain
        point = typed(values[0], float).ravel() if is_one else layout.pack(values)
        return placed(self.library, point) if self.library else point

    @cached_property
    def library(self) -> Library | None:
        """That holds the call's long vectors on its device, if they are not in numpy."""
        if not all(slot.is_plain for slot in self.layout(None).slots):
            return None
        arrays: list[Any] = [tensor.values for tensor in self.inputs]
        kept = next((array.library for array in arrays if isinstance(array, DeviceArray)), None)
        return kept or self.backend.library_for(sum(array.size for array in arrays))

    @cached_property
    def recorded(self) -> dict[object, Pull]:
        """The forward passes at the call's own point that its programs have kept."""
        return {}

    def numbers(self, tensor: Any) -> np.ndarray:
        """Those of a result."""
        return self.backend.numbers(tensor, self.library) if self.library else self.backend.array(tensor)

    @property
    def has_reference(self) -> bool:
        """A baseline is one too, since it is the same function."""
        return self.reference is not None or self.options.baseline is not None

    @property
    def is_random(self) -> bool:
        return self.pinned or bool(self.state.generators)

    def offer(self, option: str, words: str, otherwise: str = "") -> str:
        return advice.offer(self.options.takes, option, words, otherwise)

    def with_tensors(self, change: Callable[[Tensor], Tensor]) -> "Call":
        return replace(self, tensors=[change(tensor) for tensor in self.tensors])

    def arrays(self, precision: str | None) -> list[np.ndarray]:
        return [tensor.array(precision) for tensor in self.tensors]

    def constants(self, precision: str | None) -> list[Any]:
        """The framework's tensor for each one that is not differentiated, and None for the others."""
        return [None if t.wrt else self.backend.tensor(t.array(precision)) for t in self.tensors]

    def handed(self, position: int, value: Any) -> Any:
        """What the target gets for a tensor: a copy that it may write into, unless it has to be a leaf."""
        return value if self.stepwise and self.tensors[position].wrt else self.backend.can.copy(value)

    def merge(self, constants: list[Any], inputs: Any) -> list[Any]:
        """A value for each tensor: the next of `inputs` if it is differentiated, or else its constant."""
        if len(inputs) == len(constants):
            return list(inputs)
        remaining = iter(inputs)
        return [next(remaining) if t.wrt else constant for t, constant in zip(self.tensors, constants, strict=True)]

    def invoke(self, target: Callable[..., Any], values: list[Any], precision: str | None) -> Any:
        positional, keywords = self.place(values)
        if self.state.is_idle:
            return target(*positional, **keywords)
        weights = [values[position] for position in self.weight_positions]
        return self.state.call(lambda: target(*positional, **keywords), weights, precision or self.dtype, self.dtype)

    def results(self, target: Callable[..., Any], values: list[Any], precision: str | None) -> list[tuple[str, Any]]:
        """Each output with its name."""
        backend, returned = self.backend, self.invoke(target, values, precision)
        if backend.is_tensor(returned) and backend.dtype(returned := backend.can.dense(returned)) != "string":
            return [("y", returned)]
        named = backend.flatten(returned)[0]
        tensors = [(f"y{path}", backend.can.dense(leaf)) for path, leaf in named if not trees.is_remark(leaf)]
        return [(name, tensor) for name, tensor in tensors if backend.dtype(tensor) != "string"]

    def kept_vjp(self, function: Native, primals: list[Any]) -> Pull | None:
        """One forward pass for any number of backward passes, if that is safe."""
        # A checkpoint in it would run again later, without our weights and seeds.
        is_safe = self.state.is_idle and not (self.is_random or self.stepwise)
        return self.backend.can.kept_vjp(function, primals) if is_safe else None

    def prepare(self) -> None:
        """Before every call, so that all of them draw the same random numbers."""
        if self.state.generators:
            self.state.rewind()
        if self.pinned:
            self.backend.context.pin(self.seed % SEED_RANGE)


def _find_tensors(backend: Backend, args: Args, dtype: str | None) -> tuple[list[Tensor], list[Found], Any]:
    """The tensors among the arguments, the other leaves, and a function that puts values in the tensors' places."""
    tensors: dict[Tensor, int] = {}
    others: list[Found] = []
    holes: list[tuple[Any, list[Any], dict[int, int], Any]] = []
    for key, argument in [*enumerate(args.args), *args.kwargs.items()]:
        named, rebuild = backend.flatten(argument)
        leaves, places = [leaf for _, leaf in named], {}
        for position, (path, leaf) in enumerate(named):
            name = f"{key if isinstance(key, str) else f'arg{key}'}{path}"
            if isinstance(leaf, np.ndarray):
                # A plain array is a constant, which follows the precision of the run.
                kind = dtype and dtypes.like(dtype, leaf.dtype.name)
                leaf = Tensor.of(name, leaf, kind, wrt=False)
            if isinstance(leaf, Tensor):
                places[position] = tensors.setdefault(leaf, len(tensors))
            else:
                others.append(Found(leaf, name))
        if places:
            holes.append((key, leaves, places, None if leaves[0] is argument else rebuild))

    makers = {position: tensor.remake for tensor, position in tensors.items() if tensor.remake}

    def place(values: list[Any]) -> tuple[list[Any], dict[str, Any]]:
        positional, keywords = list(args.args), dict(args.kwargs)
        if makers:
            values = [makers[i](v) if i in makers and backend.is_tensor(v) else v for i, v in enumerate(values)]
        for key, leaves, places, rebuild in holes:
            home: Any = positional if isinstance(key, int) else keywords
            if rebuild is None:  # the argument is a tensor itself
                home[key] = values[places[0]]
            else:
                home[key] = rebuild([values[places[i]] if i in places else leaf for i, leaf in enumerate(leaves)])
        return positional, keywords

    return list(tensors), others, place
