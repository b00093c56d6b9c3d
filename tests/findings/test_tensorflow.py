import numpy as np
import pytest
import tensorflow as tf

from tests.findings.pages import Page, differences, slope

PAGE = Page("tensorflow")
pytestmark = pytest.mark.skipif(not tf.__version__.startswith("2.22."), reason="the page describes TensorFlow 2.22")

# Where the function's own differences say nothing: a staircase has a rule, a sampler that rejects has jumps, and this
# slope is lost in float32.
CLOSED_FORMS = {
    "`stateless_parameterized_truncated_normal`, for its mean and deviation": 0,
    "Fake quantisation in forward mode": [1],
    "`numpy.sinc` near 0 in float32": -(np.pi**2) / 3,
}
STEP = 2**-6


def grad(f, x, dtype=None):
    def total(x):
        return tf.reduce_sum(tf.cast(tf.math.real(f(tf.constant(x))), tf.float64))

    return tf.constant(differences(total, np.asarray(tf.constant(x, tf.float64 if dtype else None)), STEP))


@PAGE.each
def test_the_reproduction(title, code, gives, right):
    PAGE.reproduce(code, gives, right, lambda got: tf.convert_to_tensor(got).numpy())


@PAGE.each
def test_the_right_value(title, code, gives, right):
    PAGE.confirm(
        code, right, CLOSED_FORMS.get(title), grad=grad, jvp=lambda f, x: slope(f, x, tf.ones_like(x), 2 * STEP)
    )
