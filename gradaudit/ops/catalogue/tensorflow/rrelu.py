"""Randomised leaky ReLU. TensorFlow no longer ships it, so this is a worked example with its own backward pass."""

from typing import Any

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue import blocks
from gradaudit.ops.catalogue.lazy import tf
from gradaudit.ops.definition import Invalid, op
from gradaudit.ops.draw import Draw


def randomized_leaky_relu(
    x: Any, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, seed: int | None = None, rng: Any = None
) -> Any:
    """x where it is not negative, and a * x elsewhere. In training each a is uniform on [lower, upper)."""
    if lower > upper:
        raise ValueError(f"lower must not exceed upper, but {lower} > {upper}")
    if training and seed is not None and rng is not None:
        raise ValueError("give either seed or rng, not both")
    slopes = _slopes(x, lower, upper, training, seed, rng)

    @tf.custom_gradient
    def apply(x: Any) -> Any:
        factor = tf.where(x >= 0, tf.ones_like(x), slopes)
        return x * factor, lambda dy: dy * factor

    return apply(x)


def _slopes(x: Any, lower: float, upper: float, training: bool, seed: int | None, rng: Any) -> Any:
    # Drawn in float32 and then cast, because one seed gives different numbers in different dtypes.
    if not training:
        return tf.constant((lower + upper) / 2, x.dtype)
    if seed is not None:
        shares = tf.random.stateless_uniform(tf.shape(x), [seed, 0], alg="philox")
    else:
        shares = (rng or tf.random).uniform(tf.shape(x))
    return tf.cast(lower + (upper - lower) * tf.cast(shares, tf.float64), x.dtype)


def _reference(x: Any, lower: float, upper: float, training: bool, seed: int | None = None, rng: Any = None) -> Any:
    return tf.where(x >= 0, x, _slopes(x, lower, upper, training, seed, rng) * x)


def _reversed_bounds(draw: Draw) -> Args:
    return Args(draw.tensor("x", (3,)), lower=0.5, upper=0.25, training=blocks.flag(draw, "training"), seed=1)


def _two_sources(draw: Draw) -> Args:
    return Args(draw.tensor("x", (3,)), training=True, seed=1, rng=tf.random.Generator.from_seed(1))


@op(
    randomized_leaky_relu,
    reference=_reference,
    invalid=[
        Invalid("lower > upper", _reversed_bounds, ValueError, "lower must not exceed upper"),
        Invalid("seed and rng", _two_sources, ValueError, "not both"),
    ],
    tags=["core"],
)
def rrelu(draw: Draw) -> Args:
    x = draw.tensor("x", blocks.shape(draw))
    lower = draw.float("lower", 0, 0.5)
    bounds = {"lower": lower, "upper": draw.float("upper", lower, 0.99)}
    source = draw.choice("slopes", ["midpoint", "seed", "generator"])
    if source == "midpoint":
        return Args(x, **bounds, training=False)
    seed = draw.int("seed", 0, 1000)
    if source == "seed":
        return Args(x, **bounds, training=True, seed=seed)
    return Args(x, **bounds, training=True, rng=tf.random.Generator.from_seed(seed, alg="philox"))
