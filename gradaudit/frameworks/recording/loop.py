"""A script's training loop: which step it is in, and when that step is over.

A step is over once each optimiser has had its turn. With no optimiser, each backward pass is one.
"""

import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn

from gradaudit.frameworks.recording import call_sites
from gradaudit.frameworks.recording.units import Recording, StepCheck, script_unit
from gradaudit.model.causes import Cause
from gradaudit.model.prose import counted
from gradaudit.model.result import Result
from gradaudit.support.patching import acting_for

if TYPE_CHECKING:
    from gradaudit.frameworks.recording.recorder import Recorder

NON_FINITE = "nonfinite"
# Why a step ends early.
SAVING, _FAILED = "the script was about to save", "a gradient failed"
_MOST_TURNS, _MOST_PASSES = 8, 128  # while another optimiser is waited for

Finish = Callable[["Recorder", Callable[[], Recording]], NoReturn]


@dataclass(eq=False)
class Optimiser:
    name: str
    weights: Callable[[], Sequence[Any]]  # the trainable ones that it holds, if it says
    is_awaited: bool
    site: str | None = field(default_factory=call_sites.users_caller)
    turns: int = 0  # in this step

    @property
    def label(self) -> str:
        return f"{self.name} at {self.site}"


class Loop:
    def __init__(
        self, script: str, wanted: int | str, undo: ExitStack, finish: Finish, refuse: Callable[[str], NoReturn]
    ) -> None:
        """`finish` and `refuse` end the process."""
        self.script, self.wanted, self.undo, self.refuse, self._finish = script, wanted, undo, refuse, finish
        self.number, self.passes = 1, 0  # of the step that is running, and its backward passes so far
        self.optimisers: dict[int, Optimiser] = {}
        self.loss_scale: Callable[[], float] = lambda: 1
        self.recorder: Recorder | None = None  # that of the framework which differentiates
        self.followers: dict[str, Any] = {}  # for a library that builds on a framework
        self._reached: set[int] = set()  # the weights that got a gradient in this step

    @property
    def is_due(self) -> bool:
        """Whether this is the step to audit, whose updates are skipped."""
        return self.number == self.wanted

    @property
    def can_back_off(self) -> bool:
        """A loss scaler does from an overflow, for as long as it has a scale to give up."""
        return self.loss_scale() > 1

    def meet(self, optimiser: Any, weights: Callable[[], Sequence[Any]] = tuple, is_awaited: bool = True) -> Optimiser:
        if (key := id(optimiser)) not in self.optimisers:
            self.optimisers[key] = Optimiser(type(optimiser).__name__, weights, is_awaited)
            weakref.finalize(optimiser, self.optimisers.pop, key, None)
        return self.optimisers[key]

    def passed(self, recorder: "Recorder", reached: Sequence[Any], is_sound: bool = True) -> None:
        """After a backward pass. One that is not sound has raised, or has given a NaN or an infinity."""
        self.recorder, self.passes = recorder, self.passes + 1
        self._reached.update(map(id, reached))
        if not is_sound and (self.is_due or (self.wanted == NON_FINITE and not self.can_back_off)):
            self.end(_FAILED)
        if not self.optimisers or self._is_over() or (self.is_due and self.passes >= _MOST_PASSES):
            self._next()

    def turned(self, optimiser: Optimiser, is_in_backward: bool = False) -> None:
        """A turn with no gradient before it is none, as when one `step` method calls another."""
        optimiser.turns += bool(self.passes or is_in_backward)
        if self.passes and self._is_over():
            self._next()

    def end(self, why: str) -> None:
        """The script is about to leave, or to save. If there is a step to audit, this does not return."""
        if self.recorder and self.passes and (self.is_due or why == _FAILED):
            with acting_for(None):
                self._finish(self.recorder, lambda: self._recording(why))

    def before(self, why: str, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """In place of a function that the step to audit must not get as far as."""
        self.end(why)
        return original(*args, **kwargs)

    def ended(self, abruptly: str | None = None) -> NoReturn:
        how = abruptly or "ended"
        self.end(f"the script {how}")
        steps = self.number - 1 + bool(self.passes)
        if self.recorder and self.wanted == NON_FINITE and not abruptly:
            said = f"Every gradient was finite in {counted(steps, 'step')}, apart from a loss scaler's overflows."
            check = StepCheck("finite gradients", None, lambda: Result.of(Cause.VERIFIED, said))
            with acting_for(None):
                self._finish(self.recorder, lambda: Recording(script_unit(self.script), checks=[check], extent=said))
        if steps:
            self.refuse(f"{self.script} {how} after {counted(steps, 'step')}, before the one to audit")
        self.refuse(f"{self.script} {how} without a backward pass, so there is no step to audit")

    def _is_over(self) -> bool:
        turns = [each.turns for each in self.optimisers.values()]
        awaited = [each for each in self.optimisers.values() if each.is_awaited and not each.turns]
        # One for a later stage of training would put the count of steps out.
        return any(turns) and (max(turns) >= _MOST_TURNS or not (awaited if self.is_due else self._missed()))

    def _missed(self) -> list[Optimiser]:
        """Those that have not had their turn, and may train weights that no other has."""
        seen = {id(weight) for each in self.optimisers.values() if each.turns for weight in each.weights()}
        seen |= self._reached if self.is_due else set()
        return [
            each
            for each in self.optimisers.values()
            if each.is_awaited and not each.turns and not (each.weights() and seen.issuperset(map(id, each.weights())))
        ]

    def _next(self) -> None:
        self.end("it had waited long enough")
        self.number, self.passes = self.number + 1, 0
        for each in self.optimisers.values():
            each.turns = 0
        assert self.recorder is not None
        self.recorder.begin_step()

    def _recording(self, why: str) -> Recording:
        assert self.recorder is not None
        recording, turned = self.recorder.conclude(), [each for each in self.optimisers.values() if each.turns]
        recording.step, recording.has_failed = self.number, why == _FAILED
        recording.extent = f"Step {self.number:,} had {counted(self.passes, 'backward pass', 'es')}" + (
            f", for {counted(len(turned), 'optimiser')}." if turned else "."
        )
        if self.optimisers and not self._is_over():
            recording.extent += f" It was cut short, since {why}."
        if not self.optimisers:
            recording.extent += " No optimiser was seen, so any later pass was not followed."
        for each in self._missed() if why != _FAILED else ():
            said = f"the audit began before its turn, since {why}; choose a step in which it has one with --step"
            recording.checks.append(StepCheck.gap(each.label, each.site, said))
        return recording
