"""What all the formats for people say about results."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from gradaudit.model.prose import status
from gradaudit.model.result import FINDINGS, VERDICTS, Result, Run, is_derivative


@dataclass
class Row:
    """The cases of one op, dtype, mode and execution."""

    results: list[Result]

    @property
    def first(self) -> Result:
        return self.results[0]

    @property
    def mode(self) -> str:
        return mode_text(self.first)

    @property
    def worst(self) -> Result:
        """The result with the largest error, which gives the row its tolerance too."""
        errors = [-1 if result.max_error is None else result.max_error for result in self.results]
        return self.results[errors.index(max(errors, key=lambda error: math.inf if math.isnan(error) else error))]


def mode_text(result: Result) -> str:
    return result.mode if result.execution == "eager" else f"{result.mode} {result.execution}"


def rows(results: Sequence[Result]) -> list[Row]:
    """In the order of the run, except that one op's versions in different frameworks stand side by side."""
    import pandas as pd  # late, because listing ops and wording an error do without it

    keys = [(result.op.removeprefix(f"{result.backend}."), *result.group) for result in results]
    frame = pd.DataFrame(keys, columns=["name", "op", "dtype", "mode", "execution"])
    levels = (["name"], ["name", "dtype", "mode", "execution"], list(frame))
    ranks = [frame.groupby(level, sort=False).ngroup() for level in levels]
    return [Row([results[int(i)] for i in members]) for _, members in sorted(frame.groupby(ranks).indices.items())]


def counts(results: Iterable[Result]) -> dict[str, int]:
    tally = Counter(map(status, results))
    return {name: tally[name] for name in (*VERDICTS, "known") if tally[name]}


def counts_text(results: Iterable[Result]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts(results).items())


def problems(results: Iterable[Result]) -> list[Result]:
    """What someone has to look at, the best explained first."""
    found = [result for result in results if result.verdict in (*FINDINGS, "error") and not result.known]
    return sorted(found, key=lambda result: not (result.diagnosis and result.diagnosis.smallest is not None))


def closing_line(run: Run) -> str:
    """What was and was not verified."""
    passed = [result for result in run.results if result.verdict == "pass"]
    kinds = Counter("gradient" if is_derivative(r.mode) else r.mode for r in passed)
    what = " and ".join(f"{count:,} {kind}" for kind, count in sorted(kinds.items()))
    parts = [f"Verified {what} case{'s' * (len(passed) != 1)}" if passed else "Verified nothing"]
    if passed:
        judged, entries = sum(r.judged for r in passed), sum(r.entries for r in passed)
        devices = ", ".join(dict.fromkeys(result.device for result in passed))
        parts[0] += f" on {devices} ({judged:,} of {entries:,} entries judged)"
    if found := counts_text(r for r in run.results if r.verdict in FINDINGS):
        parts.append(f"Found: {found}")
    if unjudged := counts_text(r for r in run.results if r.verdict not in ("pass", *FINDINGS)):
        parts.append(f"Not verified: {unjudged}")
    if not run.complete:
        parts.append("The sweep is incomplete")
    elif run.shard:
        parts.append("This is shard {} of {}".format(*run.shard) + ", which has no case" * (not run.results))
    elif not unjudged:
        parts.append("No case was left unverified")
    return ". ".join(parts) + "."


def warnings(results: Iterable[Result]) -> list[tuple[str, str]]:
    """A count and a sentence for each op and kind of warning."""
    groups: dict[tuple[str, str], list[str]] = {}
    for result in results:
        for name, message in {notice.name: notice.message for notice in result.warnings[::-1]}.items():
            groups.setdefault((result.op, name), []).append(message)
    return [(f"{len(said):,} {name}", f" in {op}: {said[0]}") for (op, name), said in groups.items()]
