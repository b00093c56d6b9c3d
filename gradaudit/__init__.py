"""gradaudit tells you whether your gradients are right.

The names in `__all__` are the public interface. Every submodule is private.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gradaudit.api import check, check_step, compute_gradient, locate
    from gradaudit.model.arguments import Args
    from gradaudit.model.result import Result
    from gradaudit.ops.definition import Invalid, op
    from gradaudit.ops.draw import Draw
    from gradaudit.stand_ins.jax import check_grads
    from gradaudit.stand_ins.torch import gradcheck, gradgradcheck
    from gradaudit.testing import assert_gradients, parametrize

__version__ = "0.2.0"
__all__ = [
    "Args",
    "Draw",
    "Invalid",
    "Result",
    "assert_gradients",
    "check",
    "check_grads",
    "check_step",
    "compute_gradient",
    "gradcheck",
    "gradgradcheck",
    "locate",
    "op",
    "parametrize",
]

# Loaded on first use, so that `gradaudit --help` does not wait for numpy.
_HOMES = {
    "Args": "model.arguments",
    "Draw": "ops.draw",
    "Invalid": "ops.definition",
    "Result": "model.result",
    "assert_gradients": "testing",
    "check": "api",
    "check_grads": "stand_ins.jax",
    "check_step": "api",
    "compute_gradient": "api",
    "gradcheck": "stand_ins.torch",
    "gradgradcheck": "stand_ins.torch",
    "locate": "api",
    "op": "ops.definition",
    "parametrize": "testing",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'gradaudit' has no attribute {name!r}")
    return getattr(import_module(f"gradaudit.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
