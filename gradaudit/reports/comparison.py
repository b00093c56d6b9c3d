"""A comparison on the terminal: its weights as a tree, and the first at which the runs part."""

from collections.abc import Iterator, Sequence

from rich.console import Console

from gradaudit.model import prose
from gradaudit.model.faults import faults_of
from gradaudit.model.result import Result
from gradaudit.model.step_report import Branch
from gradaudit.reports import summary, terminal, tree
from gradaudit.reports.terminal import text


def show(console: Console, results: Sequence[Result], heading: Sequence[str], verbose: bool) -> None:
    for line in heading:
        console.print(text(line, "dim"))
    if any(result.oracle for result in results):
        tree.draw(console, _branches(results) if verbose else _folded(_branches(results)), verbose)
        console.print()
    if first := _first(results):
        console.print(text(_parting(first, results), "bold red"))
        terminal.show_result(console, first)
        console.print()
    for note in _notes(results, verbose):
        console.print(text(note))
    console.print(text(closing_line(results), "bold"))


def outline(results: Sequence[Result], heading: Sequence[str]) -> list[str]:
    parting = [_parting(first, results)] if (first := _first(results)) else []
    lines = [
        *heading,
        *tree.plain_lines(_folded(_branches(results))),
        "",
        *parting,
        *_notes(results, True),
        closing_line(results),
    ]
    return list(map(prose.printable, lines))


def closing_line(results: Sequence[Result]) -> str:
    return f"Compared {prose.counted(len(results), 'weight')}: {summary.counts_text(results)}."


def _first(results: Sequence[Result]) -> Result | None:
    return next((result for result in results if prose.status(result) == "fail"), None)


def _parting(first: Result, results: Sequence[Result]) -> str:
    before = [result.op for result in results[: results.index(first)] if result.verdict == "pass"]
    after = f", after {before[-1]}, which agrees" if before else ""
    return f"In the order of the backward pass, the runs first part at {first.op}{after}."


def _notes(results: Sequence[Result], verbose: bool) -> Iterator[str]:
    """Weights with one pattern, or one reason, share a line."""
    groups: dict[tuple[str, str], list[Result]] = {}
    for result in (result for result in results if result.verdict != "pass" and result is not _first(results)):
        is_plain = prose.status(result) == "fail" and not faults_of(result)[0].patterns
        why = result.known or ("they differ, with no pattern" if is_plain else result.reason)
        groups.setdefault((prose.status(result), why), []).append(result)
    for (status, why), members in groups.items():
        names = prose.listed([each.op for each in members], None if verbose else prose.NAMED)
        yield f"{'Also wrong' if status == 'fail' else status.capitalize()}: {names}: {why}"


def _branches(results: Sequence[Result]) -> Branch:
    """In the order of the forward pass."""
    root = Branch("weights", "")
    found = {"": root}
    for result in reversed(results):
        parts = result.op.split(".") if result.oracle else [result.op]
        for size in range(1, len(parts) + 1):
            if (path := ".".join(parts[:size])) not in found:
                found[".".join(parts[: size - 1])].children.append(found.setdefault(path, Branch(path, "")))
        found[result.op].result = result
    return root


def _folded(branch: Branch) -> Branch:
    """A part in which every weight fails is one line."""
    results = [each.result for each in branch.walk() if each.result]
    if len(results) > 1 and all(prose.status(result) == "fail" for result in results):
        return Branch(branch.op, f"all {len(results):,}", results[0])
    return Branch(branch.op, branch.kind, branch.result, children=list(map(_folded, branch.children)))
