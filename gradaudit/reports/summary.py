"""What all the formats for people say about results."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from gradaudit.model.result import FINDINGS, VERDICTS, Result, Run

_GRADIENTS = 8  # lines for one result; the exports have them all


@dataclass
class Row:
    """The cases of one op, dtype, mode and execution."""

    results: list[Result]

    @property
    def first(self) -> Result:
        return self.results[0]

    @property
    def mode(self) -> str:
        return self.first.mode if self.first.execution == "eager" else f"{self.first.mode} {self.first.execution}"

    @property
    def worst(self) -> Result:
        """The result whose error and tolerance stand for the row. A failure goes before any pass."""
        judged = [result for result in self.results if result.verdict in ("pass", "fail")] or self.results
        return max(judged, key=lambda result: (result.verdict == "fail", result.max_error or 0))


def rows(results: Sequence[Result]) -> list[Row]:
    """In the order of the run, except that one op's versions in different frameworks stand side by side."""
    import pandas as pd  # late, because listing ops and wording an error do without it

    keys = [(result.op.removeprefix(f"{result.backend}."), *result.group) for result in results]
    frame = pd.DataFrame(keys, columns=["name", "op", "dtype", "mode", "execution"])
    levels = (["name"], ["name", "dtype", "mode", "execution"], list(frame))
    ranks = [frame.groupby(level, sort=False).ngroup() for level in levels]
    return [Row([results[int(i)] for i in members]) for _, members in sorted(frame.groupby(ranks).indices.items())]


def status(result: Result) -> str:
    return "known" if result.known else result.verdict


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
    kinds = Counter(r.mode if r.mode in ("value", "rejects") else "gradient" for r in passed)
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
    elif not unjudged:
        parts.append("No case was left unverified")
    return ". ".join(parts) + "."


def number(value: float | None) -> str:
    return "-" if value is None else "0" if value == 0 else f"{value:.1e}"


def draws_text(draws: Mapping[str, Any]) -> str:
    shown = {name: value for name, value in draws.items() if (name, value) != ("planted", "none")}
    return " ".join(f"{name}={f'{value:.6g}' if isinstance(value, float) else value}" for name, value in shown.items())


def shapes_text(result: Result) -> str:
    return " ".join(f"{name}[{','.join(map(str, shape))}]" for name, shape in result.shapes.items())


def findings(result: Result) -> list[tuple[str, str]]:
    """A failure's diagnosis, as labelled sentences."""
    lines = [("inputs", f"{shapes_text(result)} {draws_text(result.draws)}".strip())]
    if diagnosis := result.diagnosis:
        lines += [("pattern", hint) for hint in diagnosis.hints]
        lines += [("when", diagnosis.condition or ""), ("smallest", draws_text(diagnosis.smallest or {}))]
    lines += [("warning", f"{notice.name}: {notice.message}") for notice in result.warnings]
    lines += [("" if position else "gradient", text) for position, text in enumerate(_gradients(result))]
    return [(label, text) for label, text in lines if text]


def _gradients(result: Result) -> Iterator[str]:
    """A line for each input, those that did not pass first."""
    ordered = sorted(result.gradients.items(), key=lambda item: ("fail", "inconclusive", "pass").index(item[1].verdict))
    for name, found in ordered[:_GRADIENTS]:
        baseline = "" if found.baseline_error is None else f" (baseline {number(found.baseline_error)})"
        error, resolution = number(found.relative_error), number(found.resolution)
        yield f"{name}: {found.verdict}, relative error {error}{baseline}, resolution {resolution}"
    if rest := Counter(found.verdict for _, found in ordered[_GRADIENTS:]):
        yield "and " + ", ".join(f"{count:,} more {verdict}" for verdict, count in rest.items())


def warnings(results: Iterable[Result]) -> list[tuple[str, str]]:
    """A count and a sentence for each op and kind of warning."""
    groups: dict[tuple[str, str], list[str]] = {}
    for result in results:
        for name, message in {notice.name: notice.message for notice in result.warnings[::-1]}.items():
            groups.setdefault((result.op, name), []).append(message)
    return [(f"{len(said):,} {name}", f" in {op}: {said[0]}") for (op, name), said in groups.items()]


def replay_line(result: Result, draws: Mapping[str, Any] | None = None) -> str:
    """The command that runs this case again, or its version with other draws."""
    if (case := result.case) is None:
        return ""
    source = f"./{case.source.spec}" if case.source.spec.startswith("-") else case.source.spec
    words: list[Any] = ["gradaudit", "replay", source, "--dtype", case.dtype, "--case", case.number]
    options = [
        ("--mode", case.mode, "reverse"),
        ("--execution", case.execution, "eager"),
        ("--device", case.device, "cpu"),
        ("--seed", case.seed, 0),
        ("--tolerance", case.tolerance, None),
        ("--rtol", case.rtol, None),
        *(("--outputs", selector, None) for selector in case.outputs or ()),
        ("--baseline", case.baseline, None),
        ("--within", case.within, None),
        ("--allow", ",".join(case.allow), ""),
        ("--backend", case.source.backend, None),
        *(("--shape", ",".join(map(str, shape)) or "()", None) for shape in case.source.shapes),
        *(("--set", f"{name}={value}", None) for name, value in {**case.pins, **(draws or {})}.items()),
    ]
    words += [word for flag, value, default in options if value != default for word in (flag, value)]
    words += ["--large"] * (case.large and not draws) + ["--tf32"] * case.tf32
    return shlex.join(map(str, words))


def printable(text: str) -> str:
    """Control characters, which a terminal obeys and XML forbids, spelt out."""
    pattern = "[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]"
    return re.sub(pattern, lambda match: match[0].encode("unicode_escape").decode(), text)


def details(result: Result) -> str:
    """All that is known about one result, as plain text."""
    lines: Sequence[tuple[str, str]] = [*findings(result), ("replay", replay_line(result))]
    return printable(
        "\n".join([result.reason, *(f"{label}: {text}" if label else f"  {text}" for label, text in lines if text)])
    )
