"""The passes that situations are made of, and their comparison with the plain one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from gradaudit.checks.judgement import Judgement
from gradaudit.checks.situations.writes import Writes
from gradaudit.checks.subject.program import or_nan
from gradaudit.checks.wording import entry_at
from gradaudit.frameworks.interface.capabilities import Native
from gradaudit.frameworks.interface.training import Pull
from gradaudit.judge import repeated
from gradaudit.judge.evidence import Spot
from gradaudit.judge.ladder import Array
from gradaudit.judge.problem import Problem
from gradaudit.judge.repeated import Side
from gradaudit.support.arrays import is_identical
from gradaudit.support.errors import describe
from gradaudit.support.memory import ran_out

_GROUPS = 8  # tensors that are tried alone; more are dealt into this many groups, so that the cost stays linear

# From a point and a cotangent to the framework's gradient for each input.
Scene = Callable[[Array, Array], list[Any]]
# From a tensor and its position in the call to what the op is given in its place.
Hand = Callable[[int, Any], Any]


class Finding(NamedTuple):
    kind: Literal["wrong", "raised", "remark"]
    text: str
    spot: Spot | None = None
    error: Exception | None = None


# What a situation gives: a finding or None, for each thing that it tried.
Findings = Iterator[Finding | None]


class Stage:
    def __init__(self, judgement: Judgement) -> None:
        """Makes the plain pass, and raises what that raises."""
        self.judgement, self.subject, self.problem = judgement, judgement.subject, judgement.problem
        self.call = call = self.subject.call
        self.backend, self.can = call.backend, call.backend.training
        self.x = self.subject.x
        self.vector = self.problem.dense_vector(0, self.problem.streams.named("situations"))
        self._vector = self.subject.outputs.unpack(self.vector)
        # These two hold positions among the call's tensors.
        self.inputs = [position for position, tensor in enumerate(call.tensors) if tensor.wrt]
        self.weights = set(call.weight_positions)
        self.constants = call.constants(None)
        self.outputs: list[Any] = []  # of the latest forward pass
        self.writes = Writes(call)
        self._gradients = [g if g is None else g.copy() for g in self._play(self._watched, self.x, self.vector)]
        self.plain = Side(self._product(self.step()), self.subject.packed(self._gradients))
        self._may_keep = not self.can.is_hand_written(self.outputs)
        is_stepwise = call.stepwise and self.can.accumulate is not None
        self.only_accumulates = is_stepwise or self.can.needs_accumulation(self.outputs)

    def _watched(self, x: Array, vector: Array) -> list[Any]:
        primals, upstream = self.primals(x), self.upstream(vector)
        with self.writes.watching(self.call.merge(self.constants, primals), upstream):
            pull = self.record(self.function(self.writes.hand), primals)
            self.writes.after_forward()
            return pull(upstream)

    def primals(self, x: Array) -> list[Any]:
        return self._tensors(self.subject.arrays if x is self.x else self.subject.inputs.unpack(x))

    def upstream(self, vector: Array) -> list[Any]:
        return self._tensors(self._vector if vector is self.vector else self.subject.outputs.unpack(vector))

    def _tensors(self, arrays: list[np.ndarray]) -> list[Any]:
        return [self.backend.tensor(array.copy()) for array in arrays]  # a tensor may share its array's memory

    def as_in_a_model(self, position: int, tensor: Any) -> Any:
        """A trainable weight is a leaf. The rest are copies, so that no pass leaves a trace in the next."""
        is_leaf = self.call.tensors[position].wrt and (position in self.weights or self.call.stepwise)
        return tensor if is_leaf and position not in self.writes.written else self.backend.can.copy(tensor)

    def uncopied(self, position: int, tensor: Any) -> Any:
        """The differentiated tensors themselves, unless the plain pass wrote into them."""
        is_own = position in self.inputs and position not in self.writes.written
        return tensor if is_own else self.backend.can.copy(tensor)

    def function(self, hand: Hand | None = None, target: Callable[..., Any] | None = None) -> Native:
        """From the differentiated inputs to the differentiated outputs."""
        call, slots = self.call, self.subject.outputs.slots

        def native(*inputs: Any) -> list[Any]:
            values = [(hand or self.as_in_a_model)(*pair) for pair in enumerate(call.merge(self.constants, inputs))]
            named = dict(call.results(target or call.target, values, None))
            self.outputs = [named[slot.name] for slot in slots]
            if [tuple(y.shape) for y in self.outputs] != [slot.shape for slot in slots]:
                raise ValueError("the output's shape changed between calls")
            return self.outputs

        return native

    def record(self, function: Native, primals: Sequence[Any], retain: bool = False) -> Pull:
        return self.backend.record(function, primals, retain=retain, accumulating=self.call.stepwise)

    def step(self, function: Native | None = None, upstream: Callable[[Array], list[Any]] | None = None) -> Scene:
        """One forward pass and its backward pass."""
        function, upstream = function or self.function(), upstream or self.upstream
        return lambda x, vector: self.record(function, self.primals(x))(upstream(vector))

    def backward(self, upstream: Callable[[Array], list[Any]]) -> Scene:
        """A step in which only the upstream gradient is new, so that one forward pass may serve them all."""
        step = self.step(upstream=upstream)
        return lambda x, vector: self._kept(upstream(vector)) if x is self.x and self._kept else step(x, vector)

    @cached_property
    def _kept(self) -> Pull | None:
        return self.call.kept_vjp(self.function(), self.primals(self.x)) if self._may_keep else None

    def stop_keeping(self) -> bool:
        """From now on each backward pass has a forward pass of its own. False if that was so already."""
        self._may_keep = False
        return vars(self).pop("_kept", None) is not None

    def _play(self, scene: Scene, x: Array, vector: Array) -> list[Any]:
        return self.subject.gradients_of(lambda: scene(x, vector))

    def _product(self, scene: Scene) -> Callable[[Array, Array], Array]:
        return or_nan(lambda x, vector: self.subject.packed(self._play(scene, x, vector)), self.x.size)

    def side(self, scene: Scene) -> Side:
        """The scene, played at the case's own point."""
        found = self._play(scene, self.x, self.vector)
        is_plain = all(map(is_identical, found, self._gradients))
        return Side(self._product(scene), self.plain.here if is_plain else self.subject.packed(found))

    def attempt(self, how: str, scene: Scene) -> Side | Finding:
        try:
            return self.side(scene)
        except Exception as error:
            if ran_out(error):
                return Finding("remark", f"{how}, memory ran out, so this was not tried")
            return Finding("raised", f"{how}, it raised {describe(error)}", error=error)

    def compare(self, how: str, scene: Scene, blocks: Iterable[int] | None = None) -> Finding | None:
        """`how` starts a sentence. The scene must give the plain gradient, by default for every input."""
        got = self.attempt(how, scene)
        return got if isinstance(got, Finding) else self.difference(how, got, blocks=blocks)

    def difference(
        self,
        how: str,
        got: Side,
        want: Side | None = None,
        blocks: Iterable[int] | None = None,
        problem: Problem | None = None,
    ) -> Finding | None:
        blocks = self.problem.filled_blocks if blocks is None else blocks
        spot = repeated.departure(
            problem or self.problem, self.vector, got, want or self.plain, blocks, self.plain.here
        )
        if spot is None:
            return None
        entry = entry_at(self.judgement, spot)
        found, right = entry.formatted_values()
        return Finding("wrong", f"{how}, the gradient of {entry.location} is {found}, and should be {right}", spot)


def groups(members: Sequence[int]) -> list[list[int]]:
    """Each alone, if they are few. Neighbours, such as a weight and its bias, are never together."""
    return [list(members[start::_GROUPS]) for start in range(min(len(members), _GROUPS))]
