"""TensorFlow's registered gradient functions, and which of them run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from gradaudit.frameworks.tensorflow.private import GRADIENT_REGISTRY


def functions() -> dict[str, Any]:
    """By op type, without those that merely have a note that they have none."""
    return {name: entry["type"] for name, entry in GRADIENT_REGISTRY.items() if entry["type"] is not None}


@contextmanager
def recording() -> Iterator[set[str]]:
    ran: set[str] = set()

    def recorded(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def gradient(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            ran.add(name)
            return result

        return gradient

    originals = functions()
    for name, function in originals.items():
        GRADIENT_REGISTRY[name]["type"] = recorded(name, function)
    try:
        yield ran
    finally:
        for name, function in originals.items():
            GRADIENT_REGISTRY[name]["type"] = function
