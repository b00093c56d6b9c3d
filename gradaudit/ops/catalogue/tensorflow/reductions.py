"""Reductions, scans and sorting."""

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue import blocks, portable
from gradaudit.ops.catalogue.blocks import ANY, WIDE_OR_COMPLEX, between, unary, with_options
from gradaudit.ops.catalogue.lazy import tf
from gradaudit.ops.catalogue.tensorflow.shorthand import each, named
from gradaudit.ops.draw import Draw


def _moments(draw: Draw) -> Args:
    shape = blocks.shape(draw, last=(2, 4))
    return Args(draw.tensor("x", shape), [blocks.axis(draw, len(shape))], keepdims=blocks.flag(draw, "keepdims"))


def _weighted_moments(draw: Draw) -> Args:
    shape = blocks.shape(draw, 1, 2, last=(2, 4))
    return Args(draw.tensor("x", shape), [len(shape) - 1], draw.tensor("weights", shape, 0.2, 2))


_along = blocks.along_axis((1, 5))
_scan = with_options(_along, exclusive=[False, True], reverse=[False, True])

OPS = [
    *each("reduce_sum reduce_mean reduce_prod math.reduce_euclidean_norm math.reduce_variance", portable.reduced, ANY),
    *each("reduce_max reduce_min reduce_logsumexp", portable.reduced),
    *each("math.reduce_std", portable.spread),
    *each("norm", with_options(_along, ord=[2, 1, 3, float("inf")]), WIDE_OR_COMPLEX),
    *each("cumsum math.cumprod", _scan, ANY),
    *each("math.cumulative_logsumexp", _scan),
    *each("sort", with_options(_along, direction=["ASCENDING", "DESCENDING"])),
    *each("math.top_k", portable.ranked),
    *named("nth_element", lambda x, k: tf.raw_ops.NthElement(input=x, n=k - 1), portable.ranked),
    *each("nn.isotonic_regression", with_options(_along, decreasing=[True, False])),
    *each("nn.moments", _moments),
    *each("nn.weighted_moments", _weighted_moments),
    *each("nn.l2_loss", unary()),
    *each("clip_by_norm", with_options(unary(min_rank=1), clip_norm=between(0.5, 3))),
    *named("clip_by_global_norm", lambda x, y: tf.clip_by_global_norm([x, y], 2.0), blocks.binary()),
]
