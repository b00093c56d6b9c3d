"""Compiling and checkpointing are off while a step is recorded. This holds what they deliver against plain code."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

import torch
import torch.utils.checkpoint

from gradaudit.frameworks.recording import call_sites
from gradaudit.frameworks.recording.units import StepCheck
from gradaudit.frameworks.torch import interception, private, switches
from gradaudit.frameworks.torch.side_runs import Outcome, SideRuns
from gradaudit.model.causes import Cause
from gradaudit.model.result import Result
from gradaudit.support.errors import describe, survivable
from gradaudit.support.patching import patch, setting

if TYPE_CHECKING:
    from gradaudit.frameworks.torch.recorder import TorchRecorder

_COMPILING, _CHECKPOINTING = "torch.compile", "checkpoint"
_CHECKPOINTS_OWN = ("preserve_rng_state", "use_reentrant", "context_fn", "determinism_check", "debug", "early_stop")
_HINTS = {
    _COMPILING: "the code is right as it is written: try another backend or release, or leave this part uncompiled",
    _CHECKPOINTING: "the function does something else when it runs again for the backward pass: "
    "look for a loop variable in a closure, a counter, or preserve_rng_state=False",
}


class Features:
    def __init__(self, recorder: "TorchRecorder") -> None:
        self._recorder = recorder
        self.checks: dict[Any, StepCheck] = {}
        self._seen: dict[str, str | None] = {}  # each feature, with a line that uses it
        self._waiting: list[Callable[[], None]] = []  # for the next backward pass
        self._compiled: list[str | None] = []  # the lines of the compiled calls that are running

    def follow(self, undo: ExitStack) -> None:
        """A script cannot be run again, so each place in it is compared by itself."""
        patch(undo, torch, "compile", self._compile)
        patch(undo, torch.utils.checkpoint, "checkpoint", self._checkpoint)

    def notice(self, undo: ExitStack) -> None:
        def compiled(original: Any, compiler: Any) -> Any:
            if compiler:
                self._seen.setdefault(_COMPILING, call_sites.caller())
            return original(compiler)

        if switches.may_have_compiled():
            patch(undo, private.eval_frame, "_callback_from_stance", compiled)

    def on_checkpoint(self) -> None:
        self._seen.setdefault(_CHECKPOINTING, call_sites.caller())

    def of_step(self, runs: SideRuns) -> list[StepCheck]:
        """For a step that can be run again as a whole."""
        names = sorted(self._seen, reverse=True)
        check = partial(_compared, runs, " and ".join(names), "; or ".join(map(_HINTS.__getitem__, names)))
        return [StepCheck(" and ".join(names), self._seen[names[0]], check)] if names else []

    def before_backward(self) -> None:
        while self._waiting:
            self._waiting.pop()()
        for line in self._compiled[:1]:
            why = "the compiled call holds the backward pass, so only its plain code was run; compile the model alone"
            self.checks[line] = StepCheck.gap(f"{_COMPILING} at {line}", line, why)

    def _compile(self, original: Any, model: Any = None, /, *args: Any, **kwargs: Any) -> Any:
        compiled = original(model, *args, **kwargs) if model is not None else original(**kwargs)
        if isinstance(compiled, torch.nn.Module):
            compiled.forward = self._watched(compiled.forward)
        elif model is not None and not isinstance(compiled, type):
            return self._watched(compiled)
        return compiled

    def _watched(self, compiled: Callable[..., Any]) -> Callable[..., Any]:
        recorder = self._recorder

        def recorded(*args: Any, **kwargs: Any) -> Any:
            line = call_sites.caller()
            is_new = torch.is_grad_enabled() and not (recorder.is_paused or self._compiled)
            with setting(recorder, "is_paused", True):
                is_new = is_new and (id(compiled), line) not in self.checks
                runs = SideRuns(recorder, compiled, args, kwargs) if is_new else None
            with setting(self, "_compiled", [*self._compiled, line]), torch.compiler.set_stance("force_eager"):
                returned = compiled(*args, **kwargs)
            with setting(recorder, "is_paused", True):
                if runs and runs.differentiated(returned):
                    check = partial(_compared, runs, _COMPILING, _HINTS[_COMPILING])
                    self.checks[id(compiled), line] = StepCheck(self._op(_COMPILING, line), line, check)
            return returned

        return wraps(compiled)(lambda *args, **kwargs: (recorded if recorder.is_on else compiled)(*args, **kwargs))

    def _checkpoint(self, original: Any, function: Any = None, /, *args: Any, **kwargs: Any) -> Any:
        recorder = self._recorder
        if function and not recorder.is_paused and torch.is_grad_enabled():
            with setting(recorder, "is_paused", True):
                if (key := (_CHECKPOINTING, line := call_sites.caller())) not in self.checks:
                    own = {name: item for name, item in kwargs.items() if name not in _CHECKPOINTS_OWN}
                    runs = SideRuns(recorder, function, args, own)
                    self._compare_later(key, line, runs, not kwargs.get("preserve_rng_state", True))
        return original(function, *args, **kwargs)

    def _compare_later(self, key: Any, line: str | None, runs: SideRuns, draws_anew: bool) -> None:
        """A checkpoint's backward pass is that of a second call. So a call now is held against a call then."""
        op = self._op(_CHECKPOINTING, line)

        def attempt(part: Callable[[], None]) -> None:
            try:
                part()
            except survivable() as error:
                self.checks[key] = StepCheck.gap(op, line, f"it cannot be run again: {describe(error)}")

        def now() -> None:
            if (first := runs.gradients()).gradients:
                self.checks[key] = StepCheck.gap(op, line, "no backward pass came after it")
                self._waiting.append(partial(attempt, partial(then, first)))

        def then(first: Outcome) -> None:
            result = runs.verdict(
                first, runs.gradients(first.weights, draws_anew), _CHECKPOINTING, _HINTS[_CHECKPOINTING]
            )
            self.checks[key] = StepCheck(op, line, lambda: result)

        attempt(now)

    def _op(self, feature: str, line: str | None) -> str:
        op = f"{feature} at {line}"
        taken = sum(check.op.partition("#")[0] == op for check in self.checks.values())
        return f"{op}#{taken + 1}" if taken else op


def _compared(runs: SideRuns, feature: str, hint: str) -> Result:
    with ExitStack() as undo:
        interception.switch_off(undo)
        plain = runs.gradients()
    with ExitStack() as undo:
        if switches.may_have_compiled():
            undo.enter_context(torch.compiler.set_stance("default"))
            undo.enter_context(setting(private.inductor_config, "fallback_random", True))  # as eager code draws
        real = runs.gradients(weights=plain.weights)
    with ExitStack() as undo:
        interception.switch_off(undo)
        if _COMPILING in feature and runs.draws_otherwise(plain, real):
            return Result.of(Cause.NOT_REPEATABLE, "compiled, it draws other random numbers; try it in eval mode")
        return runs.verdict(plain, real, feature, hint)
