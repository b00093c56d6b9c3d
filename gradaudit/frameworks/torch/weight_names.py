"""The names of a script's weights, when nothing says which module is its model."""

import gc
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from gradaudit.frameworks.recording import call_sites
from gradaudit.support.errors import is_users

_WRAPPERS = {"module", "_module", "_orig_mod", "_forward_module", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}


class Named(NamedTuple):
    name: str
    weight: Any
    source: str | None  # of the innermost hand-written layer that holds it


def of_models(trained: Sequence[Any]) -> dict[int, Named]:
    """By id, for these and for the other weights of the modules that hold them."""
    variables = {id(item): name for name, item in _variables()}
    roots, found = _roots(trained), dict[int, Named]()
    for number, root in enumerate(roots):
        labels = (variables.get(id(module)) for module in _unwrapped(root))
        prefix = next(filter(None, labels), f"model{number}") if len(roots) > 1 else ""
        for each in in_module(root):
            parts = [part for part in (prefix, *each.name.split(".")) if part and part not in _WRAPPERS]
            found.setdefault(id(each.weight), each._replace(name=".".join(parts)))
    for number, weight in enumerate(trained):
        found.setdefault(id(weight), Named(variables.get(id(weight), f"weight{number}"), weight, None))
    return found


def in_module(module: Any, path: str = "", source: str | None = None) -> Iterator[Named]:
    """A shared weight comes more than once."""
    forward = type(module).forward
    source = source if call_sites.is_stock(forward) else call_sites.of_function(forward)
    yield from (Named(path + name, weight, source) for name, weight in module.named_parameters(recurse=False))
    for name, child in module.named_children():
        yield from in_module(child, f"{path}{name}.", source)


def _roots(trained: Sequence[Any]) -> list[Any]:
    """As few outermost modules as hold them, in the order of their weights."""
    positions = {id(weight): position for position, weight in enumerate(trained)}
    # One that failed half way through its __init__ has no children.
    modules = [it for it in gc.get_objects() if issubclass(type(it), torch.nn.Module) and "_modules" in vars(it)]
    inner = {id(child) for module in modules for child in module.children()}
    holdings = [
        ({positions[id(weight)] for weight in module.parameters() if id(weight) in positions}, module)
        for module in modules
        if id(module) not in inner
    ]
    taken, roots = set[int](), dict[int, Any]()
    for held, module in sorted(holdings, key=lambda each: -len(each[0])):
        if held - taken:
            roots[min(held - taken)] = module
            taken |= held
    return [roots[position] for position in sorted(roots)]


def _unwrapped(module: Any) -> list[Any]:
    inner = next((child for name, child in module.named_children() if name in _WRAPPERS), None)
    return [module] if inner is None else [*_unwrapped(inner), module]


def _variables() -> Iterator[tuple[str, Any]]:
    for frame in call_sites.frames():
        if is_users(frame.f_code.co_filename):
            yield from {**frame.f_globals, **frame.f_locals}.items()
