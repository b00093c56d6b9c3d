"""Failures grouped into faults, and ops by what they came to."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gradaudit.model import prose
from gradaudit.model.causes import Cause
from gradaudit.model.faults import Key, keys_of, open_faults
from gradaudit.model.result import FINDINGS, Result, is_derivative
from gradaudit.reports import summary

# In the order in which they are shown. An op stands under the first that is true of it.
STANDINGS = ("Wrong", "Broken", "Out of memory", "Known to be wrong", "No gradient checked", "Verified")


@dataclass
class Group:
    """The failures of one op, input and pattern, the best explained first."""

    key: Key
    results: list[Result] = field(default_factory=list)

    @property
    def keys(self) -> list[Key]:
        """With the other inputs that are wrong in the same way."""
        return [key for result in self.results for key in keys_of(result) if key.pattern == self.key.pattern]

    @property
    def title(self) -> str:
        inputs = prose.listed(list(dict.fromkeys(key.input for key in self.keys if key.input)))
        return self.key.op + f" ({inputs})" * bool(inputs) + f", {self.key.pattern}" * bool(self.key.pattern)

    @property
    def is_secondary(self) -> bool:
        """Whether each of its cases leads with another fault, under which it is shown in full."""
        return keys_of(self.results[0])[0] != self.key

    def reason(self, result: Result) -> str:
        """What is wrong with one of its cases in this respect."""
        at = [key.pattern for key in keys_of(result)].index(self.key.pattern)
        return open_faults(result)[at].reason if at else result.reason

    @property
    def extent(self) -> str:
        """How many cases have it, and of which kinds."""
        dtypes, modes = (", ".join(dict.fromkeys(each)) for each in zip(*map(_kind, self.results), strict=True))
        return f"{prose.counted(len(self.results), 'case')} in {dtypes}; {modes}"


def grouped(results: Iterable[Result]) -> list[Group]:
    """A case stands under each pattern that it has. Inputs that are wrong in the same way are one fault."""
    groups: dict[Key, Group] = {}
    problems = summary.problems(results)
    for result in problems:
        key = keys_of(result)[0]
        groups.setdefault(key, Group(key)).results.append(result)
    homes = {key: group for group in groups.values() for key in group.keys} | groups
    # After those that lead with it, since a group is shown by its first case.
    for result in problems:
        first, *others = keys_of(result)
        taken = {first.pattern}
        for key in (key for key in others if key.pattern not in taken):
            taken.add(key.pattern)
            if key not in homes:
                homes[key] = groups[key] = Group(key)
            homes[key].results.append(result)
    return list(groups.values())


def standings(results: Iterable[Result]) -> dict[str, list[str]]:
    """The ops under each heading that has any."""
    seen: dict[str, set[str]] = {}
    for result in results:
        seen.setdefault(result.op, set()).add(_standing(result))
    found: dict[str, list[str]] = {heading: [] for heading in STANDINGS}
    for op, headings in seen.items():
        # A dtype that the framework lacks takes nothing from those that passed.
        judged = headings - {"No gradient checked"} or headings
        found[min(judged, key=STANDINGS.index)].append(op)
    return {heading: ops for heading, ops in found.items() if ops}


def _standing(result: Result) -> str:
    if result.verdict in FINDINGS:
        return "Known to be wrong" if result.known else "Wrong"
    if result.verdict == "error":
        return "Out of memory" if result.cause == Cause.OUT_OF_MEMORY else "Broken"
    return "Verified" if result.verdict == "pass" and is_derivative(result.mode) else "No gradient checked"


def _kind(result: Result) -> tuple[str, str]:
    return result.dtype, summary.mode_text(result)
