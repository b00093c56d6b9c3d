"""The vocabulary of dtypes, modes, executions, devices and tolerances, as users type it."""

import math
import re
from collections.abc import Iterable
from typing import Any

from gradaudit.model.errors import UsageError, unknown

REAL_DTYPES = ("float16", "bfloat16", "float32", "float64")
DTYPES = (*REAL_DTYPES, "complex64", "complex128")
MODES = ("value", "reverse", "forward", "reverse-reverse", "forward-reverse", "forward-forward", "rejects")
EXECUTIONS = ("eager", "graph", "dynamic", "jit")
BACKENDS = ("tensorflow", "torch", "jax")
SITUATIONS = (
    *("overwrites-upstream", "overwrites-input", "unwritten", "layout", "interleaved", "second-backward"),
    *("frozen-input", "unused-output", "accumulation", "output-changed", "checkpoint", "autocast"),
    *("upstream-scale", "sparse-upstream"),
)
PATTERNS = (
    *("factor", "sign", "zero", "missing", "nan", "conjugate", "transpose", "detached", "tail", "nonlinear"),
    *("approximate", "sums", "precision"),
    *SITUATIONS,
)
WARNINGS = ("lost-digits", "nan-at-kink", "constant", "memory")

_VALID = {"dtype": DTYPES, "mode": MODES, "execution": EXECUTIONS, "backend": BACKENDS}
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
    "backend": {"tf": "tensorflow", "pytorch": "torch"},
}


def canonical(kind: str, word: str) -> str:
    """The standard spelling of a dtype, mode, execution or back end."""
    name = word.strip().lower().replace("_", "-")
    name = _ALIASES[kind].get(name, name)
    if name not in _VALID[kind]:
        raise unknown(kind, word.strip(), _VALID[kind])
    return name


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


def device(word: str) -> str:
    """`cpu`, `gpu`, or either with an index."""
    name = word.strip().lower().removeprefix("/").replace("cuda", "gpu")
    if not re.fullmatch(r"(cpu|gpu)(:\d+)?", name):
        raise unknown("device", word, ["cpu", "gpu", "gpu:0"])
    return name


def tolerance(bound: float) -> float:
    if not 0 <= bound < math.inf:
        raise UsageError(f"the tolerance must be a finite number that is not negative, not {bound}")
    return bound
