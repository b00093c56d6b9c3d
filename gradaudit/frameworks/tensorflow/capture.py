"""A TensorFlow job that is being compared runs eagerly, so that what Keras's optimisers get has values."""

from typing import Any

import tensorflow as tf

from gradaudit.frameworks.recording.capture import Capture
from gradaudit.support.patching import patch


def follow(capture: Capture) -> None:
    def run(original: Any, strategy: Any, /, *args: Any, **kwargs: Any) -> Any:
        if strategy.num_replicas_in_sync > 1:
            capture.refuse("under a tf.distribute strategy, the optimiser itself adds up the replicas' gradients")
        return original(strategy, *args, **kwargs)

    tf.config.run_functions_eagerly(True)
    patch(capture.undo, tf.distribute.Strategy, "run", run)
