"""The global switches that decide how precisely PyTorch multiplies, and which code it runs.

TF32 has two interfaces, `allow_tf32` and `fp32_precision`. Reading the older one raises while they disagree, and
PyTorch's own code reads both, so both are set here. The private accessors also work after `disable_global_flags`.
"""

import os
import sys
import warnings
from contextlib import ExitStack, suppress

import torch

from gradaudit.frameworks.torch.private import (
    get_fp32_precision,
    set_cudnn_benchmark,
    set_cudnn_tf32,
    set_fp32_precision,
)

_MATMUL = [("cuda", "matmul"), ("mkldnn", "matmul")]
_CUDNN = [("cuda", "conv"), ("cuda", "rnn")]
_REDUCTIONS = ("allow_fp16_reduced_precision_reduction", "allow_bf16_reduced_precision_reduction")


def pin_matmul(tf32: bool, undo: ExitStack) -> None:
    """On a CPU too, where "medium" precision lets oneDNN multiply float32 in bfloat16."""
    _save(_MATMUL, undo)
    _set(_MATMUL, "ieee")  # which no value of the older switch contradicts
    with warnings.catch_warnings(action="ignore"):  # PyTorch 2.9.0 warns, once, of the older switch
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("high" if tf32 else "highest")


def pin_cuda(tf32: bool, undo: ExitStack) -> None:
    precision = "tf32" if tf32 else "ieee"
    _save([("cuda", "all"), *_CUDNN], undo)
    undo.callback(set_cudnn_tf32, _cudnn_allows_tf32())
    set_cudnn_tf32(tf32)
    _set([("cuda", "all"), *_CUDNN], precision)

    # Autotuning picks algorithms by their timing, so it would give a replay other numbers.
    undo.callback(set_cudnn_benchmark, torch.backends.cudnn.benchmark)
    set_cudnn_benchmark(False)
    matmul = torch.backends.cuda.matmul
    for name in (*_REDUCTIONS, "allow_fp16_accumulation"):
        allowed, split = getattr(matmul, name), getattr(matmul, f"{name}_split_k", None)
        undo.callback(setattr, matmul, name, allowed if split is None else (allowed, split))
        setattr(matmul, name, False)

    # Triton's `tl.dot` ignores all of the above.
    if "TRITON_F32_DEFAULT" not in os.environ:
        undo.callback(os.environ.pop, "TRITON_F32_DEFAULT", None)
        os.environ["TRITON_F32_DEFAULT"] = precision


def pin_full_precision(undo: ExitStack) -> None:
    """On whichever devices are in use."""
    pin_matmul(False, undo)
    if torch.cuda.is_initialized():
        pin_cuda(False, undo)


def may_have_compiled() -> bool:
    """Without importing the compiler, which takes seconds."""
    return "torch._dynamo.eval_frame" in sys.modules


def run_eagerly(undo: ExitStack) -> None:
    if may_have_compiled():
        undo.enter_context(torch.compiler.set_stance("force_eager"))


def as_for_backward(undo: ExitStack) -> None:
    """For a backward pass of ours. It stays in this thread, where a GPU's would not see what we have patched."""
    undo.enter_context(torch.autograd.set_multithreading_enabled(False))
    for kind in ("cpu", "cuda"):
        undo.callback(torch.set_autocast_enabled, kind, torch.is_autocast_enabled(kind))
        torch.set_autocast_enabled(kind, False)


def _cudnn_allows_tf32() -> bool:
    _set(_CUDNN, "tf32")
    with suppress(RuntimeError):  # the older switch disagrees
        return torch.backends.cudnn.allow_tf32
    return False


def _set(levels: list[tuple[str, str]], precision: str) -> None:
    for level in levels:
        set_fp32_precision(*level, precision)


def _save(levels: list[tuple[str, str]], undo: ExitStack) -> None:
    """Parents go first, since a level that is "none" takes its parent's value."""
    for level in reversed(levels):
        undo.callback(_restore, level, get_fp32_precision(*level))


def _restore(level: tuple[str, str], precision: str) -> None:
    """A value cannot be told from an inherited one, so the level follows its parent wherever that gives the same."""
    _set([level], "none")
    if get_fp32_precision(*level) != precision:
        _set([level], precision)
