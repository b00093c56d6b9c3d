"""`gradaudit locate` on scripts in Keras and in the libraries of JAX."""

import pytest

from tests.helpers import strict_json

KERAS = """
    import os, sys
    os.environ["KERAS_BACKEND"] = sys.argv[1]
    import keras, numpy as np

    class Gate(keras.Layer):
        def call(self, x):
            return x * (keras.ops.stop_gradient(x) if self.name == "late" else x)

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2), Gate(name="early"), Gate(name="late")])
    model.compile("sgd", "mse")
    model.fit(np.random.randn(8, 2), np.random.randn(8, 2), batch_size=4, verbose=0)
"""
GAN = """
    import keras, tensorflow as tf

    keras.utils.set_random_seed(0)
    maker, critic = (keras.layers.Dense(2, name=name) for name in ("maker", "critic"))
    for_maker, for_critic = keras.optimizers.SGD(), keras.optimizers.SGD()

    @tf.function
    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(tf.nn.softplus(critic(tf.stop_gradient(maker(x)))))
        for_critic.apply(tape.gradient(loss, critic.weights), critic.weights)
        with tf.GradientTape() as tape:
            score = critic(maker(x))
            loss = tf.reduce_mean(tf.concat([score, score * tf.stop_gradient(score)], 0))
        for_maker.apply(tape.gradient(loss, maker.weights), maker.weights)

    for _ in range(4):
        step(tf.random.normal((3, 2)))
"""
LINEN = """
    import flax.linen as nn, jax, optax

    class Gate(nn.Module):
        def __call__(self, x):
            return x * (jax.lax.stop_gradient(x) if self.name == "late" else x)

    class Net(nn.Module):
        @nn.compact
        def __call__(self, x):
            return Gate(name="late")(Gate(name="early")(nn.Dense(2)(x)))

    x, sgd = jax.numpy.eye(2), optax.sgd(0.1)
    scale, weights = jax.numpy.ones(3), Net().init(jax.random.key(0), x)
    states = sgd.init(scale), sgd.init(weights)
    sgd.update(jax.grad(lambda scale: (scale**2).sum())(scale), states[0])
    sgd.update(jax.grad(lambda weights: Net().apply(weights, x).sum())(weights), states[1])
"""
NNX = """
    import jax
    from flax import nnx

    class Gate(nnx.Module):
        def __call__(self, x):
            return x * jax.lax.stop_gradient(x)

    model = nnx.Sequential(nnx.Linear(2, 2, rngs=nnx.Rngs(0)), Gate())
    nnx.grad(lambda model: model(jax.numpy.eye(2)).sum())(model)
"""
EQUINOX = """
    import equinox as eqx, jax

    class Gate(eqx.Module):
        def __call__(self, x, key):
            return x * jax.lax.stop_gradient(x)

    model = eqx.nn.Sequential([eqx.nn.Linear(2, 2, key=jax.random.key(0)), Gate()])
    eqx.filter_grad(lambda model: jax.vmap(model)(jax.numpy.eye(2)).sum())(model)
"""
MAPPED = """
    import jax

    @jax.custom_gradient
    def cube(x):
        return x**3, lambda dy: 2.9 * x * x * dy

    def step(w):
        return jax.lax.pmean(jax.grad(lambda w: cube(w).sum())(w), "devices")

    jax.pmap(step, "devices")(jax.numpy.array([[0.5, -1.0]]))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("needs", "script", "args", "op", "line"),
    [
        ("tensorflow", KERAS, ["--", "tensorflow"], "late", 8),
        ("torch", KERAS, ["--step", 2, "--", "torch"], "late", 8),
        ("jax", KERAS, ["--", "jax"], "late", 8),
        ("tensorflow", GAN, ["--step", 2], "train.py", 15),
        ("flax", LINEN, [], "late", 6),
        ("flax", NNX, [], "layers.1", 7),
        ("equinox", EQUINOX, [], "layers.1", 6),
        ("jax", MAPPED, [], "cube", 5),
    ],
    ids=["keras-tensorflow", "keras-torch", "keras-jax", "gan", "linen", "nnx", "equinox", "pmap"],
)
def test_the_one_culprit(cli, needs, script, args, op, line):
    pytest.importorskip(needs)
    cli.write("train.py", script)
    done = cli("locate", "train.py", "--format", "json", *args, code=1, extras=needs != "tensorflow")
    failures = [result for result in strict_json(done.stdout)["results"] if result["verdict"] == "fail"]
    assert [(result["op"], result["source"]) for result in failures] == [(op, f"train.py:{line}")]


ESCAPE = """
    import math, sys, tensorflow as tf

    w, x = tf.Variable([0.3, -1.7]), tf.random.normal((3, 2), seed=0)
    with tf.GradientTape() as tape:
        y = tf.sin(w * x)
        size = float(tf.norm(y))
        loss = tf.reduce_mean(0.1 * y * x + tf.random.normal([2])) / (math.log1p(size) if "back" in sys.argv else 3.0)
    tape.gradient(loss, w)
"""


def test_a_number_that_comes_back_from_python_is_a_gap_in_tensorflow(cli):
    cli.write("train.py", ESCAPE)
    cli("locate", "train.py", code=0, loaded=["tensorflow"])
    done = cli("locate", "train.py", "--", "back", code=2, loaded=["tensorflow"])
    assert "may come back here" in " ".join(done.stdout.split())
