"""What a function shows of itself: the names of its arguments, and the objects that it can get at."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import islice
from types import CodeType, ModuleType
from typing import Any, NamedTuple

from gradaudit.support.errors import is_hand_written, is_users, package_of

_NEAR, _DEPTH = 3, 8  # steps from a root, of which those into a list, tuple or dict are free
_MAX_ITEMS = 256  # a longer list or dict is data
_MAX_OBJECTS = 200_000
_ENTRY_POINTS = {"__call__", "forward", "call"}


class Place(NamedTuple):
    """Where an object is held, and can be exchanged for another."""

    get: Callable[[], Any]
    put: Callable[[Any], None]

    @classmethod
    def item(cls, container: Any, key: Any) -> "Place":
        return cls(lambda: container[key], lambda new: container.__setitem__(key, new))

    @classmethod
    def attribute(cls, owner: Any, name: str) -> "Place":
        """Past the owner's own `__setattr__`, which may refuse or wrap the value."""
        return cls(lambda: getattr(owner, name), lambda new: object.__setattr__(owner, name, new))

    def in_tuple(self, position: int) -> "Place":
        def put(new: Any) -> None:
            old = self.get()
            items = [*old[:position], new, *old[position + 1 :]]
            self.put(getattr(old, "_make", tuple)(items))

        return Place(lambda: self.get()[position], put)


class Found(NamedTuple):
    item: Any
    name: str = ""  # as the code would spell it
    place: Place | None = None
    is_near: bool = True  # a few steps away through closures, globals and containers alone


def walk(roots: Iterable[Found], *, every_attribute: bool = False) -> list[Found]:
    """The roots and what they hold, nearest first, once for each place.

    Of an object's attributes, it follows those that the code met on the way names, unless told to follow all.
    """
    return list(islice(_Walk(every_attribute).run(list(roots)), _MAX_OBJECTS))


def reached(roots: Iterable[Any]) -> list[Any]:
    return distinct(walk(map(Found, roots)))


def distinct(found: Iterable[Found]) -> list[Any]:
    return list({id(each.item): each.item for each in found}.values())


def parameter_names(fn: Callable[..., Any], count: int) -> list[str]:
    """What `fn` calls its first positional arguments."""
    return signature_names(_as_written(fn), count)


def parameters(fn: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Empty if they cannot be known."""
    return _signature(_as_written(fn))


def signature_names(fn: Callable[..., Any], count: int) -> list[str]:
    """The names in `fn`'s own signature, and x, or x0, x1 and so on, for those that it lacks."""
    given = [p.name for p in _signature(fn).values() if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)][:count]
    return given + [f"x{position}" if count > 1 else "x" for position in range(len(given), count)]


def _as_written(fn: Callable[..., Any]) -> Callable[..., Any]:
    """For a torch Function's `apply`, its `forward`."""
    owner = getattr(fn, "__self__", None)
    if not (isinstance(owner, type) and fn.__name__ == "apply" and hasattr(owner, "setup_context")):
        return fn
    forward = owner.forward  # type: ignore[attr-defined]
    takes_context = owner.setup_context.__module__ == "torch.autograd.function"
    return functools.partial(forward, None) if takes_context else forward


def _signature(fn: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    for method in ("call", "forward"):  # of a Keras layer, of a torch module
        fn = getattr(fn, method, fn)
    try:
        return dict(inspect.signature(fn).parameters)
    except (TypeError, ValueError):
        return {}


class _Walk:
    def __init__(self, every_attribute: bool) -> None:
        self.every_attribute = every_attribute
        self.named = set(_ENTRY_POINTS)
        self.opened: set[int] = set()
        self.seen: dict[int, Any] = {}  # holding the objects, so that their ids stay theirs

    def run(self, level: list[Found]) -> Iterator[Found]:
        for depth in range(_DEPTH + 1):
            fresh: list[Found] = []
            for found in (inner for outer in level for inner in self._opened(outer)):
                yield found if depth <= _NEAR else found._replace(is_near=False)
                if self._is_new(found.item):
                    fresh.append(found)
            self.named.update(name for f in fresh if inspect.isfunction(f.item) for name in _names(f.item.__code__))
            level = [held for found in fresh for held in self._held_by(found)]

    def _is_new(self, item: Any) -> bool:
        is_new, self.seen[id(item)] = id(item) not in self.seen, item
        return is_new

    def _opened(self, found: Found) -> Iterator[Found]:
        """It, and what is in it if it is a container."""
        yield found
        item, name, place, _ = found
        is_container = isinstance(item, tuple | list | dict) and (self.every_attribute or len(item) <= _MAX_ITEMS)
        if not is_container or id(item) in self.opened:
            return
        self.opened.add(id(item))
        for key in sorted(item, key=str) if isinstance(item, dict) else range(len(item)):
            home = place and place.in_tuple(key) if isinstance(item, tuple) else Place.item(item, key)
            yield from self._opened(Found(item[key], f"{name}[{key!r}]", home, found.is_near))

    def _held_by(self, found: Found) -> Iterator[Found]:
        item, name, _, is_near = found
        if isinstance(item, functools.partial):
            yield from (Found(part, name, None, is_near) for part in (item.func, item.args, item.keywords))
        elif inspect.ismethod(item):
            yield from (Found(part, "", None, is_near) for part in (item.__self__, item.__func__))
        elif inspect.isbuiltin(item) and isinstance(item.__self__, type):  # a class method in C
            yield Found(item.__self__, "", None, is_near)
        elif inspect.isfunction(item):
            yield from (Found(place.get(), key, place, is_near) for key, place in _variables(item))
        elif not isinstance(item, type):
            fields = [field.name for field in dataclasses.fields(item)] if dataclasses.is_dataclass(item) else []
            methods = list(self._methods(type(item)))
            for key, place in _attributes(item):
                if self.every_attribute or key in fields or key in self.named:
                    yield Found(place.get(), f"{name}.{key}".lstrip("."), place, is_near and key in fields)
            yield from (Found(method, is_near=False) for method in methods)

    def _methods(self, kind: type) -> Iterator[Any]:
        """The hand-written methods that the code so far names, and those that they name."""
        waiting = dict(_own_methods(kind))
        while called := [waiting.pop(key) for key in sorted(self.named & waiting.keys())]:
            self.named.update(name for method in called for name in _names(method.__code__))
            yield from called


@functools.lru_cache(maxsize=1024)
def _own_methods(kind: type) -> dict[str, Any]:
    members = {key: _unwrapped(value) for base in kind.__mro__[::-1] for key, value in vars(base).items()}
    return {key: m for key, m in members.items() if inspect.isfunction(m) and is_hand_written(m.__code__.co_filename)}


def _unwrapped(member: Any) -> Any:
    """By its type, since asking a lazy member for an attribute runs its code."""
    if type(member) is property:
        return member.fget
    return member.__func__ if type(member) in (staticmethod, classmethod) else member


def _variables(function: Any) -> Iterator[tuple[str, Place]]:
    code = function.__code__
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # not assigned yet
            _ = cell.cell_contents
            yield name, Place.attribute(cell, "cell_contents")
    first_default = code.co_argcount - len(function.__defaults__ or ())
    for position, name in enumerate(code.co_varnames[first_default : code.co_argcount]):
        yield name, Place.attribute(function, "__defaults__").in_tuple(position)
    yield from ((name, Place.item(function.__kwdefaults__, name)) for name in function.__kwdefaults__ or ())
    # A library's globals hold nothing of the user's, and following them is slow.
    if not package_of(code.co_filename):
        scope = function.__globals__
        yield from ((name, Place.item(scope, name)) for name in dict.fromkeys(_names(code)) if name in scope)


def _attributes(item: Any) -> Iterator[tuple[str, Place]]:
    if isinstance(item, ModuleType) and not is_users(vars(item).get("__file__") or ""):
        return
    with suppress(AttributeError):
        held = object.__getattribute__(item, "__dict__")
        yield from ((key, Place.item(held, key)) for key in list(held) if not str(key).startswith("__"))
    for key in getattr(type(item), "__slots__", ()):
        with suppress(AttributeError):  # not assigned yet
            if not key.startswith("__") and object.__getattribute__(item, key) is not None:
                yield key, Place.attribute(item, key)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
