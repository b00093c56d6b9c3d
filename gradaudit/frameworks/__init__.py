"""A folder for each framework, beside the `interface` that they share. Each is imported only when it is needed."""

import importlib
import importlib.util
import sys
from collections.abc import Callable, Iterable
from functools import cache
from typing import TYPE_CHECKING, Any

from gradaudit.frameworks import keras
from gradaudit.model import names
from gradaudit.support import reach
from gradaudit.support.errors import UsageError

if TYPE_CHECKING:
    from gradaudit.frameworks.interface.backend import Backend
    from gradaudit.frameworks.interface.stepping import Stepper
    from gradaudit.frameworks.recording.loop import Loop
    from gradaudit.frameworks.recording.recorder import Recorder

DEFAULT = "tensorflow"  # which is always installed
# Those that take gradients or hold optimisers, with the module that follows each through a script.
LIBRARIES = {"keras": "keras.training_loop", "optax": "jax.optax_states", "flax.nnx": "jax.nnx_gradients"}
_BY_PACKAGE = {"tensorflow": "tensorflow", "torch": "torch", "jax": "jax", "jaxlib": "jax"}


def require(name: str) -> None:
    """Refuse, without importing anything, a framework that is not installed."""
    if importlib.util.find_spec(name) is None:
        extra = name if name == DEFAULT else f'".[{name}]"'
        raise UsageError(f"{name} is not installed; in the gradaudit checkout, run: pip install {extra}")


@cache
def load(name: str) -> "Backend":
    require(name)
    return importlib.import_module(f"{__name__}.{name}.backend").BACKEND


def recorder(name: str) -> "Recorder":
    if name not in names.AUTODIFFS:
        raise UsageError(f"{name} has no autodiff, so there is no step to record; use check with backward=")
    backend = load(name)
    return importlib.import_module(f"{__name__}.{name}.recorder").RECORDER(backend)


def stepper(step: Callable[[], Any], model: Any) -> "Stepper":
    if written_in([model]) != "torch":
        raise UsageError(f"model must be a torch.nn.Module, not {type(model).__name__}; in JAX, give the step to check")
    return importlib.import_module(f"{__name__}.torch.stepper").TorchStepper(step, model)


def follow(package: str, loop: "Loop") -> None:
    """A script has imported it."""
    if package in LIBRARIES:
        importlib.import_module(f"{__name__}.{LIBRARIES[package]}").follow(loop)
    else:
        recorder(package).follow(loop)


def of_module(name: str) -> str | None:
    """The back end that a module belongs to."""
    if (package := name.partition(".")[0]) != "keras":
        return _BY_PACKAGE.get(package)
    if (below := keras.framework()) not in names.AUTODIFFS:
        raise UsageError(f"Keras has no gradients on {below}; set KERAS_BACKEND to {' or '.join(names.AUTODIFFS)}")
    return below


def written_in(*groups: Iterable[Any], beside: Iterable[Any] = ()) -> str | None:
    """The framework that code is written in: that of the first tensor, layer, function or module that has one.

    It is looked for in what each of `groups` reaches, in their order, and then among the globals of the modules
    that the objects `beside` come from.
    """
    objects = [item for group in groups for item in reach.reached(group)]
    modules = [sys.modules.get(getattr(item, "__module__", None) or "") for item in beside]
    objects += [value for module in modules if module for value in vars(module).values()]
    for item in objects:
        homes = [kind.__module__ for kind in (item if isinstance(item, type) else type(item)).__mro__]
        if callable(item) or type(item).__name__ == "module":
            homes.append(getattr(item, "__module__", None) or getattr(item, "__name__", ""))
        for home in homes:
            if found := of_module(str(home)):
                return found
    return None
