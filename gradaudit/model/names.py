"""The vocabulary of dtypes, modes, executions, devices and tolerances, as users type it."""

import math
import re
from collections.abc import Iterable
from typing import Any

from gradaudit.support.errors import UsageError, unknown

REAL_DTYPES = ("float16", "bfloat16", "float32", "float64")
NUMPY_DTYPES = ("float32", "float64")  # of a numpy op that declares none
DTYPES = (*REAL_DTYPES, "complex64", "complex128")
FLOAT8 = ("float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz")  # of tensors, and never of a case
MODES = ("value", "reverse", "forward", "reverse-reverse", "forward-reverse", "forward-forward", "rejects")
EXECUTIONS = ("eager", "graph", "dynamic", "jit")
METHODS = ("jacobian", "probe")
AUTODIFFS = ("tensorflow", "torch", "jax")
BACKENDS = (*AUTODIFFS, "numpy")
DEVICE_KINDS = ("cpu", "gpu")
SITUATIONS = (
    *("overwrites-upstream", "overwrites-input", "unwritten", "layout", "interleaved", "second-backward"),
    *("frozen-input", "unused-output", "accumulation", "output-changed", "checkpoint", "autocast"),
    *("upstream-scale", "sparse-upstream"),
)
PATTERNS = (
    *("factor", "sign", "zero", "missing", "nan", "conjugate", "transpose", "detached", "tail", "nonlinear"),
    *("approximate", "sums", "precision", "stop-gradient", "ranks-differ", "nan-at-kink", "slope-at-kink"),
    *SITUATIONS,
)
WARNINGS = ("lost-digits", "nan-at-kink", "slope-at-kink", "constant", "memory", "rough-kernel", "quantised")

HIGHEST_ORDER = 6  # each order multiplies the cost
_OTHER_DEVICES = ("mps", "metal", "tpu", "xla", "xpu", "hpu", "npu", "mtia", "meta")
_TENSORFLOW_PREFIX = re.compile(r"^(/job:localhost)?(/replica:0)?(/task:0)?/?(device:)?")
_VALID = {"dtype": DTYPES, "mode": MODES, "execution": EXECUTIONS, "backend": BACKENDS, "method": METHODS}
_ALIASES = {
    "dtype": {
        **dict.fromkeys(["fp16", "f16", "half"], "float16"),
        **dict.fromkeys(["bf16"], "bfloat16"),
        **dict.fromkeys(["fp32", "f32", "float", "single"], "float32"),
        **dict.fromkeys(["fp64", "f64", "double"], "float64"),
        **dict.fromkeys(["c64", "cfloat"], "complex64"),
        **dict.fromkeys(["c128", "cdouble"], "complex128"),
    },
    "mode": {"vjp": "reverse", "backward": "reverse", "jvp": "forward"},
    "execution": {"xla": "jit"},
    "method": {},
    "backend": {"tf": "tensorflow", "pytorch": "torch", "np": "numpy"},
}


def canonical(kind: str, word: str) -> str:
    """The standard spelling of a dtype, mode, execution, method or back end."""
    name = word.strip().lower().replace("_", "-")
    name = _ALIASES[kind].get(name, name)
    if kind == "mode" and order(name) > HIGHEST_ORDER:
        raise UsageError(f"mode '{word.strip()}' is of order {order(name)}, and the limit is {HIGHEST_ORDER}")
    if name not in _VALID[kind] and not (kind == "mode" and order(name)):
        raise unknown(kind, word.strip(), _VALID[kind])
    return name


def order(mode: str) -> int:
    """Of the derivative that a mode judges, and 0 if it judges none."""
    words = mode.split("-")
    return len(words) if set(words) <= {"forward", "reverse"} else 0


def split(words: Iterable[str]) -> list[str]:
    """The items of a list option, given by commas, by repeats or both."""
    return [item.strip() for word in words for item in word.split(",") if item.strip()]


def canonical_list(kind: str, words: Iterable[str]) -> tuple[str, ...]:
    """A list option in standard spelling. `all` stays as it is: its meaning depends on the op."""
    items = ["all" if item.lower() == "all" else canonical(kind, item) for item in split(words)]
    if not items:
        raise UsageError(f"no {kind} given; choose from {', '.join(_VALID[kind])}")
    return tuple(dict.fromkeys(items))


def of_dtype(dtype: Any) -> str:
    """The name of a dtype given as text or as numpy's or a framework's own object."""
    return str(getattr(dtype, "name", None) or getattr(dtype, "__name__", dtype)).rpartition(".")[2]


def device(given: Any) -> str:
    """`cpu`, `gpu`, or either with an index, from text or from a framework's own device object."""
    word = _device_text(given)
    name = _TENSORFLOW_PREFIX.sub("", word.strip().lower()).replace("cuda", "gpu").removesuffix(":*")
    if name.partition(":")[0] in _OTHER_DEVICES:
        require_supported(name, f"device '{word}' was asked for")
    if not re.fullmatch(r"(cpu|gpu)(:\d+)?", name):
        raise unknown("device", word, ["cpu", "gpu", "gpu:0"])
    return name


def require_supported(device: str, context: str) -> None:
    if (kind := device.partition(":")[0]) not in DEVICE_KINDS:
        raise UsageError(f"{context}, and {kind} devices are not supported; gradaudit runs on cpu and gpu (CUDA)")


def _device_text(given: Any) -> str:
    if isinstance(given, str):
        return given
    if hasattr(given, "platform") and hasattr(given, "id"):  # JAX
        return f"{given.platform}:{given.id}"
    if hasattr(given, "device_type"):  # TensorFlow
        return given.to_string() if hasattr(given, "to_string") else str(given.name)
    if hasattr(given, "type") and hasattr(given, "index"):  # PyTorch
        return str(given)
    raise UsageError(f"device takes a name such as 'cpu' or 'gpu:1', or a framework's device object, not {given!r}")


def tolerance(bound: float) -> float:
    if not 0 <= bound < math.inf:
        raise UsageError(f"the tolerance must be a finite number that is not negative, not {bound}")
    return bound
