"""Running a call again beside the step, to compare the gradients that two ways of running it give."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from gradaudit.frameworks import keras
from gradaudit.frameworks.recording import nesting
from gradaudit.frameworks.recording.eager import EagerRecorder
from gradaudit.frameworks.recording.units import StepCheck
from gradaudit.frameworks.torch import graph, switches
from gradaudit.frameworks.torch.interception import is_float
from gradaudit.frameworks.torch.module_paths import Modules
from gradaudit.frameworks.torch.module_replay import autocast_now
from gradaudit.frameworks.torch.private import sequence_number
from gradaudit.frameworks.torch.training import dense
from gradaudit.model.causes import Cause
from gradaudit.model.result import Result
from gradaudit.support.patching import setting

_SLACK = 10  # times what one rounding of the weights and inputs changes
_SHAKES = 2


class Outcome(NamedTuple):
    outputs: list[Any]
    gradients: list[Any]  # of the inputs, and then of the weights
    weights: list[Any]
    is_random: bool


class SideRuns:
    def __init__(self, recorder: EagerRecorder, run: Callable[..., Any], args: Any, kwargs: Any) -> None:
        self._recorder, self._run, self._autocast = recorder, run, autocast_now()
        self._arguments = nesting.mapped((args, kwargs), _is_data, lambda _, x: _leaf(x))
        self._random, self._modules = recorder.random_state(), dict[int, Any]()

    @staticmethod
    def differentiated(returned: Any) -> bool:
        return any(y.requires_grad for y in nesting.leaves({"": returned}, is_float).values())

    def gradients(self, weights: Sequence[Any] | None = None, draws_anew: bool = False, shake: Any = None) -> Outcome:
        """For a random upstream gradient. The modules and the generators are left as they were."""
        recorder, inputs = self._recorder, list[Any]()

        def fresh(_: str, x: Any) -> Any:
            inputs.append(_leaf(shake(x) if shake and is_float(x) else x))
            return inputs[-1].clone()

        with ExitStack() as undo:
            self._guard(undo, meets=weights is None)
            undo.enter_context(torch.enable_grad())
            switches.pin_full_precision(undo)
            undo.callback(recorder.set_random_state, recorder.random_state())
            recorder.set_random_state(recorder.random_state() if draws_anew else self._random)
            args, kwargs = nesting.mapped(self._arguments, _is_data, fresh)
            start, before, inputs = sequence_number(), recorder.random_state(), [x for x in inputs if x.requires_grad]
            outputs = self._outputs(args, kwargs)
            is_random = recorder.random_state() != before
            if weights is None:
                again = partial(self._outputs, *nesting.mapped(self._arguments, _is_data, lambda _, x: x.clone()))
                weights = graph.other_leaves(outputs, inputs, graph.older(outputs, start, again))
            return Outcome([y.detach() for y in outputs], _pulled(outputs, [*inputs, *weights]), [*weights], is_random)

    def _outputs(self, args: Any, kwargs: Any) -> list[Any]:
        with ExitStack() as undo:
            for kind, dtype in self._autocast:
                undo.enter_context(torch.autocast(kind, dtype, cache_enabled=False))
            return list(nesting.leaves({"": self._run(*args, **kwargs)}, is_float).values())

    def verdict(self, plain: Outcome, real: Outcome, feature: str, hint: str) -> Result:
        if not (errors := self._errors(plain, real, "gradients")):
            return Result.of(Cause.VERIFIED, f"the gradients with {feature} are those of the plain code")
        reason = (
            f"with {feature}, {len(errors):,} of {len(plain.gradients):,} gradients "
            f"differ from those of the plain code, by up to {max(errors):.1%}"
        )
        return StepCheck.finding("", None, reason, hint).run()

    def draws_otherwise(self, plain: Outcome, real: Outcome) -> bool:
        return plain.is_random and bool(self._errors(plain, real, "outputs"))

    def _errors(self, plain: Outcome, real: Outcome, part: str) -> list[float]:
        """The relative ones that rounding does not explain. That is measured, by moving each number by one rounding."""
        kinds = [dtype for _, dtype in self._autocast] + [x.dtype for x in plain.outputs + plain.gradients]
        eps = max(torch.finfo(kind).eps for kind in kinds)
        sizes = np.array([_norm(x) for x in getattr(plain, part)])
        errors, noise = _distances(getattr(real, part), getattr(plain, part)), eps * sizes
        if not (errors <= _SLACK * noise).all():
            base = getattr(self.gradients(plain.weights), part)
            for seed in range(_SHAKES):
                noise = np.fmax(noise, _distances(getattr(self._shaken(plain.weights, eps, seed), part), base))
        return [
            error / (size or error)
            for error, size, n in zip(errors, sizes, noise, strict=True)
            if not error <= _SLACK * n
        ]

    def _shaken(self, weights: Sequence[Any], eps: float, seed: int) -> Outcome:
        generator = torch.Generator().manual_seed(seed)

        def shake(x: Any) -> Any:
            signs = torch.randint(2, x.shape, generator=generator).to(x.device) * 2 - 1
            return (x.detach() * (1 + eps * signs)).to(x.dtype).requires_grad_(x.requires_grad)

        with ExitStack() as undo:
            for weight in weights:
                undo.enter_context(setting(weight, "data", shake(weight).detach()))
            return self.gradients(weights, shake=shake)

    def _guard(self, undo: ExitStack, meets: bool) -> None:
        """A compiler would trace the hook, so only a plain run meets the modules."""
        modules = Modules(undo)

        def meet(module: Any, _: Any) -> None:
            modules.guard(self._modules.setdefault(id(module), module))

        undo.enter_context(keras.unchanged("torch"))
        for module in self._modules.values():
            modules.guard(module)
        if meets:
            undo.enter_context(warnings.catch_warnings(action="ignore"))  # a compiled module's, of the hook
            undo.enter_context(torch.nn.modules.module.register_module_forward_pre_hook(meet))


def _pulled(outputs: list[Any], leaves: list[Any]) -> list[Any]:
    generator = torch.Generator().manual_seed(0)
    upstream = [(y, torch.randn(y.shape, generator=generator).to(y)) for y in outputs]
    ys, seeds = [y for y, _ in upstream if y.requires_grad], [dy for y, dy in upstream if y.requires_grad]
    found: Sequence[Any] = [None] * len(leaves)
    with ExitStack() as undo:
        switches.as_for_backward(undo)
        if ys and graph.is_reentrant(ys):  # which only `backward` passes, and its hooks may step an optimiser
            for leaf in leaves:
                undo.enter_context(setting(leaf, "grad", None))
                hooks = leaf._post_accumulate_grad_hooks or {}
                undo.callback(hooks.update, dict(hooks))
                hooks.clear()
            torch.autograd.backward(ys, seeds)
            found = [leaf.grad for leaf in leaves]
        elif ys and leaves:
            # Part of the graph may be the step's own. A compiled one has none of that, and cannot be kept.
            found = torch.autograd.grad(ys, leaves, seeds, retain_graph=not graph.is_compiled(ys), allow_unused=True)
    return [torch.zeros_like(leaf) if each is None else dense(each) for leaf, each in zip(leaves, found, strict=True)]


def _is_data(item: Any) -> bool:
    return torch.is_tensor(item) and not isinstance(item, torch.nn.Parameter)


def _leaf(x: Any) -> Any:
    return x.detach().clone().requires_grad_(x.requires_grad)


def _norm(x: Any) -> float:
    return float(x.nan_to_num(0, 0, 0).abs().double().norm())


def _distances(got: list[Any], wanted: list[Any]) -> np.ndarray:
    """What is not finite in the plain code is for the units to explain."""
    pairs = zip(got, wanted, strict=True)
    return np.array([float(torch.where(b.isfinite(), a - b, 0).abs().double().norm()) for a, b in pairs])
