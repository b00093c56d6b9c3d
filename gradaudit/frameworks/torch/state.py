"""PyTorch modules, loose weights and generators as pure functions of their weights."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch

from gradaudit.frameworks import keras
from gradaudit.frameworks.interface.capabilities import State, WarmUp, Weight
from gradaudit.frameworks.interface.rebinding import Rebinding
from gradaudit.frameworks.torch.context import CONTEXT
from gradaudit.frameworks.torch.tensors import is_frozen_wrapper, is_inexact
from gradaudit.model import dtypes, names
from gradaudit.support import reach
from gradaudit.support.reach import Found, Place


def state_of(roots: list[Found], free_weights: Sequence[Any], warm_up: WarmUp) -> State:
    if not keras.runs_on("torch"):
        return _Modules(roots, free_weights, warm_up)
    from gradaudit.frameworks.keras.state import KerasState, Together

    layers, modules = KerasState("torch", roots, warm_up), _Modules(roots, free_weights, warm_up)
    return modules if layers.is_idle else Together(layers, modules)


class _Modules(Rebinding):
    def __init__(self, roots: list[Found], free_weights: Sequence[Any], warm_up: WarmUp) -> None:
        super().__init__()
        found = reach.walk(roots)
        if free_weights:
            found += _holders(reach.walk(roots, every_attribute=True), {id(weight) for weight in free_weights})
        modules = _named_modules(found)
        tensors = [tensor for _, module in modules for tensor in (*module.parameters(), *module.buffers())]
        if lazy := [tensor for tensor in tensors if torch.nn.parameter.is_lazy(tensor)]:
            warm_up(precision=names.of_dtype(lazy[0].dtype))  # a module makes its weights in its own dtype
        held = [each for store in ("_parameters", "_buffers") for pair in modules for each in _members(*pair, store)]
        held += [each for each in found if each.place and _is_weight(each.item)]

        self._places: dict[int, list[Place]] = {}
        first: dict[int, Found] = {}
        for each in held:
            first.setdefault(id(each.item), each)
            self._places.setdefault(id(each.item), []).extend([each.place] if each.place else [])
        self._counters = [each.item for each in first.values() if not is_inexact(each.item.dtype)]
        self.weights = [
            Weight(f.name, f.item, f.item.requires_grad) for f in first.values() if is_inexact(f.item.dtype)
        ]
        self.is_idle = not first
        kinds = [names.of_dtype(p.dtype) for _, module in modules for p in module.parameters() if is_inexact(p.dtype)]
        self.dtype = dtypes.coarsest(kinds) if kinds else None
        self.generators = [(g, g.get_state()) for g in reach.distinct(found) if isinstance(g, torch.Generator)]

    def rewind(self) -> None:
        for generator, state in self.generators:
            generator.set_state(state)

    def exchanges(self, values: list[Any]) -> Iterator[tuple[Place, Any]]:
        pairs = [(weight.variable, value) for weight, value in zip(self.weights, values, strict=True)]
        pairs += [(counter, counter.to(CONTEXT.device, copy=True)) for counter in self._counters]
        return ((place, substitute) for tensor, substitute in pairs for place in self._places[id(tensor)])


def _named_modules(found: list[Found]) -> list[tuple[str, Any]]:
    """Each with the prefix of its weights' names. The near ones go by their number, if there are several."""
    modules = [each for each in found if isinstance(each.item, torch.nn.Module)]
    near = reach.distinct(each for each in modules if each.is_near)
    named = [(f"{number}." if len(near) > 1 else "", module) for number, module in enumerate(near)]
    return named + [(f"{each.name}.".lstrip("."), each.item) for each in modules if not each.is_near]


def _members(prefix: str, module: Any, store: str) -> Iterator[Found]:
    for path, part in module.named_modules():
        for key, tensor in getattr(part, store).items():
            if tensor is not None and not is_frozen_wrapper(tensor):
                yield Found(tensor, prefix + f"{path}.{key}".lstrip("."), Place.item(getattr(part, store), key))


def _holders(found: list[Found], free_weights: set[int]) -> Iterator[Found]:
    """The places of free weights, and the modules that they belong to."""
    for each in found:
        is_owner = isinstance(each.item, torch.nn.Module) and any(id(p) in free_weights for p in each.item.parameters())
        if is_owner or id(each.item) in free_weights:
            yield each._replace(is_near=False)


def _is_weight(item: Any) -> bool:
    return isinstance(item, torch.Tensor) and item.requires_grad and item.is_leaf and item.layout == torch.strided
