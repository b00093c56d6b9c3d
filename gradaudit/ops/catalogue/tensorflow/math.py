"""Element-wise arithmetic and the elementary functions."""

from typing import Any

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue import blocks, portable
from gradaudit.ops.catalogue.blocks import ANY, COMPLEX, WIDE, binary, unary
from gradaudit.ops.catalogue.lazy import tf
from gradaudit.ops.catalogue.tensorflow.shorthand import each, named
from gradaudit.ops.draw import Draw


def _several(draw: Draw) -> Args:
    shape = blocks.shape(draw, 0)
    return Args([draw.tensor(f"x{i}", shape) for i in range(draw.int("terms", 1, 3))])


def _polynomial(draw: Draw) -> Args:
    shape = blocks.shape(draw, 0, 2)
    return Args([draw.tensor(f"c{i}", ()) for i in range(draw.int("terms", 1, 4))], draw.tensor("x", shape))


def _cast(x: Any, to: str) -> Any:
    return tf.cast(x, to)


OPS = [
    *each("abs negative square exp sin cos sinh cosh tanh sigmoid sign math.expm1 math.conj asinh atan", unary(), ANY),
    *each("tan asin acos atanh", unary(-0.9, 0.9), ANY),
    *each("acosh", unary(1.1, 4), ANY),
    *each("sqrt math.rsqrt math.log math.reciprocal", unary(0.1, 4), ANY),
    *each("math.log1p", unary(-0.8, 4), ANY),
    *each("floor math.ceil round math.rint math.log_sigmoid", unary(-3, 3)),
    *each("math.reciprocal_no_nan", unary()),
    *each("math.real math.imag math.angle", unary(), ("float32", *COMPLEX)),
    *named("sqrt_complex", "sqrt", unary(), COMPLEX),
    *named("log_complex", "math.log", unary(), COMPLEX),
    *named("acosh_complex", "acosh", unary(), COMPLEX),
    *named("inv", lambda x: tf.raw_ops.Inv(x=x), unary(0.3, 3), ANY),
    *named("cast", _cast, blocks.with_options(unary(), to=["float32", "float64", "float16", "complex64"])),
    *each("add subtract multiply math.squared_difference math.multiply_no_nan", binary(), ANY),
    *named("add_v1", lambda x, y: tf.raw_ops.Add(x=x, y=y), binary()),
    *each("maximum minimum atan2", binary()),
    *each("complex", binary(), WIDE),
    *each("divide math.xdivy math.divide_no_nan", portable.quotient, ANY),
    *named("div", lambda x, y: tf.raw_ops.Div(x=x, y=y), portable.quotient, ANY),
    *each("math.floormod math.floordiv truncatediv truncatemod", portable.quotient),
    *each("pow", portable.power, ANY),
    *each("math.xlogy", binary((), (0.2, 4)), ANY),
    *each("math.xlog1py", binary((), (-0.7, 4)), ANY),
    *each("math.nextafter", binary(), WIDE),
    *each("add_n", _several, ANY),
    *each("math.accumulate_n", _several),
    *each("math.polyval", _polynomial, ANY),
    *each("clip_by_value", portable.clipped),
    *named(
        "clip_by_value_kernel",
        lambda x, low, high: tf.raw_ops.ClipByValue(t=x, clip_value_min=low, clip_value_max=high),
        portable.clipped,
    ),
]
