"""Activations."""

from gradaudit.ops.catalogue import formulas
from gradaudit.ops.catalogue.blocks import between, unary, with_options
from gradaudit.ops.catalogue.portable import logits
from gradaudit.ops.catalogue.tensorflow.shorthand import each

OPS = [
    *each("nn.softmax", logits, reference=formulas.softmax, tags=["core"]),
    *each("nn.relu6", unary(-2, 8, min_rank=1), reference=formulas.relu6, tags=["core"]),
    *each("nn.elu", unary(min_rank=1), reference=formulas.elu, tags=["core"]),
    *each("nn.selu", unary(min_rank=1), reference=formulas.selu, tags=["core"]),
    *each("nn.log_softmax", logits),
    *each("nn.crelu", unary(min_rank=1)),
    *each("nn.relu nn.softplus nn.softsign", unary(-4, 4)),
    *each("nn.silu", with_options(unary(-4, 4), beta=[1.0, 0.5, 2.0])),
    *each("nn.gelu", with_options(unary(-3, 3), approximate=[False, True])),
    *each("nn.leaky_relu", with_options(unary(), alpha=between(-0.5, 2))),
]
