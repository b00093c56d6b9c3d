"""jax.scipy.special."""

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue import blocks, portable
from gradaudit.ops.catalogue.blocks import WIDE, binary, unary
from gradaudit.ops.catalogue.jax.shorthand import each
from gradaudit.ops.draw import Draw

_SPECIAL = "scipy.special"


def _polygamma(draw: Draw) -> Args:
    return Args(draw.int("k", 0, 3), draw.tensor("x", blocks.shape(draw), 0.5, 5))


def _confluent(draw: Draw) -> Args:
    shape = blocks.shape(draw, 0, 1)
    return Args(draw.tensor("a", shape, 0, 3), draw.tensor("b", shape, 0.5, 3), draw.tensor("x", shape, 0, 3))


def _gauss(draw: Draw) -> Args:
    shape = blocks.shape(draw, 0, 1)
    a, b = (draw.tensor(name, shape, 0, 2) for name in "ab")
    return Args(a, b, draw.tensor("c", shape, 0.5, 3), draw.tensor("x", shape, 0, 0.7))


OPS = [
    *each(_SPECIAL, "erf erfc expit i0 i0e i1 i1e", unary(-3, 3)),
    *each(_SPECIAL, "ndtr log_ndtr fresnel sici", unary(-3, 3), WIDE),
    *each(_SPECIAL, "erfinv", unary(-0.9, 0.9)),
    *each(_SPECIAL, "logit", unary(0.05, 0.95)),
    *each(_SPECIAL, "ndtri", unary(0.05, 0.95), WIDE),
    *each(_SPECIAL, "gammaln digamma entr", unary(0.2, 6)),
    *each(_SPECIAL, "gamma spence expi", unary(0.2, 4), WIDE),
    *each(_SPECIAL, "xlogy", binary((), (0.2, 4))),
    *each(_SPECIAL, "xlog1py", binary((), (-0.7, 4))),
    *each(_SPECIAL, "rel_entr kl_div", binary((0.2, 4), (0.2, 4))),
    *each(_SPECIAL, "betaln gammainc gammaincc", binary((0.5, 4), (0.2, 5)), WIDE),
    *each(_SPECIAL, "poch", binary((0.5, 4), (0, 3)), WIDE),
    *each(_SPECIAL, "polygamma", _polygamma, WIDE),
    *each(_SPECIAL, "zeta", portable.zeta, WIDE),
    *each(_SPECIAL, "betainc", portable.betainc, WIDE),
    *each(_SPECIAL, "hyp1f1", _confluent, WIDE),
    *each(_SPECIAL, "hyp2f1", _gauss, WIDE),
]
