"""The situations. To add one, write its function, list it here, and put its name in `model.names`."""

from collections.abc import Callable
from typing import NamedTuple

from gradaudit.checks.situations import buffers, formats, partial_use, repeats, strides
from gradaudit.checks.situations.stage import Findings, Stage


class Situation(NamedTuple):
    play: Callable[[Stage], Findings]
    fails: tuple[str, ...]  # the kinds of finding that are failures; the others are warnings
    when: str  # a real program meets it
    fix: str
    explains: tuple[str, ...] | None = ()  # the later ones that a finding here makes moot; None for all

    @property
    def name(self) -> str:
        return self.play.__name__.replace("_", "-")


_WRONG, _EITHER = ("wrong",), ("wrong", "raised")

SITUATIONS = (
    Situation(
        buffers.overwrites_upstream,
        _WRONG,
        "in op(x) + h, as in a residual block, h needs the same upstream gradient afterwards",
        "store the result in a new tensor",
    ),
    Situation(
        buffers.overwrites_input,
        _WRONG,
        "the layer before may have saved that tensor for its own backward pass, and a later one may read it",
        "write into a new tensor, or declare the write, as with ctx.mark_dirty",
        explains=("second-backward",),
    ),
    Situation(
        buffers.unwritten,
        _WRONG,
        "memory is often clean in a test, and holds old tensors after a few training steps",
        "start from zeros, or write the masked and padded entries too",
        explains=None,
    ),
    Situation(
        strides.layout,
        _WRONG,
        "transpose, chunk and expand make such inputs, and cat and sum send such upstream gradients back",
        "pass each tensor's own strides to the kernel, or make it contiguous and save that copy",
    ),
    Situation(
        repeats.interleaved,
        _EITHER,
        "a shared layer, a siamese loss or a pipeline runs the op again before its backward pass",
        "keep what the backward pass needs with each call, and return gradients in new memory",
    ),
    Situation(
        repeats.second_backward,
        _WRONG,
        "several losses, a gradient penalty or a Jacobian go over one graph more than once",
        "only read what the forward pass saved",
    ),
    Situation(
        partial_use.frozen_input,
        _EITHER,
        "fine-tuning freezes some weights, and a first layer's input needs no gradient",
        "compute each gradient under its own condition",
    ),
    Situation(
        partial_use.unused_output,
        _EITHER,
        "a loss often ignores an output, such as a final state",
        "treat a missing upstream gradient as zeros, and keep the other outputs' share",
    ),
    Situation(
        repeats.accumulation,
        _WRONG,
        "backward() adds into .grad, and may keep the very tensor that it is given",
        "return each gradient in new memory, and do not also write it to .grad",
    ),
    Situation(
        buffers.output_changed,
        _WRONG,
        "y += residual and in-place activations change an output before the backward pass",
        "return a tensor of its own and not a view, and save outputs with save_for_backward",
    ),
    Situation(
        repeats.checkpoint,
        _WRONG,
        "activation checkpointing runs the forward pass again during the backward pass",
        "make both runs alike: draw from the framework's generator, read saved tensors once, keep the code traceable",
    ),
    Situation(
        formats.autocast,
        (),
        "mixed-precision training runs the forward pass under autocast, and the backward pass outside it",
        "use torch.amp.custom_fwd and custom_bwd, or cast what was saved to the upstream gradient's dtype",
    ),
    Situation(
        formats.upstream_scale,
        _WRONG,
        "loss scaling makes the upstream gradient that large, and a mean over many tokens that small",
        "multiply by the upstream gradient before any rounding to float16, and use no absolute threshold",
    ),
    Situation(
        formats.sparse_upstream,
        _EITHER,
        "a gather or an embedding lookup on the output sends IndexedSlices back",
        "start the gradient function with dy = tf.convert_to_tensor(dy)",
    ),
)
