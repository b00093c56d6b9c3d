"""tf.experimental.numpy, where it is more than another name for one op."""

from typing import Any

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue.blocks import WIDE, binary, unary
from gradaudit.ops.catalogue.tensorflow.shorthand import named
from gradaudit.ops.definition import Op, Sampler
from gradaudit.ops.draw import Draw


def _each(names: str, sampler: Sampler) -> list[Op]:
    return [op for name in names.split() for op in named(f"numpy.{name}", f"experimental.numpy.{name}", sampler, WIDE)]


def _vector(draw: Draw, name: str = "x") -> Any:
    return draw.tensor(name, (draw.int(f"{name}_size", 2, 4),))


OPS = [
    *_each("logaddexp logaddexp2 hypot", binary()),
    *_each("sinc cbrt exp2", unary()),
    *_each("log2 log10", unary(0.2, 4)),
    *_each("vander", lambda draw: Args(_vector(draw), draw.int("columns", 1, 4))),
    *_each("kron outer", lambda draw: Args(_vector(draw), _vector(draw, "y"))),
    *_each("diff ptp", lambda draw: Args(_vector(draw))),
]
