"""Fake quantisation. The forward pass is a staircase, so gradients are held against the straight-through rule."""

from typing import Any

import numpy as np

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue import blocks
from gradaudit.ops.catalogue.lazy import tf
from gradaudit.ops.definition import Invalid, Op, op
from gradaudit.ops.draw import Draw

Array = np.ndarray
# Where zero falls between two levels, in steps. The range is then moved so that it falls on one.
_NUDGES = {"none": 0.0, "up": 0.25, "down": -0.25, "tie": 0.5}


def _nudged(low: Any, high: Any, num_bits: int, narrow_range: bool) -> tuple[Array, Array, Array]:
    """The bounds and the step, in float32 as the kernel computes them."""
    low, high, first, last = (np.asarray(v, np.float32) for v in (low, high, narrow_range, 2**num_bits - 1))
    step = (high - low) / (last - first)
    zero = np.floor(np.clip(first - low / step, first, last) + np.float32(0.5))
    return (first - zero) * step, (last - zero) * step, step


def _quantize(x: Array, min: Any, max: Any, num_bits: int, narrow_range: bool) -> Array:
    low, high, step = _nudged(min, max, num_bits, narrow_range)
    return np.floor((np.clip(x, low, high) - low) / step + 0.5) * step + low


def _straight_through(dy: Array, x: Array, min: Any, max: Any, num_bits: int, narrow_range: bool) -> tuple[Array, ...]:
    low, high, _ = _nudged(min, max, num_bits, narrow_range)
    others = tuple(range(x.ndim - np.ndim(min)))
    return dy * ((low <= x) & (x <= high)), (dy * (x < low)).sum(others), (dy * (x > high)).sum(others)


def _sample(draw: Draw, per_channel: bool) -> tuple[Any, Any, Any, dict[str, Any]]:
    options: dict[str, Any] = {
        "num_bits": draw.choice("num_bits", [8, 7]),
        "narrow_range": blocks.flag(draw, "narrow_range"),
    }
    shape = blocks.shape(draw, 1, 2, last=(1, 8))
    levels = 2 ** options["num_bits"] - 1 - options["narrow_range"]
    step = 2.0 ** -draw.int("step_bits", 0, 6)
    below_zero = draw.int("below_zero", 0, levels - 1) + (np.arange(shape[-1]) % 2 if per_channel else 0)
    minimum = -(below_zero + _NUDGES[draw.choice("nudge", list(_NUDGES))]) * step
    maximum = minimum + levels * step

    low, high, _ = _nudged(minimum, maximum, **options)
    rng = draw.rng("points")
    beside = np.where(rng.random(shape) < 0.5, low, high) + step * rng.choice([0, 0, -0.04, 0.04, -1, 1], shape)
    x = np.where(rng.random(shape) < 0.7, beside, rng.uniform(low, high, shape))
    return draw.given("x", x), minimum, maximum, options


def _with_variables(draw: Draw, per_channel: bool = False) -> Args:
    x, minimum, maximum, options = _sample(draw, per_channel)
    return Args(x, draw.given("min", minimum), draw.given("max", maximum), **options)


def _with_attributes(draw: Draw) -> Args:
    x, minimum, maximum, options = _sample(draw, False)
    return Args(x, float(minimum), float(maximum), **options)


def _non_scalar(bound: str) -> Invalid:
    def sampler(draw: Draw) -> Args:
        shapes = {"min": (), "max": (), bound: (2,)}
        limits = draw.tensor("min", shapes["min"], -2, -1), draw.tensor("max", shapes["max"], 1, 2)
        return Args(draw.tensor("gradients", (2,)), draw.tensor("x", (2,)), *limits)

    def gradient_op(*tensors: Any) -> Any:
        return tf.quantization.fake_quant_with_min_max_vars_gradient(*tensors)

    return Invalid(f"non-scalar {bound}", sampler, ("InvalidArgumentError", "ValueError"), target=gradient_op)


def _ranged(draw: Draw) -> Args:
    x = draw.tensor("x", blocks.shape(draw, 1, 2, last=(1, 8)), -2, 2)
    return Args(x, draw.tensor("min", (), -1.5, -0.5), draw.tensor("max", (), 0.5, 1.5))


def _inside(dy: Array, x: Array, low: Array, high: Array) -> tuple[Array, ...]:
    """The range is given no gradient."""
    return dy * ((low <= x) & (x <= high)), 0 * low, 0 * high


def _requantized(version: str) -> Op:
    """The older versions hand the upstream gradient on everywhere, also where they clip."""

    def target(x: Any, low: Any, high: Any) -> Any:
        kernel = getattr(tf.raw_ops, f"QuantizeAndDequantize{version}")
        return kernel(input=x, input_min=low, input_max=high, num_bits=8, range_given=True)

    def unclipped(dy: Array, x: Array, low: Array, high: Array) -> tuple[Array, ...]:
        return dy, 0 * low, 0 * high

    name, rule = f"quantize_and_dequantize_{version.lower()}", _inside if version == "V4" else unclipped
    return op(target, name=name, dtypes=blocks.WIDE, gradient=rule)(_ranged)


_PREFIX = "tensorflow:quantization.fake_quant_with_min_max"
_SHARED: dict[str, Any] = {"dtypes": ["float32"], "reference": _quantize, "tags": ["core"]}

OPS = [
    *map(_requantized, ["V2", "V3", "V4"]),
    op(
        f"{_PREFIX}_vars",
        name="fake_quant",
        gradient=_straight_through,
        invalid=[_non_scalar("min"), _non_scalar("max")],
        **_SHARED,
    )(_with_variables),
    op(
        f"{_PREFIX}_args",
        name="fake_quant_args",
        gradient=lambda *args, **options: _straight_through(*args, **options)[0],
        **_SHARED,
    )(_with_attributes),
    op(f"{_PREFIX}_vars_per_channel", name="fake_quant_per_channel", gradient=_straight_through, **_SHARED)(
        lambda draw: _with_variables(draw, per_channel=True)
    ),
]
