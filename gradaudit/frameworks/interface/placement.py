"""Where a call runs if its caller names no device: where the framework would have run it."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gradaudit.frameworks.interface.backend import Backend
from gradaudit.model import dtypes, names
from gradaudit.support import reach
from gradaudit.support.errors import UsageError
from gradaudit.support.reach import Found

_HOST = "cpu:0"


def locate(backend: Backend, fn: Callable[..., Any], inputs: Sequence[Any]) -> str:
    """The device of the float inputs and the weights; else of the enclosing scope; else of any other tensor."""
    context = backend.context
    tied: dict[str, str] = {}  # each device, with the name of something on it
    loose: dict[str, str] = {}
    for name, tensor, is_audited in _tensors(backend, fn, inputs):
        is_judged = is_audited and dtypes.is_inexact(names.of_dtype(tensor.dtype))
        for home in context.homes(tensor):
            if is_judged and not context.follows(tensor):
                tied.setdefault(home, name)
            elif home != _HOST and (is_judged or home.startswith(names.DEVICE_KINDS)):
                loose.setdefault(home, name)
    scope = None if tied else context.scope()
    found = tied or ({scope: "the enclosing device scope"} if scope else loose)
    for home, name in found.items():
        names.require_supported(home, f"{name} is on {home}")
    if len(tied) > 1:
        places = " and ".join(f"{name} is on {home}" for home, name in tied.items())
        raise UsageError(f"{places}; put them on one device, or have check move them with device=")
    return next((home for home in found if home != _HOST), "cpu")


def _tensors(backend: Backend, fn: Callable[..., Any], inputs: Sequence[Any]) -> Iterator[tuple[str, Any, bool]]:
    """Each tensor that the call can get at, with a name, and whether it is an input or a weight."""
    roots = [Found(fn)]
    for name, item in zip(reach.parameter_names(fn, len(inputs)), inputs, strict=True):
        for path, leaf in backend.flatten(item)[0]:
            if backend.is_tensor(leaf):
                yield name + path, leaf, True
            elif not hasattr(leaf, "shape"):
                roots.append(Found(leaf, name + path))
    for item, name, *_ in reach.walk(roots):
        if backend.is_tensor(item):
            yield name, item, backend.can.is_variable(item) or backend.can.wants_gradient(item)
        else:
            yield from ((f"a weight of {name or 'fn'}", weight, True) for weight in backend.context.weights(item))
