"""A step with a wrong gradient and a stop, on which the recorder shows that its hooks still fire."""

from typing import Any

import keras
import tensorflow as tf

# On another framework, a layer is no part of a TensorFlow step.
UNITS = {"gradient", "layer"} if keras.backend.backend() == "tensorflow" else {"gradient"}


@tf.custom_gradient
def _doubled(x: Any) -> Any:
    return tf.identity(x), lambda dy: 2 * dy


def step(x: Any) -> Any:
    y = keras.layers.ReLU(name="planted")(_doubled(x)) if "layer" in UNITS else _doubled(x)
    return tf.reduce_sum(y * tf.stop_gradient(x))
