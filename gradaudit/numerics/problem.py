"""A derivative to be judged, stated in flat real vectors."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gradaudit.numerics.differences import Array, Differences, Direction

# (point, seed) -> product. The seed is a cotangent in reverse mode and a tangent in forward mode.
Product = Callable[[Array, Array], Array]

_JACOBIAN_INPUTS = 256
_JACOBIAN_OUTPUTS = 512


class Witness(NamedTuple):
    """A second autodiff of the same function, normally in higher precision."""

    product: Product
    eps: float


class Origin(NamedTuple):
    """The function under audit, of which a second-order problem sees only the first derivative."""

    order: int
    inputs: int  # how much of x is its own; the rest is an upstream gradient
    size: float  # of its largest output
    is_finite: bool


@dataclass
class Problem:
    x: Array
    blocks: list[slice]  # each input's part of x
    reverse: bool
    subject: Product  # the autodiff under test
    eps: float  # these three describe the dtype under test
    tiny: float
    huge: float
    round_point: Callable[[Array], Array]
    round_seed: Callable[[Array], Array]
    oracle: Differences
    find_witness: Callable[[], Witness | None]  # a call, because most small cases never need one
    rng: np.random.Generator
    origin: Origin
    bound: float | None = None  # the user's own tolerance
    inside: str | None = None  # the narrower type that the oracle turned out to compute in

    @property
    def outputs(self) -> int:
        return self.oracle.y.size

    @property
    def size(self) -> float:
        """Of the largest output, of this function or its origin."""
        y = self.oracle.y
        return max(self.origin.size, float(np.max(abs(y), where=np.isfinite(y), initial=0)))

    @property
    def is_small(self) -> bool:
        """Whether full Jacobians are affordable."""
        return self.x.size <= _JACOBIAN_INPUTS and self.outputs <= _JACOBIAN_OUTPUTS

    def witness(self) -> Witness:
        return self.find_witness() or Witness(self.subject, self.eps)

    def part(self, block: int) -> slice:
        """The entries of a product that belong to an input."""
        return self.blocks[block] if self.reverse else slice(None)

    def signed(self, size: int) -> Array:
        """Random signs, with sizes that let no entry count for little."""
        values = self.rng.uniform(-1, 1, size)
        return values + np.copysign(0.5, values)

    def dense_seeds(self, block: int) -> Array:
        """A signed seed, which shows a lost sign, and a positive one, which shows a sum that stalls."""
        seeds = np.zeros((2, self.outputs if self.reverse else self.x.size))
        live = seeds[:, slice(None) if self.reverse else self.blocks[block]]
        live[0], live[1] = self.signed(live.shape[1]), abs(self.signed(live.shape[1]))
        if self.reverse:
            seeds[:, ~np.isfinite(self.oracle.y)] = 0
        return np.array([self.round_seed(seed) for seed in seeds])

    def products(self, seeds: Array, product: Product | None = None) -> Array:
        width = self.x.size if self.reverse else self.outputs
        return np.array([(product or self.subject)(self.x, seed) for seed in seeds]).reshape(len(seeds), width)

    def line(self, block: int, seed: Array, entry: int) -> tuple[Direction, Array]:
        """The direction and output weights whose derivative is that entry of the product with `seed`."""
        where = self.blocks[block]
        if self.reverse:
            return Direction.axis(where.start + entry), seed
        return Direction(where, seed[where]), one_hot(self.outputs, entry)

    def hides_slope(self, block: int) -> bool:
        """Whether the function depends on an input in a way that half-precision differences could miss."""
        where = self.blocks[block]
        if not self.oracle.is_half:
            return False
        direction = Direction(where, self.signed(where.stop - where.start) * self.oracle.magnitudes[where])
        return bool((abs(self.oracle.change(direction, 1 / 8)) > 0).any())

    def towards_zero(self, factor: float) -> Array:
        return np.where(np.arange(self.x.size) < self.origin.inputs, factor, 1) * self.x

    def shake(self, size: float) -> Array:
        """A random change of each input by up to `size` times its own magnitude."""
        scale = np.where((self.x != 0) & np.isfinite(self.x), abs(self.x), self.oracle.magnitudes)
        return size * scale * self.rng.uniform(-1, 1, self.x.size)


def one_hot(size: int, index: int) -> Array:
    vector = np.zeros(size)
    vector[index] = 1
    return vector
