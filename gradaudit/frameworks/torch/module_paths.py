"""The modules that a PyTorch step calls: their paths, and what the step changes in them."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import filterfalse
from typing import Any

import torch

from gradaudit.frameworks import keras
from gradaudit.frameworks.recording import call_sites
from gradaudit.frameworks.recording.units import Unit
from gradaudit.frameworks.recording.values import Value
from gradaudit.frameworks.torch.tensors import is_frozen_wrapper
from gradaudit.support import reach
from gradaudit.support.errors import is_hand_written

_SMALL = 2**20  # elements; a larger weight is not copied against the chance that a forward pass writes into it


class Attributes:
    """Those of a module at one moment, with what its lists and dicts hold."""

    def __init__(self, module: Any) -> None:
        self.module, self._own = module, dict(vars(module))
        self._held = [(item, item.copy()) for item in self._own.values() if isinstance(item, list | dict)]
        self._generators = [(it, it.get_state()) for it in self._own.values() if isinstance(it, torch.Generator)]

    def put_back(self) -> None:
        vars(self.module).clear()
        vars(self.module).update(self._own)
        for container, items in self._held:
            container.clear()
            container.extend(items) if isinstance(container, list) else container.update(items)
        for generator, state in self._generators:
            generator.set_state(state)


def tensors_of(module: Any) -> list[Any]:
    """Its own that are no weights: buffers, and plain attributes."""
    plain = [item for item in vars(module).values() if isinstance(item, torch.Tensor) and not item.requires_grad]
    return list(filterfalse(is_frozen_wrapper, [*module.buffers(recurse=False), *plain]))


class Modules:
    def __init__(self, changes: ExitStack) -> None:
        self._changes = changes
        self._met: dict[int, Any] = {}
        self._holders: dict[int, tuple[str, Any]] = {}  # the modules that the user's code has a name for
        self.has_weights = False
        self.paths: dict[int, str] = {}  # of modules and weights, once they are named

    def meet_reached(self, step: Callable[..., Any], inputs: Sequence[Any]) -> None:
        """Before the step, which may change a module that it does not call."""
        for item, name, *_ in reach.walk([reach.Found(step), *map(reach.Found, inputs)]):
            if isinstance(item, torch.nn.Module):
                self._holders.setdefault(id(item), (name, item))
                self.has_weights |= any(weight.requires_grad for weight in item.parameters())
                for module in item.modules():
                    self.guard(module)
            elif isinstance(item, torch.Generator):
                self._changes.callback(item.set_state, item.get_state())
            elif isinstance(item, torch.Tensor):
                self.has_weights |= item.requires_grad

    def meet(self, module: Any, is_outermost: bool) -> Attributes | None:
        if not isinstance(module, torch.nn.Module):
            return None
        if is_outermost:
            self.meet_named()
            self._holders.setdefault(id(module), ("", module))
        self.guard(module)
        return None if _is_lazy(module) else Attributes(module)

    def meet_named(self) -> None:
        """Those that the running code has a variable for."""
        for frame in (frame for frame in call_sites.frames() if is_hand_written(frame.f_code.co_filename)):
            for name, item in [*frame.f_locals.items(), *frame.f_globals.items()]:
                if issubclass(type(item), torch.nn.Module):
                    self._holders.setdefault(id(item), (name, item))

    def weights(self) -> Iterator[Any]:
        found = (weight for module in self._met.values() for weight in module.parameters())
        return (weight for weight in found if not torch.nn.parameter.is_lazy(weight) and weight.is_leaf)

    def name(self, root: Unit, values: Sequence[Value], others: Sequence[Unit]) -> None:
        called = {id(unit.callee.target) for unit in [*root.walk(), *others]}
        used = called | {id(value.origin) for value in values if value.is_needed}
        holders = [(n, m) for n, m in self._holders.values() if not used.isdisjoint(map(id, _members(m)))]
        inner = {id(each) for _, module in holders for each in _members(module) if each is not module}
        outermost = [(name, module) for name, module in holders if id(module) not in inner]
        models = [module for _, module in outermost if sum(map(_is_module, _members(module))) > 1]
        paths: dict[int, str] = {}
        taken: Counter[str] = Counter()
        for name, module in outermost:
            module = getattr(module, "_orig_mod", module)  # of torch.compile
            is_the_model = len(models) == 1 and any(each is module for each in _members(models[0]))
            name = type(module).__name__ if is_the_model or name in ("", "self") else name
            taken[name] += 1
            name += f"#{taken[name]}" * (taken[name] > 1)
            prefix = "" if is_the_model else name
            members = _named_members(module, prefix)
            paths = {id(member): path or name for path, member in members} | paths
        for unit in root.walk():
            if unit.parent and unit.callee.kind == "layer":
                made_on_the_spot = f"{unit.parent.path}.{unit.callee.name}".lstrip(".")
                unit.path = paths.get(id(unit.callee.target), made_on_the_spot)
            elif unit.parent:
                unit.path = unit.parent.path
        for value in values:
            value.name = paths.get(id(value.origin), value.name)
        self.paths = paths

    def guard(self, module: Any) -> None:
        """A lazy module keeps the weights that it makes."""
        if id(module) in self._met or _is_lazy(module):
            return
        self._met[id(module)] = module
        self._changes.callback(Attributes(module).put_back)
        renormalises = getattr(module, "max_norm", None) is not None  # as an embedding may
        small = [weight for weight in module.parameters(recurse=False) if weight.numel() <= _SMALL or renormalises]
        for tensor in [*tensors_of(module), *filterfalse(is_frozen_wrapper, small)]:
            self._changes.callback(_put_back, tensor, tensor.detach().clone())


def _members(module: Any) -> list[Any]:
    return [item for _, item in _named_members(module, "")]


def _is_module(item: Any) -> bool:
    return isinstance(item, torch.nn.Module)


def _named_members(module: Any, prefix: str) -> Iterator[tuple[str, Any]]:
    """Keras has its own names, and holds its layers in private attributes."""
    if not keras.is_layer(module):
        yield from (*module.named_modules(prefix=prefix), *module.named_parameters(prefix=prefix))
        return
    yield from keras.members(module, prefix)


def _is_lazy(module: Any) -> bool:
    return any(map(torch.nn.parameter.is_lazy, [*module._parameters.values(), *module._buffers.values()]))


def _put_back(tensor: Any, before: Any) -> None:
    if tensor.shape != before.shape:
        tensor.data = before
        return
    with suppress(RuntimeError):  # it cannot be written into, as when it is expanded, so it has not been
        tensor.data.copy_(before)
