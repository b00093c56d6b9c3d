"""A derivative to be judged, stated in flat real vectors."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import wraps
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gradaudit.judge.differences import FLOAT32_EPS, HALF_EPS, Differences, Direction
from gradaudit.judge.function import Function
from gradaudit.judge.ladder import Array
from gradaudit.judge.streams import Random, Streams, signed
from gradaudit.support.arrays import LONG, masked, piecewise, stacked, typed

Found = TypeVar("Found")

FAR = 2**-4  # how far inputs and vectors are moved to get off a plateau of rounding, relative to their size
# Full Jacobians cost a call or more for each of these.
_JACOBIAN_INPUTS = 256
_JACOBIAN_OUTPUTS = 512
_LONG_STEP = 1 / 8  # of each input: many ulps even in bfloat16
_IGNORED_ULPS = 32  # of the largest output, which the roundings of a whole model stay within
_TERMS = 2**10  # times an output: one that is larger still, such as a mask's constant, is no term of it


class Origin(NamedTuple):
    """The function under audit, of which a problem of higher order sees only a derivative."""

    order: int
    inputs: int  # how much of x is its own; the rest is an upstream gradient
    size: float  # of its largest output


@dataclass(frozen=True)
class Problem:
    x: Array
    blocks: list[slice]  # each input's part of x
    reverse: bool
    subject: Function  # the code under test
    tiny: float  # these two describe its dtype
    huge: float
    round_point: Callable[[Array], Array]
    round_vector: Callable[[Array], Array]
    oracle: Differences
    # The same code in a wider dtype, which most small cases never need. Told its first vector, it wastes no trial run.
    find_witness: Callable[..., Function | None]
    streams: Streams
    origin: Origin
    bound: float | None = None  # the user's own tolerance
    rtol: float = 0  # the share of its largest entry by which the gradient is approximate on purpose
    atol: float = 0  # and the amount by which each entry of its Jacobian may be
    entry_rtol: float = 0  # the same as a share of that entry. In a Jacobian, it takes the place of `rtol`
    upstream: Array | None = None  # the user's own cotangent
    method: str | None = None  # the user's own choice
    thorough: bool = True  # go on to the other inputs after a failure
    inside: str | None = None  # the narrower type that the oracle turned out to compute in
    presumes_wide: bool = False  # that was not looked for yet, since a smooth first sum would rule it out
    shapes: tuple[tuple[int, ...], ...] = ()  # each input's, with a last axis for the parts of a complex number
    allowed: tuple[str, ...] = ()  # the findings that the user accepts, by name
    known: dict[object, Any] = field(default_factory=dict)  # what `once` has measured

    @property
    def eps(self) -> float:
        return self.subject.eps

    @property
    def outputs(self) -> int:
        return self.oracle.y.size

    @property
    def alive(self) -> Array:
        """The outputs that are finite."""
        return self.oracle.alive

    @property
    def size(self) -> float:
        """Of the largest output, of this function or its origin."""
        return max(self.origin.size, self.oracle.size)

    @property
    def is_large(self) -> bool:
        """Whether a call costs enough to be worth saving."""
        return max(self.x.size, self.outputs) >= LONG

    @property
    def rough(self) -> type:
        """The type to keep numbers in that need few digits, such as tolerances and random steps."""
        return np.float32 if self.is_large and self.eps >= FLOAT32_EPS else np.float64

    @property
    def is_half(self) -> bool:
        return self.eps > HALF_EPS

    @property
    def has_spare_digits(self) -> bool:
        """Whether a plain central difference is finer than the dtype under test."""
        return self.eps >= FLOAT32_EPS and not self.oracle.is_narrow

    @property
    def uses_jacobians(self) -> bool:
        """As the user asks, or else where they are affordable."""
        is_small = self.x.size <= _JACOBIAN_INPUTS and self.outputs <= _JACOBIAN_OUTPUTS
        return self.method == "jacobian" if self.method else is_small

    @property
    def filled_blocks(self) -> list[int]:
        """The inputs that are not empty."""
        return [block for block, where in enumerate(self.blocks) if where.stop > where.start]

    def entries(self, block: int) -> int:
        """How many an input has: in the Jacobian, or in a product."""
        size = self.blocks[block].stop - self.blocks[block].start
        return size * self.outputs if self.uses_jacobians else size if self.reverse else self.outputs

    def witness(self) -> Function:
        """The most precise autodiff, which may be the one under test."""
        return self.find_witness() or self.subject

    def part(self, block: int) -> slice:
        """The entries of a product that belong to an input."""
        return self.blocks[block] if self.reverse else slice(None)

    def dense_vectors(self, block: int, rng: Random) -> Array:
        """A signed vector, which shows a lost sign, and a positive one, which shows a sum that stalls."""
        return stacked([self.dense_vector(block, rng), abs(self.dense_vector(block, rng))])

    def dense_vector(self, block: int, rng: Random) -> Array:
        if self.reverse:
            kind = self.rough if self.is_half else np.float64  # a cotangent fills its dtype's digits
            vector = piecewise(lambda alive: masked(alive, signed(rng, alive.size, kind)), self.alive)
        else:
            vector, where = np.zeros(self.x.size, like=self.x), self.blocks[block]
            vector[where] = signed(rng, where.stop - where.start)
        return self.round_vector(vector)

    def tested_vectors(self, block: int) -> Array:
        vectors = self.dense_vectors(block, self.streams.vectors)
        return vectors if self.upstream is None else stacked([*vectors, np.where(self.alive, self.upstream, 0)])

    def products(self, vectors: Array, function: Function | None = None, dtype: Any = None) -> Array:
        width = self.x.size if self.reverse else self.outputs
        rows = [typed(row, dtype) for row in (function or self.subject).products(self.x, vectors)]
        return stacked(rows).reshape(len(vectors), width)

    def line(self, block: int, vector: Array, entry: int) -> tuple[Direction, Array]:
        """The direction and output weights whose derivative is that entry of the product with `vector`."""
        where = self.blocks[block]
        if self.reverse:
            return Direction.axis(where.start + entry), vector
        return Direction(where, vector[where]), one_hot(self.outputs, entry)

    def hides_slope(self, block: int) -> bool:
        """Whether the function depends on an input in a way that half-precision differences could miss."""
        return self.oracle.is_half and bool((self._long_change(block) > 0).any())

    def ignores(self, block: int) -> bool:
        """Whether a long step in an input leaves only rounding in the outputs, as a bias before a batch norm does."""
        terms = np.minimum(self.size, _TERMS * np.maximum(abs(self.oracle.y), 1))
        is_rounding = self._long_change(block) <= _IGNORED_ULPS * self.oracle.eps * terms
        return not self.oracle.is_half and bool(is_rounding[self.alive].all())

    def _long_change(self, block: int) -> Array:
        where = self.blocks[block]
        values = signed(self.streams.named("long step"), where.stop - where.start) * self.oracle.magnitudes[where]
        return abs(self.oracle.change(Direction(where, values), _LONG_STEP))

    def towards_zero(self, factor: float, block: int | None = None) -> Array:
        """The point with one input scaled, or all the function's own."""
        point = self.x.copy()
        point[slice(self.origin.inputs) if block is None else self.blocks[block]] *= factor
        return point

    def shake(self, size: float, rng: Random) -> Array:
        """A random change of each input by up to `size` times its own magnitude."""

        def of_piece(x: Array, magnitudes: Array) -> Array:
            return size * np.where((x != 0) & np.isfinite(x), abs(x), magnitudes) * rng.uniform(-1, 1, x.size)

        return piecewise(of_piece, self.x, self.oracle.magnitudes, dtype=self.rough)

    def wobble(self, vector: Array, size: float, rng: Random) -> Array:
        """The same for a vector."""
        return piecewise(lambda piece: piece * rng.uniform(-size, size, piece.size), vector, dtype=self.rough)


def once(measure: Callable[[Problem], Found]) -> Callable[[Problem], Found]:
    """For a measurement of the whole problem, which is made when it is first needed."""

    @wraps(measure)
    def remembered(problem: Problem) -> Found:
        if measure not in problem.known:
            problem.known[measure] = measure(problem)
        return problem.known[measure]

    return remembered


def one_hot(size: int, index: int) -> Array:
    vector = np.zeros(size)
    vector[index] = 1
    return vector
