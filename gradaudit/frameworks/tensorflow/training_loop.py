"""Following a TensorFlow script to each gradient that it takes."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

import tensorflow as tf

from gradaudit.frameworks.recording.loop import SAVING, Loop
from gradaudit.frameworks.recording.values import Value
from gradaudit.frameworks.tensorflow.private import could_possibly_record
from gradaudit.support.patching import patch, setting

if TYPE_CHECKING:
    from gradaudit.frameworks.tensorflow.recorder import TensorFlowRecorder


def follow(recorder: "TensorFlowRecorder", loop: Loop) -> None:
    def gradient(original: Any, tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any) -> Any:
        if (recorder.is_on and recorder.is_paused) or not tf.executing_eagerly():
            return original(tape, target, sources, *args, **kwargs)
        if recorder.current is not recorder.root or _is_nested(tape):
            return _derivative(recorder, partial(original, tape, target, sources, *args, **kwargs), target, sources)
        if not recorder.is_on:
            found = original(tape, target, sources, *args, **kwargs)
            loop.passed(recorder, ())
            return found
        found = recorder.backward(original, tape, target, sources, *args, **kwargs)
        loop.passed(recorder, (), recorder.is_sound)
        return found

    def watch(original: Any, tape: Any, tensor: Any) -> None:
        for each in tf.nest.flatten(tensor) if recorder.is_on else ():
            if isinstance(each, tf.Tensor) and not recorder.flow.find(each)[0]:
                recorder.flow.add(each, 0, Value())
        original(tape, tensor)

    patch(loop.undo, tf.GradientTape, "gradient", gradient)
    patch(loop.undo, tf.GradientTape, "watch", watch)
    for name in ("save", "write", "_write"):
        patch(loop.undo, tf.train.Checkpoint, name, partial(loop.before, SAVING))


def _derivative(recorder: "TensorFlowRecorder", take: Callable[[], Any], target: Any, sources: Any) -> Any:
    """One that the loss may hold. A layer that takes it is run again with it."""
    with setting(recorder, "is_paused", recorder.is_paused or bool(recorder.current.trace)):
        found = take()
    if not recorder.is_paused:
        with setting(recorder, "is_paused", True):
            recorder.on_derivative(
                *([*filter(recorder.is_float, tf.nest.flatten(it))] for it in (target, sources, found))
            )
    return found


def _is_nested(tape: Any) -> bool:
    """Whether another tape is watching, as for a gradient penalty."""
    with tape.stop_recording() if tape._recording else ExitStack():
        return could_possibly_record()
