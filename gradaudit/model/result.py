"""What a case came to. Plain data, so that it can cross a process boundary and be stored."""

from dataclasses import dataclass, field
from typing import Any, get_args

from gradaudit.model.case import Case
from gradaudit.model.causes import Cause, Verdict

VERDICTS: tuple[Verdict, ...] = get_args(Verdict)
FINDINGS = ("fail", "crash", "timeout")


@dataclass
class Entry:
    """One compared number."""

    input: str  # in value mode, the output's name
    index: list[int] | None  # None where the whole input moved along a random tangent
    theoretical: float
    numerical: float
    output: str | None = None  # None where every output was weighted by a random cotangent
    output_index: list[int] | None = None
    part: str | None = None  # for complex numbers, which parts were compared

    @property
    def location(self) -> str:
        """Such as `x[0, 2] -> y[1]`."""
        text = f"{self.input}{self.index or ''}"
        if self.output:
            text += f" -> {self.output}{self.output_index or ''}"
        return f"{text} ({self.part})" if self.part else text

    def formatted_values(self) -> tuple[str, str]:
        """The theoretical and numerical values, with enough digits to tell them apart."""
        pair = (self.theoretical, self.numerical)
        digits = next((n for n in range(2, 16) if f"{pair[0]:.{n}g}" != f"{pair[1]:.{n}g}"), 4) + 2
        return f"{pair[0]:.{digits}g}", f"{pair[1]:.{digits}g}"


@dataclass
class HeatMap:
    """Compared numbers: those around the worst entry, or one for each tile of a large tensor. None: not judged."""

    rows: str
    columns: str
    origin: list[int]  # the row and column at which this window starts
    theoretical: list[list[float | None]]
    numerical: list[list[float | None]]
    tolerance: float
    spans: list[int] | None = None  # for tiles, the rows and columns of the whole tensor
    wrong: list[list[bool]] | None = None  # where this is absent, whatever is off by more than the tolerance


@dataclass
class Fault:
    """One thing that is wrong in a case: an input's gradient, or the op in a situation."""

    input: str  # empty if no input is to blame, as for a crash
    patterns: list[str]
    reason: str
    known: bool = False


@dataclass
class Diagnosis:
    """What is known about a failure beyond its worst entry."""

    patterns: list[str] = field(default_factory=list)  # short, stable names
    hints: list[str] = field(default_factory=list)  # the same in sentences, one for each pattern
    entries: list[Entry] = field(default_factory=list)
    heat_map: HeatMap | None = None
    smallest: dict[str, Any] | None = None  # the simplest draws that still fail
    condition: str | None = None  # what separates the sweep's failing cases from its passing ones
    faults: list[Fault] = field(default_factory=list)  # all of the case's; the fields above are of the first


@dataclass
class Notice:
    """Something that is true and worth knowing, but no wrong gradient; or a finding that the op's author accepts."""

    name: str
    message: str
    accepted: bool = False


@dataclass
class Gradient:
    """What was found for one input or weight."""

    verdict: Verdict
    relative_error: float | None  # in the 2-norm; None if the true gradient is zero or was not measured
    resolution: float | None  # the smallest relative error in the whole gradient that would have failed
    counts: dict[str, int]  # of entries, by status
    baseline_error: float | None = None  # the baseline's own relative error

    @classmethod
    def of(cls, cause: Cause, *fields: Any) -> "Gradient":
        return cls(cause.verdict, *fields)

    def conclude(self, cause: Cause, relative_error: float | None) -> None:
        self.verdict, self.relative_error = cause.verdict, relative_error


@dataclass(kw_only=True)
class Result:
    """The verdict on one case, and the evidence for it."""

    id: str = ""
    op: str = ""
    backend: str = ""
    dtype: str = ""
    mode: str = ""
    execution: str = ""
    device: str = ""
    seed: int = 0
    shapes: dict[str, list[int]] = field(default_factory=dict)
    params: dict[str, Any] = field(default_factory=dict)
    planted: str | None = None  # "zeros", "ties" or "none": what the case put into its tensors
    verdict: Verdict
    cause: Cause | None = None  # None only in a stored result that names none
    reason: str = ""
    max_error: float | None = None
    tolerance: float | None = None
    oracle: str | None = None
    method: str | None = None
    judged: int = 0
    entries: int = 0
    seconds: float = 0.0
    forward_seconds: float | None = None
    backward_seconds: float | None = None
    worst: Entry | None = None
    diagnosis: Diagnosis | None = None
    known: str | None = None  # the reason, if the config lists this failure as known
    case: Case | None = None
    warnings: list[Notice] = field(default_factory=list)
    gradients: dict[str, Gradient] = field(default_factory=dict)
    source: str | None = None  # as FILE:LINE, for a unit of a whole model

    @classmethod
    def of(cls, cause: Cause, reason: str = "", **fields: Any) -> "Result":
        return cls(verdict=cause.verdict, cause=cause, reason=reason, **fields)

    def conclude(self, cause: Cause, reason: str) -> None:
        self.verdict, self.cause, self.reason = cause.verdict, cause, reason

    def name_after(self, op: str, backend: str, device: str, mode: str = "reverse", execution: str = "eager") -> None:
        """For a result that is no case of a sweep, once it has its dtype and seed."""
        self.op, self.backend, self.device, self.mode, self.execution = op, backend, device, mode, execution
        self.id = f"{op}/{self.dtype}/{mode}/{execution}/{self.seed}"

    @property
    def draws(self) -> dict[str, Any]:
        """Everything that `--set` can pin to get these inputs again."""
        return self.params | ({"planted": self.planted} if self.planted else {})

    @property
    def group(self) -> tuple[str, str, str, str]:
        """What the cases in one row of a summary share."""
        return self.op, self.dtype, self.mode, self.execution

    def __str__(self) -> str:
        from gradaudit.model.prose import overview  # late, because it imports this module

        return overview(self)

    def label(self, case: Case) -> "Result":
        """Mark this as the result of `case`."""
        self.id, self.op, self.backend, self.dtype = case.id, case.op, case.backend, case.dtype
        self.mode, self.execution, self.seed, self.case = case.mode, case.execution, case.seed, case
        self.device = self.device or case.device
        return self


def is_derivative(mode: str) -> bool:
    return mode not in ("value", "rejects")


def pins_of(result: Result) -> dict[str, Any]:
    """The pins that the case used. One with no stamp lists the whole sweep's, and some may be another op's."""
    pins = result.case.pins if result.case else {}
    is_exact = (result.case and result.case.stamp) or not result.shapes
    return {name: value for name, value in pins.items() if is_exact or name in result.draws or name in result.shapes}


@dataclass(frozen=True)
class Sweep:
    """What the shards of one sweep share."""

    id: str
    cases: int


@dataclass
class Run:
    """A sweep's results, with what is needed to read them later."""

    environment: dict[str, Any]
    settings: dict[str, Any]
    results: list[Result]
    complete: bool = True
    sweep: Sweep | None = None
    outline: list[str] = field(default_factory=list)  # of a training step: its tree, its gaps and the next commands

    @property
    def shard(self) -> tuple[int, int] | None:
        """Its number and how many there are, if it is one of several."""
        match self.settings.get("shard"):
            case (int(index), int(count)) if count > 1:
                return index, count
        return None
