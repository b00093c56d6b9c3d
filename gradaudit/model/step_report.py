"""What a whole model came to."""

from dataclasses import dataclass, field

from gradaudit.model.result import Result, Verdict


@dataclass
class Branch:
    """A unit, however often it ran, and those inside it."""

    op: str
    kind: str  # the class of a layer
    result: Result | None = None  # None if it only calls others, or was not audited
    unaudited: str | None = None  # why
    children: list["Branch"] = field(default_factory=list)

    def walk(self) -> list["Branch"]:
        return [self, *(branch for child in self.children for branch in child.walk())]


@dataclass
class Report:
    verdict: Verdict
    culprits: list[Result]  # the innermost units at fault; the same code at several paths is one
    results: list[Result]  # of every unit that was audited
    unaudited: dict[str, str]  # each other unit that has a gradient of its own, with the reason
    tree: Branch = field(repr=False)
    not_chosen: list[str] = field(default_factory=list)  # the units that `only` left out
    extent: str = ""  # how far a script was followed
    saved: dict[str, str] = field(default_factory=dict)  # for each culprit, the file with its tensors

    def __str__(self) -> str:
        from gradaudit.model.prose import printable  # late, as for a result

        lines = [f"{self.verdict}: {len(self.results):,} units audited, {len(self.unaudited):,} not"]
        lines += [f"\n{culprit}" for culprit in self.culprits]
        return "\n".join(lines + [printable(f"not audited: {op}: {why}") for op, why in self.unaudited.items()])
