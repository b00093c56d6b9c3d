"""What changed between two stored runs."""

from dataclasses import dataclass, field

from gradaudit.model.result import FINDINGS, Result, Run

_GROWTH = 4  # how many times larger an error must get to count
_NOISE = 0.25  # below this share of its tolerance, an error moves with any change of kernel

Pair = tuple[Result | None, Result | None]


@dataclass
class Changes:
    new_failures: list[Pair] = field(default_factory=list)
    lost: list[Pair] = field(default_factory=list)  # judged before, and now missing or not judged
    grown: list[Pair] = field(default_factory=list)
    fixed: list[Pair] = field(default_factory=list)
    added: int = 0
    compared: int = 0

    @property
    def is_regression(self) -> bool:
        return bool(self.new_failures or self.lost or self.grown)


def diff(old: Run, new: Run) -> Changes:
    before, after = ({result.id: result for result in run.results} for run in (old, new))
    changes = Changes(added=len(after.keys() - before.keys()), compared=len(after.keys() & before.keys()))
    for key in before | after:
        a, b = before.get(key), after.get(key)
        if b and _is_broken(b) and not (a and _was_as_broken(a, b)):
            if not b.known:
                changes.new_failures.append((a, b))
        elif a and b and _is_broken(a) and b.verdict == "pass":
            changes.fixed.append((a, b))
        elif a and a.verdict in ("pass", *FINDINGS) and (not b or b.verdict in ("inconclusive", "unsupported")):
            changes.lost.append((a, b))
        elif a and b and a.verdict == b.verdict == "pass" and _grew(a, b):
            changes.grown.append((a, b))
    return changes


def _is_broken(result: Result) -> bool:
    return result.verdict in (*FINDINGS, "error")


def _was_as_broken(old: Result, new: Result) -> bool:
    """A failure is new if it was known, or if the case did not even run."""
    return _is_broken(old) and not old.known and (old.verdict in FINDINGS or new.verdict not in FINDINGS)


def _grew(old: Result, new: Result) -> bool:
    if old.max_error is None or new.max_error is None or old.draws != new.draws:
        return False
    return new.max_error > max(_GROWTH * old.max_error, _NOISE * (new.tolerance or 0))
