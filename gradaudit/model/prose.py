"""One result in words, as every format and `print` give it."""

import re
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gradaudit.model.case import TIMEOUT
from gradaudit.model.faults import faults_of
from gradaudit.model.names import SITUATIONS
from gradaudit.model.result import HeatMap, Result, pins_of
from gradaudit.support import pins

_GRADIENTS = 8  # lines for one result; the exports have them all
_OTHER_FAULTS = 3
NAMED = 3  # of a list, in a sentence


def status(result: Result) -> str:
    return "known" if result.known else result.verdict


def number(value: float | None) -> str:
    return "-" if value is None else "0" if value == 0 else f"{value:.1e}"


def draws_text(draws: Mapping[str, Any]) -> str:
    shown = {name: value for name, value in draws.items() if (name, value) != ("planted", "none")}
    return " ".join(f"{name}={f'{value:.6g}' if isinstance(value, float) else value}" for name, value in shown.items())


def shapes_text(result: Result) -> str:
    return " ".join(f"{name}[{','.join(map(str, shape))}]" for name, shape in result.shapes.items())


def error_text(result: Result) -> str:
    numbers = f"error {number(result.max_error)}, tolerance {number(result.tolerance)}"
    return f"{numbers} (oracle: {result.oracle}, method: {result.method})" if result.oracle else ""


def findings(result: Result) -> list[tuple[str, str]]:
    """A failure's diagnosis, as labelled sentences."""
    lines = [("source", result.source or ""), ("inputs", f"{shapes_text(result)} {draws_text(result.draws)}".strip())]
    if diagnosis := result.diagnosis:
        lines += [("pattern", hint) for hint in diagnosis.hints]
        lines += [("when", diagnosis.condition or ""), ("smallest", draws_text(diagnosis.smallest or {}))]
        others = [fault for fault in faults_of(result)[1:] if not set(fault.patterns) & set(SITUATIONS)]
        lines += [("known", "that fault, but not the rest")] * (faults_of(result)[0].known and not result.known)
        lines += [("also", ": ".join([*fault.patterns[:1], fault.reason])) for fault in others[:_OTHER_FAULTS]]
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


def map_axes(heat: HeatMap) -> str:
    if heat.spans:
        rows, columns = heat.spans
        return f"rows: all {rows:,} over the {heat.rows}; columns: all {columns:,}; each tile's worst measured entry"
    return f"rows: {heat.rows} from {heat.origin[0]}; columns: {heat.columns} from {heat.origin[1]}"


def replay_line(result: Result, draws: Mapping[str, Any] | None = None) -> str:
    """The command that runs this case again, or its version with other draws."""
    if (case := result.case) is None:
        return ""
    source = f"./{case.source.spec}" if case.source.spec.startswith("-") else case.source.spec
    words: list[Any] = ["gradaudit", "replay", source, "--dtype", case.dtype, "--case", case.number]
    drawn = {name: pins.text(value) for name, value in (draws or {}).items()}
    options = [
        ("--mode", case.mode, "reverse"),
        ("--execution", case.execution, "eager"),
        ("--device", case.device, "cpu"),
        ("--seed", case.seed, 0),
        ("--tolerance", case.tolerance, None),
        ("--rtol", case.rtol, None),
        *(("--outputs", selector, None) for selector in case.outputs or ()),
        ("--backward", case.backward, None),
        ("--baseline", case.baseline, None),
        ("--within", case.within, None),
        ("--method", case.method, None),
        ("--allow", ",".join(case.allow), ""),
        ("--backend", case.source.backend, None),
        *(("--shape", ",".join(map(str, shape)) or "()", None) for shape in case.source.shapes),
        ("--inputs", case.source.inputs, None),
        ("--timeout", f"{case.timeout:g}", f"{TIMEOUT:g}"),
        *(("--set", f"{name}={value}", None) for name, value in (pins_of(result) | drawn).items()),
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
    return printable(f"{result.reason}\n{_labelled(result)}")


def _labelled(result: Result) -> str:
    lines: Sequence[tuple[str, str]] = [*findings(result), ("replay", replay_line(result))]
    return "\n".join(f"{label}: {text}" if label else f"  {text}" for label, text in lines if text)


def overview(result: Result) -> str:
    heading = f"{status(result)}: {result.op} in {result.dtype}, {result.mode} mode"
    judged = f"{result.judged:,} of {result.entries:,} entries judged" * bool(result.entries)
    lines = [heading, result.reason, ", ".join(filter(None, [error_text(result), judged])), _labelled(result)]
    return printable("\n".join(filter(None, lines)))


def counted(number: int, noun: str, ending: str = "s") -> str:
    return f"{number:,} {noun}{ending * (number != 1)}"


def listed(names: Sequence[str], limit: int | None = NAMED) -> str:
    shown = names[:limit]
    return ", ".join(shown) + f" and {len(names) - len(shown):,} more" * (len(names) > len(shown))
