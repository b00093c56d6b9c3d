"""Keras layers, with respect to their inputs and weights."""

from typing import Any

from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue.blocks import BOTH
from gradaudit.ops.catalogue.lazy import keras
from gradaudit.ops.catalogue.tensorflow.shorthand import named
from gradaudit.ops.definition import Op
from gradaudit.ops.draw import Draw


def _apply(layer: Any, *inputs: Any, training: bool) -> Any:
    return layer(*inputs, training=training)


def _layer(name: str, shapes: list[tuple[int, ...]], *args: Any, **options: Any) -> list[Op]:
    """An option given as a list is drawn from it."""

    def sampler(draw: Draw) -> Args:
        drawn = {key: draw.choice(key, value) if isinstance(value, list) else value for key, value in options.items()}
        training = drawn.pop("training", False)
        policy = "mixed_float16" if draw.dtype == "float16" else draw.dtype
        layer = getattr(keras.layers, name)(*args, **drawn, dtype=policy)
        batch = draw.int("batch", 1, 2)
        if name == "Embedding":
            return Args(layer, draw.integers("x", (batch, 3), 0, args[0] - 1), training=training)
        inputs = [draw.tensor(f"x{position or ''}", (batch, *shape)) for position, shape in enumerate(shapes)]
        return Args(layer, *inputs, training=training)

    return named(f"keras.{name}", _apply, sampler, ("float16", "float32"))


_PADDINGS = ["valid", "same"]

OPS = [
    *_layer("Dense", [(3,)], 2, activation=[None, "relu", "tanh"], use_bias=BOTH),
    *_layer("Conv1D", [(3, 2)], 1, 2, padding=[*_PADDINGS, "causal"]),
    *_layer("Conv2D", [(3, 2, 1)], 2, 2, padding=_PADDINGS, strides=[1, 2]),
    *_layer("Conv2DTranspose", [(2, 2, 1)], 1, 2, padding=_PADDINGS, strides=[1, 2]),
    *_layer("Embedding", [], 4, 2),
    *_layer("Dropout", [(5,)], rate=[0.25, 0.5], training=True),
    *_layer("PReLU", [(3,)], alpha_initializer="random_normal"),
    *_layer("BatchNormalization", [(3, 2)], training=BOTH),
    *_layer("LayerNormalization", [(4,)], center=BOTH),
    *_layer("GroupNormalization", [(2, 2)], groups=[1, 2]),
    *_layer("RMSNormalization", [(4,)]),
    *_layer("GlobalAveragePooling1D", [(3, 2)]),
    *_layer("UpSampling2D", [(2, 2, 1)], interpolation=["nearest", "bilinear"]),
    *_layer("MultiHeadAttention", [(2, 2), (2, 2)], 1, 1, use_bias=False),
    *_layer("SimpleRNN", [(2, 1)], 1, unroll=True),
    *_layer("GRU", [(2, 1)], 1, unroll=True, reset_after=BOTH),
    *_layer("LSTM", [(2, 1)], 1, unroll=True),
]
