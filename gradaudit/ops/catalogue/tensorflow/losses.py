"""Losses, from tf.nn and from Keras."""

from typing import Any

import numpy as np

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue import blocks, formulas
from gradaudit.ops.catalogue.blocks import WIDE, between, with_options
from gradaudit.ops.catalogue.lazy import keras, tf
from gradaudit.ops.catalogue.tensorflow.shorthand import each, named
from gradaudit.ops.definition import Op, Sampler
from gradaudit.ops.draw import Draw


def _pair(labels: tuple[float, float], outputs: tuple[float, float]) -> Sampler:
    def sampler(draw: Draw) -> Args:
        shape = blocks.shape(draw, 1, 2, last=(2, 4))
        return Args(draw.tensor("labels", shape, *labels), draw.tensor("outputs", shape, *outputs))

    return sampler


def _distribution(draw: Draw) -> Args:
    """Labels that sum to 1, as the op requires. Halves and quarters do so exactly in every dtype."""
    shape = blocks.shape(draw, 1, 2, last=(2, 4))
    labels = draw.rng("labels").multinomial(4, formulas.softmax(np.zeros(shape[-1])), shape[:-1]) / 4
    return Args(draw.given("labels", labels), draw.tensor("logits", shape))


def _classes(draw: Draw) -> Args:
    shape = blocks.shape(draw, 1, 3, last=(2, 4))
    return Args(draw.integers("labels", shape[:-1], 0, shape[-1] - 1), draw.tensor("logits", shape))


def _ctc(logits: Any, sparse: bool) -> Any:
    labels = tf.SparseTensor([[0, 0], [0, 1]], [1, 2], [1, 2]) if sparse else tf.constant([[1, 2]])
    return tf.nn.ctc_loss(labels, logits, None if sparse else [2], tf.shape(logits)[:1], blank_index=0)


def _keras(names: str, sampler: Sampler, **options: Any) -> list[Op]:
    def loss(name: str) -> Any:
        return lambda labels, outputs: getattr(keras.losses, name)(labels, outputs, **options)

    return [op for name in names.split() for op in named(f"keras.{name}", loss(name), sampler, ("float16", *WIDE))]


_SCORES, _PROBABILITIES = _pair((0, 1), (-3, 3)), _pair((0.05, 0.95), (0.05, 0.95))

OPS = [
    *each("nn.softmax_cross_entropy_with_logits", _distribution),
    *each("nn.sparse_softmax_cross_entropy_with_logits", _classes),
    *each("nn.sigmoid_cross_entropy_with_logits", _SCORES),
    *each("nn.weighted_cross_entropy_with_logits", with_options(_SCORES, pos_weight=between(0.5, 3))),
    *each("nn.log_poisson_loss", _pair((0, 4), (-1, 1))),
    *named(
        "ctc_loss",
        _ctc,
        lambda draw: Args(draw.tensor("logits", (draw.int("steps", 2, 3), 1, 3)), blocks.flag(draw, "sparse")),
        ("float32",),
    ),
    *_keras("mean_squared_error mean_absolute_error huber log_cosh cosine_similarity", _pair((-2, 2), (-2, 2))),
    *_keras("kl_divergence poisson categorical_crossentropy mean_squared_logarithmic_error", _PROBABILITIES),
    *_keras("binary_crossentropy binary_focal_crossentropy", _SCORES, from_logits=True),
    *_keras("sparse_categorical_crossentropy", _classes, from_logits=True),
]
