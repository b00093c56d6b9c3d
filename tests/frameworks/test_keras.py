import keras
import numpy as np
import pytest
import tensorflow as tf

import gradaudit
from gradaudit import check
from tests.helpers import normal, tapped, times

X = normal(4, 3).astype("float32")


class Scale(keras.layers.Layer):
    """Multiplies by a gain, whose gradient is `error` times the true one in the dtype `only`."""

    def __init__(self, error=1.0, only=None, **options):
        super().__init__(**options)
        self.error, self.only = error, only

    def build(self, shape):
        self.gain = self.add_weight(shape=shape[-1:], initializer="random_normal", name="gain")

    def call(self, x):
        return x * tapped(tf.identity, times(self.error), self.only)(tf.convert_to_tensor(self.gain))


def test_an_unbuilt_layer_has_its_weights_audited():
    good = check(Scale(), X)
    assert (good.verdict, good.oracle, good.shapes) == ("pass", "float64", {"x": [4, 3], "gain": [3]})
    bad = check(Scale(1.001), X)
    assert (bad.verdict, bad.worst.input) == ("fail", "gain")


def test_a_variable_passed_as_an_input_does_not_give_two_zero_jacobians():
    layer = Scale(2.0)
    layer.build(X.shape)
    assert check(lambda _: layer(X), layer.gain).verdict == "fail"
    (theoretical,), (numerical,) = gradaudit.compute_gradient(lambda _: layer(X), [layer.gain])
    assert numerical.any()
    np.testing.assert_allclose(theoretical, 2 * numerical, atol=1e-6)


def test_mixed_float16_runs_in_float16():
    good = check(Scale(dtype="mixed_float16"), X)
    assert (good.verdict, good.dtype, good.oracle) == ("pass", "float16", "float64")
    assert check(Scale(1.05, "float16", dtype="mixed_float16"), X).verdict == "fail"


@pytest.mark.slow
def test_a_float32_layer_can_be_audited_in_float64():
    assert check(Scale(), X, dtype="float64").tolerance < 1e-9
    assert check(Scale(1 + 1e-8), X, dtype="float64").verdict == "fail"


@pytest.mark.slow
def test_a_model_with_dropout_is_judged_and_left_as_it_was():
    policy = "mixed_float16"

    def model(error):
        layers = [keras.layers.BatchNormalization(dtype=policy), Scale(error, dtype=policy)]
        return keras.Sequential([keras.Input((3,)), *layers, keras.layers.Dropout(0.4, seed=1, dtype=policy)])

    good, bad = model(1.0), model(1.05)
    before = [variable.numpy() for variable in good.variables]
    result = check(lambda x: good(x, training=True), X[:3])
    assert (result.verdict, result.oracle) == ("pass", "float64")
    assert all(np.array_equal(a, b.numpy()) for a, b in zip(before, good.variables, strict=True))
    assert [layer.dtype_policy.name for layer in good.layers] == [policy] * 3
    assert good(X).dtype == "float16"
    assert check(lambda x: bad(x, training=True), X[:3], wrt="scale/gain").verdict == "fail"


def test_wrt_and_frozen_weights():
    layer = Scale(2.0)
    assert check(layer, X, wrt="x").verdict == "pass"
    assert check(layer, X, wrt="gain").verdict == "fail"
    layer.trainable = False
    assert check(layer, X).verdict == "pass"


@pytest.mark.parametrize("execution", ["graph", "jit"])
def test_layers_can_be_compiled(execution):
    assert check(keras.layers.Dense(2, "tanh"), X, execution=execution).verdict == "pass"
    assert check(Scale(1.01), X, execution=execution).verdict == "fail"


class Recomputed(keras.layers.Layer):
    def __init__(self, error, **options):
        super().__init__(**options)
        self.norm = keras.layers.BatchNormalization(**options)
        self.scale = Scale(error, **options)

    def build(self, shape):
        self.norm.build(shape)
        self.scale.build(shape)

    def call(self, x):
        return tf.recompute_grad(lambda x: tf.sin(self.scale(self.norm(x, training=True))))(x)


class ByVariables(Scale):
    def call(self, x):
        @tf.custom_gradient
        def scale(x):
            def backward(dy, variables):
                (gain,) = variables
                return dy * tf.cast(gain, dy.dtype), [tf.cast(self.error * tf.reduce_sum(dy * x, 0), gain.dtype)]

            return x * self.gain, backward

        return scale(x)


@pytest.mark.parametrize(
    ("kind", "dtype", "execution"),
    [(Recomputed, None, "eager"), (Recomputed, "float16", "graph"), (ByVariables, None, "eager")],
)
@pytest.mark.slow
def test_weights_that_a_custom_gradient_reads_itself_are_audited(kind, dtype, execution):
    good, bad, x = kind(1.0), kind(1.1), X[:2, :1]
    good.build(x.shape)
    before = [variable.numpy() for variable in good.variables]
    assert check(good, x, dtype=dtype, execution=execution).verdict == "pass"
    assert all(np.array_equal(a, b.numpy()) for a, b in zip(before, good.variables, strict=True))
    found = check(bad, x, dtype=dtype, execution=execution).gradients
    assert [name.rpartition("/")[2] for name in found if found[name].verdict == "fail"] == ["gain"]


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (2, "fail")])
def test_a_weight_may_be_used_under_recompute_grad_and_beside_it(factor, verdict):
    class Shared(keras.layers.Layer):
        def build(self, shape):
            self.w = self.add_weight(shape=(3,), initializer="ones", name="w")

        def call(self, x):
            beside = tapped(tf.sin, times(factor))(tf.convert_to_tensor(self.w))
            return tf.recompute_grad(lambda x: x * self.w)(x) + beside

    assert check(Shared(), normal(2, 3), dtype="float32").gradients["w"].verdict == verdict
