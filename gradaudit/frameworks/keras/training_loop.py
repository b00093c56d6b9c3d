"""Following Keras's optimisers, on any of its back ends."""

from functools import partial
from typing import Any

import keras

from gradaudit.frameworks.recording import call_sites
from gradaudit.frameworks.recording.loop import SAVING, Loop
from gradaudit.support.errors import is_hand_written
from gradaudit.support.patching import patch

_Scaler = keras.optimizers.LossScaleOptimizer


def follow(loop: Loop) -> None:
    patch(loop.undo, keras.optimizers.Optimizer, "__init__", partial(_made, loop))
    patch(loop.undo, keras.optimizers.Optimizer, "apply", partial(_apply, loop))
    patch(loop.undo, _Scaler, "apply", partial(_apply, loop))
    patch(loop.undo, _Scaler, "scale_loss", partial(_scale, loop))
    for name in ("save", "save_weights", "export"):
        patch(loop.undo, keras.Model, name, partial(loop.before, SAVING))


def _made(loop: Loop, original: Any, optimiser: Any, /, *args: Any, **kwargs: Any) -> None:
    original(optimiser, *args, **kwargs)
    if not isinstance(optimiser, _Scaler):
        loop.meet(optimiser, is_awaited=is_awaited(optimiser))


def is_awaited(optimiser: Any) -> bool:
    """While it is being made. `compile` makes one of its own, which a model with its own training step never uses."""
    maker = next(frame.f_code for frame in call_sites.frames() if frame.f_locals.get("self") is not optimiser)
    return is_hand_written(maker.co_filename)


def _apply(loop: Loop, original: Any, optimiser: Any, grads: Any, trainable_variables: Any = None) -> None:
    if not loop.is_due:
        original(optimiser, grads, trainable_variables)
    elif loop.recorder:
        variables = trainable_variables or optimiser._trainable_variables
        loop.recorder.on_turn([each.value if isinstance(each, keras.Variable) else each for each in variables])
    if loop.is_due or not isinstance(optimiser, _Scaler):  # which has called its inner one, or has backed off
        loop.turned(loop.meet(getattr(optimiser, "inner_optimizer", optimiser)))


def _scale(loop: Loop, original: Any, scaler: Any, loss: Any) -> Any:
    """A scaler's first steps overflow by design, until it has found its scale."""
    scale = scaler.dynamic_scale.value if scaler.built else scaler.initial_scale
    loop.loss_scale = lambda: float(keras.ops.convert_to_numpy(scale))
    return loss if loop.is_due else original(scaler, loss)
