"""Special functions."""

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue import blocks, portable
from gradaudit.ops.catalogue.blocks import WIDE, binary, unary
from gradaudit.ops.catalogue.tensorflow.shorthand import each
from gradaudit.ops.draw import Draw


def _special(names: str) -> str:
    return " ".join(f"math.special.{name}" for name in names.split())


def _polygamma(draw: Draw) -> Args:
    order = draw.given("order", float(draw.int("k", 0, 3)), wrt=False)
    return Args(order, draw.tensor("x", blocks.shape(draw), 0.5, 5))


OPS = [
    *each("math.erf math.erfc", unary()),
    *each("math.erfinv", unary(-0.9, 0.9), WIDE),
    *each("math.erfcinv math.ndtri", unary(0.05, 0.95), WIDE),
    *each("math.lgamma math.digamma", unary(0.2, 6)),
    *each("math.lbeta", unary(0.5, 4, min_rank=1)),
    *each(_special("bessel_i0 bessel_i1 bessel_i0e bessel_i1e bessel_j0 bessel_j1"), unary(-4, 4)),
    *each(_special("bessel_k0 bessel_k1 bessel_k0e bessel_k1e bessel_y0 bessel_y1"), unary(0.3, 6)),
    *each(_special("dawsn fresnel_cos fresnel_sin"), unary(-3, 3), WIDE),
    *each(_special("expint spence"), unary(0.2, 4), WIDE),
    *each("math.igamma math.igammac", binary((0.5, 4), (0.2, 5)), WIDE),
    *each("math.polygamma", _polygamma, WIDE),
    *each("math.zeta", portable.zeta, WIDE),
    *each("math.betainc", portable.betainc, WIDE),
]
