"""One rank's training step in PyTorch. Its tensors stay where they are, and only a few numbers leave."""

import hashlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any, TypeVar

import torch

from gradaudit.frameworks.interface.stepping import Move, Part, Reading, Slope, Stepper
from gradaudit.frameworks.torch import lockstep, moves, ranks, step_rounding, switches, weight_names
from gradaudit.frameworks.torch.context import CONTEXT
from gradaudit.frameworks.torch.module_replay import autocast_now
from gradaudit.frameworks.torch.tensors import dtype_name, local, random_state
from gradaudit.model import dtypes
from gradaudit.support.errors import UsageError

T = TypeVar("T")


class TorchStepper(Stepper):
    framework = "torch"

    def __init__(self, step: Callable[[], Any], model: Any) -> None:
        if not isinstance(model, torch.nn.Module):
            raise UsageError(f"model must be a torch.nn.Module, not {type(model).__name__}")
        self._step, self._model, self._autocast = step, model, autocast_now()
        self._weights = {name: w for name, w in model.named_parameters() if w.requires_grad}
        if not all(weight.is_floating_point() for weight in self._weights.values()):
            raise UsageError("check_step takes no complex weights; freeze them, and audit their layer with check")
        if any(map(torch.nn.parameter.is_lazy, self._weights.values())):
            raise UsageError("the model has lazy weights; run the step once before the check")
        self._starts = {name: local(weight.detach()).clone() for name, weight in self._weights.items()}
        self._witness: dict[str, Any] = {}
        self._arrivals: dict[int, None] = {}
        self._buffers = [(module, dict(module._buffers)) for module in model.modules()]
        self._buffer_values = [(buffer, buffer.clone()) for buffer in model.buffers()]
        self._is_over, self._has_casts = False, False
        self.rank, _ = ranks.place() or (0, 1)
        self.precision = dtypes.coarsest([dtype_name(start.dtype) for start in self._starts.values()])
        self.device = next((CONTEXT.device_of(start) for start in self._starts.values() if not start.is_cpu), "cpu")

    @property
    def can_be_precise(self) -> bool:
        """FSDP's own buffers would not survive the widening of casts."""
        return not (self._has_casts and any(hasattr(weight, "device_mesh") for weight in self._weights.values()))

    def together(self, work: Callable[[], T]) -> T:
        with ExitStack() as undo:
            CONTEXT.spare_seeds(undo)
            switches.pin_full_precision(undo)
            for weight in self._weights.values():
                # DistributedDataParallel may write into the very tensor.
                undo.callback(_put_back, weight, weight.grad, None if weight.grad is None else weight.grad.clone())
                weight.grad = None
                undo.enter_context(weight.register_post_accumulate_grad_hook(self._arrived))
            undo.callback(self._place, {})
            undo.callback(setattr, self, "_is_over", True)
            return lockstep.run(work)

    def _arrived(self, weight: Any) -> None:
        self._arrivals.setdefault(id(weight))

    def gathered(self, own: Any) -> list[Any]:
        return lockstep.gathered(own)

    def parts(self) -> dict[str, Part]:
        sources = {each.name: each.source for each in weight_names.in_module(self._model)}
        order = {key: position for position, key in enumerate(self._arrivals)}
        names = list(reversed(self._weights))
        names.sort(key=lambda name: order.get(id(self._weights[name]), len(order)))
        return {name: _part(self._weights[name], self._starts[name], sources.get(name)) for name in names}

    def run(self, moved: Mapping[str, Move], is_precise: bool) -> Reading:
        if self._is_over:  # another rank has raised, and this thread was left behind
            raise SystemExit
        shifts = self._place(moved)
        with ExitStack() as undo:
            if moved and not is_precise:
                step_rounding.shake_upstream(undo, max(move.size for move in moved.values()))
            loss = self._loss(is_precise)
        latest = {name: _dot(self._gradient(name), shift) for name, shift in shifts.items()}
        return Reading(loss, latest, {name: _dot(self._witness[name], shift) for name, shift in shifts.items()})

    def keep(self) -> dict[str, Slope]:
        self._witness = {name: self._gradient(name).clone() for name in self._weights}
        return {name: moves.slope(each, self._weights[name].grad is None) for name, each in self._witness.items()}

    def distances(self) -> dict[str, float]:
        return {name: float((self._gradient(name).double() - each).norm()) for name, each in self._witness.items()}

    def _place(self, moved: Mapping[str, Move]) -> dict[str, Any]:
        """Buffers go back too, as spectral normalisation needs. Returns how far each moved weight is from its start."""
        shifts = {}
        with torch.no_grad():
            for module, buffers in self._buffers:
                module._buffers.update(buffers)
            for buffer, value in self._buffer_values:
                buffer.copy_(value)
            for name, start in self._starts.items():
                if move := moved.get(name):
                    shifts[name] = moves.shift(start, move, self._witness[name])
                local(self._weights[name].detach()).copy_(start + shifts[name] if move else start)
        return shifts

    def _loss(self, is_precise: bool) -> float:
        with ExitStack() as undo:
            CONTEXT.spare_seeds(undo)
            undo.enter_context(torch.enable_grad())
            torch.clear_autocast_cache()
            if is_precise and (self._is_narrow or not self._witness):
                self._take_out_halves(undo)
            for kind, dtype in self._autocast:
                undo.enter_context(torch.autocast(kind, dtype))
            try:
                before, loss = random_state(), self._step()
                self.is_random |= random_state() != before
            except Exception as error:
                if is_precise and self._is_narrow:
                    error.add_note("check_step had made the step compute in float32, for its differences")
                raise
        try:
            return float(loss.detach() if torch.is_tensor(loss) else loss)
        except (TypeError, ValueError, RuntimeError):
            raise UsageError(
                f"the step must return this rank's loss as one number, not {type(loss).__name__}"
            ) from None

    def _take_out_halves(self, undo: ExitStack) -> None:
        """The first precise step only looks for casts."""

        def cast(dtype: str) -> None:
            self._computes_in(dtype)
            self._has_casts = True

        switches.run_eagerly(undo)
        step_rounding.watch_autocast(undo, self._computes_in, switch_off=True)
        if not self._witness or self._has_casts:
            undo.enter_context(step_rounding.Halves(cast, widens=bool(self._witness)))

    def _computes_in(self, dtype: str) -> None:
        self.precision = dtypes.coarsest([self.precision, dtype])

    @property
    def _is_narrow(self) -> bool:
        return self.precision in step_rounding.HALVES

    def _gradient(self, name: str) -> Any:
        weight = self._weights[name]
        if weight.grad is None:
            return torch.zeros_like(self._starts[name])
        is_spread = hasattr(weight, "device_mesh")  # and its gradient may be a sum that is still to be taken
        gradient = weight.grad.redistribute(placements=weight.placements) if is_spread else weight.grad
        return local(gradient).to_dense().detach()


def _part(weight: Any, start: Any, source: str | None) -> Part:
    if mesh := getattr(weight, "device_mesh", None):
        places = zip(mesh.get_coordinate(), weight.placements, strict=True)
        digest = str([at for at, how in places if not how.is_replicate()])
    else:
        digest = hashlib.sha256(start.contiguous().view(-1).view(torch.uint8).numpy(force=True).data).hexdigest()
    scale = float(start.double().square().mean().sqrt().nan_to_num())
    is_constant = bool((start.flatten() == start.flatten()[:1]).all())
    return Part(start.numel(), dtype_name(start.dtype), scale, digest, is_constant, bool(mesh), source)


def _dot(gradient: Any, shift: Any) -> float:
    return float((gradient.double() * shift).sum())


def _put_back(weight: Any, gradient: Any, values: Any) -> None:
    weight.grad = gradient if gradient is None else gradient.copy_(values)
