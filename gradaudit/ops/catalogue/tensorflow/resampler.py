"""Bilinear resampling. TensorFlow no longer ships it, so this is a worked example with its own backward pass."""

from typing import Any

import numpy as np

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue import blocks
from gradaudit.ops.catalogue.lazy import tf
from gradaudit.ops.definition import Invalid, op
from gradaudit.ops.draw import Draw


def resample(data: Any, warp: Any) -> Any:
    """Sample `data` [B, H, W, C] at `warp` [B, ..., 2], which holds (x, y) in pixels. Outside the image is 0."""
    if data.shape.rank != 4 or warp.shape.rank < 2:
        raise ValueError(f"data must have rank 4 and warp at least rank 2, not {data.shape} and {warp.shape}")

    @tf.custom_gradient
    def apply(data: Any, warp: Any) -> Any:
        batch, height, width, channels = tf.unstack(tf.shape(data))
        points = tf.reshape(warp, [batch, -1, 1, 2])
        # Each point's four neighbours, as (x, y). Shapes from here on are [batch, point, neighbour, ...].
        offsets = tf.constant([[0, 0], [1, 0], [0, 1], [1, 1]], warp.dtype)
        floor = tf.stop_gradient(tf.floor(points))
        column, row = tf.unstack(tf.cast(floor + offsets, tf.int32), 2, -1)
        inside = (column >= 0) & (column < width) & (row >= 0) & (row < height)
        index = tf.where(inside, (tf.reshape(tf.range(batch), [-1, 1, 1]) * height + row) * width + column, 0)
        present = tf.expand_dims(tf.cast(inside, data.dtype), -1)
        values = tf.gather(tf.reshape(data, [-1, channels]), index) * present
        slopes = 2 * offsets - 1
        shares = 1 - offsets + slopes * (points - floor)
        weights = tf.multiply(*tf.split(shares, 2, -1))

        def backward(dy: Any) -> Any:
            dy = tf.reshape(dy, [batch, -1, 1, channels])
            to_data = tf.math.unsorted_segment_sum(dy * weights * present, index, batch * height * width)
            to_warp = tf.reduce_sum(dy * values, -1, keepdims=True) * slopes * tf.reverse(shares, [-1])
            return tf.reshape(to_data, tf.shape(data)), tf.reshape(tf.reduce_sum(to_warp, 2), tf.shape(warp))

        sampled = tf.reduce_sum(values * weights, 2)
        return tf.reshape(sampled, tf.concat([tf.shape(warp)[:-1], [channels]], 0)), backward

    return apply(data, warp)


def _reference(data: np.ndarray, warp: np.ndarray) -> np.ndarray:
    """Every pixel counts with a tent-shaped weight."""
    across, down = (np.maximum(1 - abs(warp[..., i, None] - np.arange(data.shape[2 - i])), 0) for i in (0, 1))
    return np.einsum("b...h,b...w,bhwc->b...c", down, across, data)


def _flat_data(draw: Draw) -> Args:
    return Args(draw.tensor("data", (1, 2, 2)), draw.tensor("warp", (1, 3, 2)))


@op(
    resample, reference=_reference, invalid=[Invalid("data of rank 3", _flat_data, ValueError, "rank 4")], tags=["core"]
)
def resampler(draw: Draw) -> Args:
    batch, height, width = draw.int("batch", 1, 2), draw.int("height", 1, 3), draw.int("width", 1, 3)
    points = [draw.int(f"points{i}", 1, 2) for i in range(draw.choice("grid_rank", [1, 0, 2]))]
    low, high = (-1.5, max(height, width) + 0.5) if blocks.flag(draw, "outside") else (0, min(height, width) - 0.5)
    return Args(
        draw.tensor("data", (batch, height, width, draw.int("channels", 1, 2))),
        draw.tensor("warp", (batch, *points, 2), low, high),
    )
