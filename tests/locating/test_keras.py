import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import gradaudit
from tests.helpers import normal

X = normal(3, 2).astype("float32")


def squaring(share):
    @tf.custom_gradient
    def square(x):
        return x * x, lambda dy: share * 2 * x * dy

    return square


class Own(keras.Layer):
    def __init__(self, code, inner=None, **options):
        super().__init__(**options)
        self.code, self.inner = code, inner

    def call(self, x):
        return self.code(self, x)


def around(*middle, dtype=None):
    keras.utils.set_random_seed(0)
    return keras.Sequential([layers.Dense(2, dtype=dtype), *middle, layers.Dense(1, dtype=dtype)])


def locate(model, wrap=lambda step: step):
    return gradaudit.locate(wrap(lambda x: tf.reduce_mean(tf.cast(model(x, training=True), "float32") ** 2)), X)


def blamed(report):
    return [culprit.op for culprit in report.culprits]


@pytest.mark.slow
def test_a_sound_model_passes_and_is_left_as_it_was():
    model = around(layers.BatchNormalization(name="norm"), layers.Dropout(0.4), layers.Activation(squaring(1)))
    model(X)
    before = [variable.numpy().copy() for variable in model.variables]
    report = locate(model, tf.function)
    assert (report.verdict, report.unaudited) == ("pass", {})
    assert next(result for result in report.results if result.op == "norm").gradients.keys() == {
        "inputs",
        "gamma",
        "beta",
    }
    np.testing.assert_equal([variable.numpy() for variable in model.variables], before)
    assert not tf.config.functions_run_eagerly()


@pytest.mark.parametrize(("dtype", "share"), [("float32", 0.5), ("mixed_bfloat16", 0.999)])
def test_a_custom_gradient_is_named(dtype, share):
    report = locate(around(layers.Activation(squaring(share), name="fused", dtype=dtype), dtype=dtype))
    assert blamed(report) == ["fused: square"]


def test_a_fault_inside_recompute_grad():
    inner = layers.Activation(squaring(0.5), name="inner")
    outer = Own(lambda self, x: tf.sin(tf.recompute_grad(self.inner)(x)), inner, name="outer")
    assert blamed(locate(around(outer))) == ["outer.inner: square"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        lambda self, x: x + self.inner(tf.stop_gradient(x)),
        lambda self, x: self.inner(x) / keras.ops.stop_gradient(tf.norm(x)),
    ],
)
def test_a_stop_gradient_is_traced_to_its_line(code):
    (culprit,) = locate(around(Own(code, layers.Dense(2), name="own"))).culprits
    assert (culprit.op, culprit.source.rpartition(":")[2]) == ("own", str(code.__code__.co_firstlineno))


@pytest.mark.slow
@pytest.mark.parametrize(("rows", "is_culprit"), [(2300, False), (6000, True)])
def test_a_stock_kernel_that_sums_in_half_precision_is_a_culprit_once_no_digit_is_left(rows, is_culprit):
    # TensorFlow sums the gradient of a gather in its own dtype, and float16 stalls at 2,048.
    layer = layers.Embedding(1, 1, dtype="float16", name="embed")
    report = gradaudit.locate(lambda ids: tf.reduce_sum(tf.cast(layer(ids), "float32")), np.zeros(rows, "int32"))
    warned = [notice.name for result in report.results for notice in result.warnings]
    assert (blamed(report), warned) == ((["embed"], []) if is_culprit else ([], ["rough-kernel"]))


def test_a_nan():
    length = Own(lambda self, x: x * tf.sqrt(tf.square(x * [[0], [1], [1]])), name="length")
    assert blamed(locate(around(layers.Activation("tanh"), length))) == ["length"]


@pytest.mark.slow
def test_masks_and_a_functional_model():
    ids = keras.Input((3,), dtype="int32")
    hidden = layers.Embedding(4, 2, mask_zero=True)(ids)
    hidden = layers.GlobalAveragePooling1D()(layers.SimpleRNN(2, return_sequences=True)(hidden))
    model = keras.Model(ids, hidden * keras.ops.sin(hidden))
    report = gradaudit.locate(lambda ids: tf.reduce_sum(model(ids)), np.array([[1, 2, 0], [3, 0, 0]], "int32"))
    assert (report.verdict, report.unaudited) == ("pass", {})


@pytest.mark.parametrize(("scale", "want"), [(lambda w: w, []), (tf.stop_gradient, ["step"])])
def test_plain_variables(scale, want):
    weight = tf.Variable([0.5, -1.5])

    def step(x):
        return tf.reduce_sum(squaring(1)(x * weight) * scale(weight))

    report = gradaudit.locate(step, X)
    assert (blamed(report), report.verdict) == (want, "fail" if want else "pass")
    np.testing.assert_equal(weight.numpy(), [0.5, -1.5])
