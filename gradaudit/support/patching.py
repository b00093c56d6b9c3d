"""Changing an attribute for a while."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_here = threading.local()


def patron() -> int | None:
    """The thread whose patches this one sees."""
    return getattr(_here, "patron", threading.get_ident())


@contextmanager
def acting_for(thread: int | None) -> Iterator[None]:
    before, _here.patron = patron(), thread
    try:
        yield
    finally:
        _here.patron = before


def patch(
    undo: ExitStack,
    owner: Any,
    name: str,
    replacement: Callable[..., Any],
    as_class: Any = None,
    in_every_thread: bool = False,
) -> None:
    """In this thread, until undone, `replacement(original, ...)` is called in place of a function or method.

    `as_class` is the original of a class method, as a function of the class.
    """
    original, thread = as_class or getattr(owner, name), patron()

    @functools.wraps(original)
    def either(*args: Any, **kwargs: Any) -> Any:
        is_ours = in_every_thread or patron() == thread
        return replacement(original, *args, **kwargs) if is_ours else original(*args, **kwargs)

    if name in vars(owner):
        undo.callback(setattr, owner, name, vars(owner)[name])
    else:
        undo.callback(delattr, owner, name)
    setattr(owner, name, classmethod(either) if as_class else either)


@contextmanager
def setting(owner: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
