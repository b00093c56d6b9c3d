"""The verdict on one call of one unit."""

import gc
import math
import time
from dataclasses import dataclass

from gradaudit.checks import entry, running
from gradaudit.checks.judgement import Checked
from gradaudit.frameworks.recording.recorder import Recorder
from gradaudit.judge.accuracy import NO_DIGIT
from gradaudit.locating.parts import Part
from gradaudit.locating.subjects import BY_DESIGN
from gradaudit.model.causes import Cause
from gradaudit.model.result import Notice, Result

_LARGE = 2**20  # elements


@dataclass(frozen=True)
class Judge:
    recorder: Recorder
    deadline: float
    allow: tuple[str, ...]
    seed: int
    step_raised: bool  # in its own backward pass

    def verdict(self, part: Part) -> tuple[Result, bool]:
        """And whether it is of the unit's own code, without that of its children."""
        unit, start = part.unit, time.perf_counter()
        result = self._at_best(part)
        whole = Part.of(unit, is_cut=False) if part.is_cut and unit.children else None
        if whole and result.verdict == "error":  # it needs its children, as to differentiate them itself
            result, part = self._at_best(whole), whole
        elif whole and result.verdict == "fail" and self._examine(whole, True, explain=False).verdict == "pass":
            # As when the maximum that is taken off before a softmax is detached.
            result = self._examine(whole, True)
        if result.verdict == "fail" and unit.stop_lines == [None]:
            result = Result.of(Cause.UNSUPPORTED, BY_DESIGN)
        if result.cause == Cause.NOTHING_JUDGED and not unit.is_suspect and _is_masked(part):
            result.conclude(Cause.VERIFIED, "it has no finite slope here, and the step masks what it gives for one")
        if result.verdict == "pass" and unit.is_differentiated_twice:
            result = self._at_second_order(part, result)
        if unit.trace and result.verdict not in ("error", "unsupported") and not part.repeats(self.recorder):
            result = Result.of(
                Cause.BROKEN, "its own code gives other values the second time; move the loss into a layer"
            )
        result.seconds = time.perf_counter() - start
        return result, part.is_cut or not unit.children

    def _at_second_order(self, part: Part, first: Result) -> Result:
        second = self._examine(part, part.is_narrow, mode="reverse-reverse")
        if second.verdict == "pass" or second.cause == Cause.ONLY_ZEROS:
            add_reason(first, "its second derivative is right too")
            return first
        second.mode = "reverse-reverse"
        add_reason(second, "the loss holds a derivative, so this backward pass is differentiated itself")
        return second

    def _at_best(self, part: Part) -> Result:
        """Half precision can hide a fault of a few per cent, which float32 shows in the same code."""
        result = self._examine(part, False)
        if (error := _roughness(result, part)) and (wide := self._examine(part, True)).verdict == "pass":
            said = f"the framework's own {result.dtype} kernel is off by {error:.0%}, and right in float32"
            wide.warnings.append(Notice("rough-kernel", said, accepted="rough-kernel" in self.allow))
            return wide
        if result.verdict == "fail" or not part.is_narrow or (result.verdict == "pass" and not part.unit.is_suspect):
            return result
        wide = self._examine(part, True)
        if wide.verdict == "fail" and wide.cause != Cause.BACKWARD_RAISED:
            wide.reason += " (in float32; the step's own precision hides this)"
            return wide
        return wide if wide.verdict == "pass" != result.verdict else result

    def _examine(self, part: Part, is_widened: bool, explain: bool = True, mode: str = "reverse") -> Result:
        backend, unit, dtype = self.recorder.backend, part.unit, ""

        def case() -> Checked:
            nonlocal dtype
            call = part.bind(self.recorder, is_widened, self.deadline, self.allow, self.seed)
            # The situations try a backward pass, and a layer's own code has only the framework's.
            in_training, dtype = unit.callee.kind == "gradient" and not is_widened, call.dtype
            return entry.examine(call, mode, "eager", None, explain=explain, situations=in_training)

        result = running.run(backend, unit.device, False, case).result
        # It did not raise in the step, so this is our doing.
        if result.cause == Cause.BACKWARD_RAISED and not self.step_raised:
            result = Result.of(Cause.BROKEN, result.reason)
        if result.verdict == "pass" and part.fixed:
            add_reason(
                result, f"{', '.join(part.fixed)} was held fixed: it is large, and its gradient is the framework's"
            )
        result.dtype = dtype
        if part.size > _LARGE:
            gc.collect()  # a check's working copies refer to each other, and would pile up
        return _without_data(result, part)


def add_reason(result: Result, more: str) -> None:
    result.reason = f"{result.reason}; {more}" if result.reason else more


def _is_masked(part: Part) -> bool:
    """Its gradients are not finite. If one of those got to a weight, that is a finding of its own."""
    return all(value.is_spoilt and not value.is_weight for value in part.inputs.values())


def _roughness(result: Result, part: Part) -> float | None:
    """The error of a stock layer that fails in half precision, while it leaves a correct digit.

    Some CPU kernels keep long sums in half precision. That is the noise of mixed precision, and no fault of the model.
    """
    if result.verdict != "fail" or not part.is_narrow or not part.unit.callee.is_stock or part.unit.is_suspect:
        return None
    errors = [each.relative_error or math.inf for each in result.gradients.values() if each.verdict == "fail"]
    return max(errors) if errors and all(error <= NO_DIGIT for error in errors) else None


def _without_data(result: Result, part: Part) -> Result:
    """An op need not give a gradient to labels. Where tensors do not say which they are, a zero is taken to."""
    optional = {name for name, value in part.inputs.items() if value.is_optional}
    faults = result.diagnosis.faults if result.verdict == "fail" and result.diagnosis else []
    if faults and all(fault.input in optional and {"zero", "missing"} & set(fault.patterns) for fault in faults):
        names = [fault.input for fault in faults]
        result.conclude(Cause.VERIFIED, "")
        result.diagnosis, result.worst = None, None
        result.warnings += [Notice("constant", f"{name} gets no gradient, and was taken for data") for name in names]
    return result
