"""A fused RMSNorm with a planted bug. docs/tutorial.md finds and fixes it."""

import tensorflow as tf

import gradaudit


@tf.custom_gradient
def fused_rms_norm(x, gain):
    inv = tf.math.rsqrt(tf.reduce_mean(x * x, -1, keepdims=True) + 1e-3)

    def backward(dy):
        dot = tf.reduce_mean(dy * gain * x, -1, keepdims=True)
        dx = inv * (dy * gain - x * inv * inv * dot)
        dgain = tf.reduce_mean(dy * x * inv, axis=0)
        return dx, dgain

    return x * inv * gain, backward


@gradaudit.op(fused_rms_norm)
def rms_norm(draw):
    rows, cols = draw.int("rows", 1, 6), draw.int("cols", 2, 8)
    return gradaudit.Args(draw.tensor("x", (rows, cols)), draw.tensor("gain", (cols,)))
