"""A compiled op. Run build.py, then: gradaudit run examples/cpp_op/audit.py"""

from pathlib import Path

import tensorflow as tf

import gradaudit

library = tf.load_op_library(str(Path(__file__).resolve().with_name("soft_clip.so")))


@tf.RegisterGradient("SoftClip")
def _gradient(op, dy):
    return library.soft_clip_grad(op.inputs[0], dy)


# With no float64 kernel and no reference, differences are taken in float32.
@gradaudit.op(library.soft_clip, dtypes=["float16", "float32"])
def soft_clip(draw):
    return gradaudit.Args(draw.tensor("x", (draw.int("rows", 1, 4), draw.int("cols", 1, 9))))
