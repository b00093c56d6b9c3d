"""What can be wrong with a PyTorch optimiser: its gradients were never cleared, or it holds the wrong weights."""

import gc
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch

from gradaudit.frameworks.recording import call_sites
from gradaudit.frameworks.recording.units import StepCheck, Unit
from gradaudit.frameworks.recording.values import Value
from gradaudit.frameworks.torch.training import dense
from gradaudit.model.prose import counted, listed


def trainable(optimiser: Any) -> list[Any]:
    """None stands for one that is gone."""
    groups = () if optimiser is None else optimiser.param_groups
    return [weight for group in groups for weight in group["params"] if weight.requires_grad]


class Optimisers:
    def __init__(self) -> None:
        self._used: dict[int, Any] = {}  # the weights whose gradients an update has used, until those are cleared
        self._turns: dict[str, tuple[str | None, list[Any], list[Any]]] = {}  # a line, the weights, the uncleared

    def on_turn(self, optimiser: Any, label: str, is_due: bool) -> None:
        weights = trainable(optimiser)
        if is_due:
            stale = [weight for weight in weights if id(weight) in self._used and weight.grad is not None]
            self._turns.setdefault(label, (call_sites.users_caller(), weights, stale))
        self._used |= {id(weight): weight for weight in weights}

    def before_backward(self) -> None:
        self._used = {key: w for key, w in self._used.items() if w.grad is not None and dense(w.grad).any()}

    def findings(
        self, in_use: Sequence[Value], as_data: Sequence[Unit], name: Callable[[Any], str]
    ) -> Iterator[StepCheck]:
        """`in_use` has the weights that got a gradient, and `as_data` the calls without one that a loss needs."""
        used = {id(value.origin) for value in in_use}
        held = {id(weight) for _, weights, _ in self._turns.values() for weight in weights}
        untrained = [v.origin for v in in_use if id(v.origin) not in held and isinstance(v.origin, torch.nn.Parameter)]
        for unit in (unit for unit in as_data if unit.callee.kind == "layer"):
            if cut_off := [weight for weight in unit.callee.target.parameters() if id(weight) in held - used]:
                yield StepCheck.no_gradient([*map(name, cut_off)], unit.site)
        for label, (line, weights, stale) in self._turns.items():
            if stale:
                reason = (
                    f"the gradients of {listed([*map(name, stale)])} were not cleared after the last update, "
                    "so they hold the sum of all steps so far"
                )
                yield StepCheck.finding(label, line, reason, "call zero_grad() before the step's first backward pass")
            idle = [weight for weight in weights if id(weight) not in used]
            if untrained and (lost := idle if len(idle) == len(weights) else _thrown_away(idle)):
                reason = (
                    f"it holds {counted(len(lost), 'weight')} that the model no longer uses, "
                    f"and no optimiser holds {listed([*map(name, untrained)])}"
                )
                yield StepCheck.finding(label, line, reason, "make the optimiser after the last change to the model")


def _thrown_away(weights: list[Any]) -> list[Any]:
    """Those of no module. One that this step merely does not use, such as a second head, still has its owner."""
    if not weights:
        return []
    gc.collect()
    modules = (item for item in gc.get_objects() if issubclass(type(item), torch.nn.Module))
    owned = {id(weight) for module in modules for weight in vars(module).get("_parameters", {}).values()}
    return [weight for weight in weights if id(weight) not in owned]
