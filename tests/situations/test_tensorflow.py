"""Each op takes `faulty`, and is its own sound twin without it."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.eager.record import should_record_backprop

from gradaudit import check
from tests.helpers import normal, with_backward
from tests.situations.findings import QUIET, findings

X, W = (tf.constant(normal(4, 3, seed=seed), tf.float32) for seed in range(2))


def store(values, into):
    """What a C++ kernel does when it writes through an input's pointer."""
    tf.raw_ops.InplaceUpdate(x=into, i=tf.range(len(into)), v=values)
    return tf.identity(into)


def overwrites_upstream(faulty):
    return with_backward(tf.sin, lambda x, dy: store(dy * tf.cos(x), dy if faulty else tf.zeros_like(dy))), X


def overwrites_input(faulty):
    return with_backward(tf.sin, lambda x, dy: dy * store(tf.cos(x), x if faulty else tf.zeros_like(x))), X


def interleaved(faulty):
    latest = {}

    @tf.custom_gradient
    def sine(x):
        saved = latest if faulty else {}
        saved["slope"] = tf.cos(x)
        return tf.sin(x), lambda dy: dy * saved["slope"]

    return sine, X


def second_backward(faulty):
    @tf.custom_gradient
    def sine(x):
        slope = tf.cos(x)
        return tf.sin(x), lambda dy: store(dy * slope, slope if faulty else tf.zeros_like(x)) + 0

    return sine, X


def frozen_input(faulty):
    @tf.custom_gradient
    def product(x, w):
        saved = x if should_record_backprop([x if faulty else w]) else tf.zeros_like(x)
        return x * w, lambda dy: (dy * w, dy * saved)

    return product, X, W


def unused_output(faulty):
    @tf.custom_gradient
    def both(x):
        def backward(*upstream):
            dy, dstate = map(tf.convert_to_tensor, upstream)
            # TensorFlow sends zeros for an unused output.
            return 0 * x if faulty and not np.any(dstate) else dy * tf.cos(x) + dstate * 2 * x

        return (tf.sin(x), x * x), backward

    return both, tf.constant(normal(130, 80))  # too large for the full Jacobian, whose unit vectors would show it


def checkpoint(faulty):
    def sine(x):
        is_inference = not should_record_backprop([x])
        return store(tf.sin(x), x) if faulty and is_inference else tf.sin(x)

    return sine, X


def upstream_scale(faulty):
    return with_backward(tf.sin, lambda x, dy: (tf.clip_by_value(dy, -1e3, 1e3) if faulty else dy) * tf.cos(x)), X


def sparse_upstream(faulty):
    @tf.custom_gradient
    def sine(x):
        def backward(dy):
            if isinstance(dy, tf.IndexedSlices):
                scatter = tf.tensor_scatter_nd_update if faulty else tf.tensor_scatter_nd_add
                dy = scatter(tf.zeros_like(x), dy.indices[:, None], dy.values)
            return dy * tf.cos(x)

        return tf.sin(x), backward

    return sine, X


FAILURES = [overwrites_upstream, overwrites_input, interleaved, second_backward, frozen_input, unused_output]


@pytest.mark.parametrize("op", [*FAILURES, checkpoint, sparse_upstream, upstream_scale])
def test_a_fault_is_named_and_its_twin_is_quiet(op):
    name = op.__name__.replace("_", "-")
    assert findings(*op(faulty=True)) == ("fail", [name])
    assert findings(*op(faulty=False)) == QUIET
    assert np.array_equal(X, normal(4, 3).astype("float32"))


def test_a_gradient_function_that_cannot_take_slices_fails_unless_it_is_tensorflows_own():
    flip = tf.custom_gradient(lambda x: (x[::-1], lambda dy: dy[::-1]))
    assert findings(flip, X) == ("fail", ["sparse-upstream"])
    with tf.GradientTape() as tape:
        tape.watch(X)
        rows = tf.gather(tf.image.rgb_to_hsv(abs(X)), [0])
    with pytest.raises(TypeError, match="IndexedSlices"):
        tape.gradient(rows, X)
    assert findings(tf.image.rgb_to_hsv, abs(X)) == ("pass", ["sparse-upstream"])


def test_keras_layers_with_state_and_tied_weights_are_quiet():
    dense, norm = keras.layers.Dense(3), keras.layers.BatchNormalization()
    assert findings(lambda x: dense(norm(dense(x), training=True)), X) == QUIET


def test_a_compiled_case_meets_the_situations_too():
    assert check(*interleaved(faulty=True), execution="graph").diagnosis.patterns == ["interleaved"]
