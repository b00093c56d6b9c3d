"""All that the judge sees of the code that it judges."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import NamedTuple

from gradaudit.judge.ladder import Array

Value = Callable[[Array], Array]
# (point, vector) -> product. The vector is a cotangent in reverse mode and a tangent in forward mode.
Product = Callable[[Array, Array], Array]


class Function(NamedTuple):
    """A function and its autodiff, in one precision. Both take a batch, and may give their results as they come."""

    values: Callable[[Iterable[Array]], Iterable[Array]]
    products: Callable[[Array, Iterable[Array]], Iterable[Array]]
    eps: float

    @classmethod
    def of(cls, value: Value, product: Product, eps: float) -> "Function":
        """From code that takes one point, or one vector, at a time."""
        return cls(partial(map, value), lambda point, vectors: (product(point, vector) for vector in vectors), eps)

    def value(self, point: Array) -> Array:
        return next(iter(self.values([point])))

    def product(self, point: Array, vector: Array) -> Array:
        return next(iter(self.products(point, [vector])))

    def with_product(self, product: Product, eps: float) -> "Function":
        """The same function, differentiated another way."""
        return Function.of(self.value, product, eps)._replace(values=self.values)
