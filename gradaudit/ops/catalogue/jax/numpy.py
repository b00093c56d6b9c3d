"""jax.numpy: element-wise functions, reductions, and ops that move entries about."""

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue import blocks, matrices, portable
from gradaudit.ops.catalogue.blocks import ANY, COMPLEX, KINDS, WIDE, WIDE_OR_COMPLEX, binary, unary, with_options
from gradaudit.ops.catalogue.jax.shorthand import each
from gradaudit.ops.definition import Sampler
from gradaudit.ops.draw import Draw

_PADDINGS = ["constant", "edge", "reflect", "symmetric", "wrap", "mean", "linear_ramp"]
_ALONG = blocks.along_axis((1, 5))


def _interpolated(draw: Draw) -> Args:
    count = draw.int("knots", 2, 4)
    knots = draw.given("xp", draw.tensor("gaps", (count,), 0.25, 1).values.cumsum() - 1.5)
    return Args(draw.tensor("x", (draw.int("n", 1, 4),)), knots, draw.tensor("fp", (count,)))


def _quantile(draw: Draw) -> Args:
    x = draw.tensor("x", blocks.shape(draw, 1, 2, last=(2, 5)))
    return Args(x, draw.tensor("q", (), 0.05, 0.95), axis=-1, method=draw.choice("method", ["linear", "midpoint"]))


def _averaged(draw: Draw) -> Args:
    shape = blocks.shape(draw, 1, 2)
    return Args(draw.tensor("x", shape), -1, draw.tensor("weights", shape, 0.2, 2))


def _observations(draw: Draw) -> Args:
    return Args(draw.tensor("x", (draw.int("variables", 2, 3), draw.int("n", 3, 5))))


def _resized(*lengths: int | None) -> Sampler:
    """A signal, and a length that crops or pads it."""

    def sampler(draw: Draw) -> Args:
        along = _ALONG(draw)
        return Args(*along.args, draw.choice("length", lengths), **along.kwargs)

    return sampler


OPS = [
    *each("numpy", "abs square exp exp2 expm1 sin cos sinh cosh tanh sinc arcsinh arctan sign conj", unary(), ANY),
    *each("numpy", "tan arcsin arccos arctanh", unary(-0.9, 0.9), ANY),
    *each("numpy", "arccosh", unary(1.1, 4), ANY),
    *each("numpy", "sqrt log log2 log10 reciprocal", unary(0.1, 4), ANY),
    *each("numpy", "log1p", unary(-0.8, 4), ANY),
    *each("numpy", "cbrt", unary(0.1, 4)),
    *each("numpy", "fabs i0 deg2rad frexp modf nan_to_num", unary(-3, 3)),
    *each("numpy", "angle", unary(), ("float32", *COMPLEX)),
    *each("numpy", "ldexp", lambda draw: Args(draw.tensor("x", blocks.shape(draw)), draw.int("exponent", -3, 3))),
    *each("numpy", "add multiply logaddexp logaddexp2", binary(), ANY),
    *each("numpy", "maximum minimum fmax arctan2 hypot copysign", binary()),
    *each("numpy", "divide", portable.quotient, ANY),
    *each("numpy", "remainder fmod", portable.quotient),
    *each("numpy", "power", portable.power, ANY),
    *each("numpy", "clip", portable.clipped),
    *each("numpy", "interp", _interpolated),
    *each("numpy", "polyval", matrices.shaped("i", "j"), ANY),
    *each("numpy", "vander", matrices.shaped("i"), ANY),
    *each("numpy", "sum mean prod var nanmean", portable.reduced, ANY),
    *each("numpy", "max min ptp median", portable.reduced),
    *each("numpy", "std", portable.spread, ANY),
    *each("numpy", "cumsum cumprod trapezoid", _ALONG, ANY),
    *each("numpy", "sort", with_options(_ALONG, descending=[False, True])),
    *each("numpy", "quantile", _quantile),
    *each("numpy", "average", _averaged, ANY),
    *each("numpy", "cov corrcoef", _observations, WIDE_OR_COMPLEX),
    *each("numpy", "einsum", matrices.einsum, ANY),
    *each("numpy", "kron", matrices.shaped("ij", "k2"), ANY),
    *each("numpy", "vdot", matrices.shaped("ij", "ij"), ANY),
    *each("numpy", "cross", matrices.shaped("i3", "i3"), ANY),
    *each("numpy", "convolve correlate", with_options(matrices.shaped("i", "j"), mode=["full", "same", "valid"]), ANY),
    *each("numpy", "trace tril diagonal", matrices.matrix, KINDS),
    *each("numpy", "concatenate stack", portable.joined, KINDS),
    *each("numpy", "where", portable.selected, KINDS),
    *each("numpy", "take", with_options(portable.table_and_rows, axis=[0]), KINDS),
    *each("numpy", "roll", with_options(_ALONG, shift=[1, -2]), KINDS),
    *each("numpy", "repeat", with_options(_ALONG, repeats=[1, 2]), KINDS),
    *each("numpy", "pad", with_options(matrices.shaped("ij"), pad_width=[1, (0, 2)], mode=_PADDINGS), WIDE),
    *each("numpy.fft", "fft ifft", with_options(_resized(None, 1, 3, 6), norm=[None, "ortho"]), WIDE_OR_COMPLEX),
    *each("numpy.fft", "rfft ihfft", _resized(None, 1, 3, 6), WIDE),
    *each("numpy.fft", "irfft hfft", _resized(2, 3, 6), COMPLEX),
]
