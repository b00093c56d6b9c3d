"""Reparameterised samplers. They reject and retry, so the gradient is a convention: that of a fixed quantile.

Each op returns its sample's quantile plus its parameters, and so the rule is to hand the upstream gradient on.
"""

from collections.abc import Callable
from typing import Any

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue.blocks import WIDE
from gradaudit.ops.catalogue.lazy import tf
from gradaudit.ops.catalogue.tensorflow.shorthand import named
from gradaudit.ops.definition import Op
from gradaudit.ops.draw import Draw

_SEED = [1, 2]


def _gamma(name: str, sample: Callable[[Any], Any]) -> list[Op]:
    return named(
        f"random.{name}",
        lambda alpha: tf.math.igamma(alpha, sample(alpha)) + alpha,
        lambda draw: Args(draw.tensor("alpha", (draw.int("n", 1, 4),), 0.5, 4)),
        WIDE,
        gradient=lambda dy, alpha: dy,
    )


def _bounded(draw: Draw) -> Args:
    ranges = {"mean": (-1, 1), "deviation": (0.5, 2), "low": (-2, -0.25), "high": (0.25, 2)}
    shape = (draw.int("n", 1, 3),)
    return Args(*(draw.tensor(name, shape, *bounds) for name, bounds in ranges.items()))


def _truncated_normal(mean: Any, deviation: Any, low: Any, high: Any) -> Any:
    sample = tf.random.stateless_parameterized_truncated_normal(tf.shape(mean), _SEED, mean, deviation, low, high)
    at, start, end = (tf.math.erf((x - mean) / deviation / 2**0.5) for x in (sample, low, high))
    return (at - start) / (end - start) + mean + deviation + low + high


OPS = [
    *_gamma("gamma", lambda alpha: tf.random.gamma([], alpha, dtype=alpha.dtype)),
    *_gamma(
        "stateless_gamma", lambda alpha: tf.random.stateless_gamma(tf.shape(alpha), _SEED, alpha, dtype=alpha.dtype)
    ),
    *_gamma("stateless_gamma_v2", lambda a: tf.raw_ops.StatelessRandomGammaV2(shape=tf.shape(a), seed=_SEED, alpha=a)),
    *named("random.truncated_normal", _truncated_normal, _bounded, WIDE, gradient=lambda dy, *_: (dy,) * 4),
]
