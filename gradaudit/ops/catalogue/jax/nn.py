"""jax.nn: activations and normalisations."""

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue import blocks, portable
from gradaudit.ops.catalogue.blocks import ANY, between, unary, with_options
from gradaudit.ops.catalogue.jax.shorthand import each

OPS = [
    *each("nn", "relu sigmoid softplus soft_sign log_sigmoid mish squareplus", unary(-4, 4)),
    *each("nn", "hard_sigmoid hard_silu hard_tanh sparse_plus sparse_sigmoid", unary(-4, 4)),
    *each("nn", "leaky_relu", with_options(unary(), negative_slope=between(-0.5, 2))),
    *each("nn", "celu", with_options(unary(), alpha=between(0.25, 2))),
    *each("nn", "log1mexp", unary(0.1, 4)),
    *each("nn", "glu", lambda draw: Args(draw.tensor("x", (*blocks.batch(draw), 2 * draw.int("half", 1, 3))))),
    *each("nn", "log_softmax", portable.logits),
    *each("nn", "logsumexp logmeanexp", portable.reduced, ANY),
    *each("nn", "standardize", lambda draw: Args(draw.tensor("x", blocks.shape(draw, last=(3, 8))))),
]
