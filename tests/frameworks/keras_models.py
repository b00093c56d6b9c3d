"""Run with KERAS_BACKEND set: prints what the checks say of some Keras models, as JSON."""

import json

import keras
import numpy as np
from keras import layers, ops

import gradaudit

X = np.random.default_rng(0).normal(size=(4, 2)).astype("float32")


@ops.custom_gradient
def doubled(w):
    return w * 1, lambda *given, upstream=None: 2 * (given[0] if upstream is None else upstream)


class Faulty(layers.Layer):
    def build(self, shape):
        self.w = self.add_weight(shape=(2, 3), name="w")

    def call(self, x):
        return ops.matmul(x, doubled(self.w * 1))


def summary(result):
    verdicts = {name: gradient.verdict for name, gradient in result.gradients.items()}
    return {"backend": result.backend, "verdict": result.verdict, "oracle": result.oracle, "gradients": verdicts}


def located(step, x):
    report = gradaudit.locate(lambda x: ops.sum(ops.sin(step(x))), x)
    return {"verdict": report.verdict}


def checked(step, x, **options):
    return summary(gradaudit.check(step, x, method="probe", **options))


def trained(first, audit=checked, **options):
    model = keras.Sequential([keras.Input((2,)), first, layers.BatchNormalization(), layers.Dropout(0.3, seed=1)])
    before = [variable.numpy().copy() for variable in model.variables]  # with the dropout's seed
    found = audit(lambda x: model(x, training=True), X, **options)
    is_same = all(np.array_equal(a, b.numpy()) for a, b in zip(before, model.variables, strict=True))
    return found | {"unchanged": is_same and bool(np.isfinite(ops.convert_to_numpy(model(X))).all())}


keras.utils.set_random_seed(0)
found = {
    "sound": trained(layers.Dense(3, "tanh")),
    "half": trained(layers.Dense(3, "tanh"), dtype="bfloat16"),
    "faulty": trained(Faulty()),
    "located": [trained(first, located) for first in (layers.Dense(3), Faulty())],
    "unbuilt": summary(gradaudit.check(layers.Dense(2), X)),
}
print(json.dumps(found))
