"""A model on the terminal, with a verdict for each part."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rich.console import Console
from rich.text import Text

from gradaudit.model import prose
from gradaudit.model.result import FINDINGS, Result
from gradaudit.model.step_report import Branch, Report
from gradaudit.reports import summary, terminal
from gradaudit.reports.screen import Lines, Unbroken
from gradaudit.reports.terminal import text

_FOLDED_RUN = 3  # this many sound neighbours share a line
_NOTES = 8
# What stands before a child and below it; and the same for the last child.
_GUIDES, _PLAIN_GUIDES = (("├── ", "│   "), ("└── ", "    ")), (("+-- ", "|   "), ("`-- ", "    "))


class _Node(NamedTuple):
    label: Text
    children: list["_Node"]


def show(console: Console, report: Report, commands: Mapping[str, str], verbose: bool) -> None:
    """`commands` has, for each culprit, how to check it alone."""
    draw(console, report.tree, verbose)
    for number, culprit in enumerate(report.culprits, 1):
        console.print()
        console.print(
            Text.assemble((f"Culprit {number} of {len(report.culprits)}: ", "bold red"), text(culprit.op, "bold"))
        )
        terminal.show_result(console, culprit)
        if culprit.op in report.saved:
            console.print(text(f"  Its tensors are in {report.saved[culprit.op]}.", "dim"))
        if culprit.op in commands:
            console.print("  Check it alone:", style="dim")
            console.print(Unbroken(text(f"  {commands[culprit.op]}")))
        if lines := _if_meant(culprit):
            console.print("  If the stop is meant, put this in a file for --config:", style="dim")
            for line in lines:
                console.print(Unbroken(text(f"  {line}")))
    console.print()
    notes = list(_notes(report, verbose))
    for note in notes[: None if verbose else _NOTES]:
        console.print(note)
    if len(notes) > _NOTES and not verbose:
        console.print(f"... and {len(notes) - _NOTES} more notes; -v lists them all")
    if report.extent:
        console.print(text(report.extent, "dim"))
    console.print(text(closing_line(report), "bold"))


def outline(report: Report, commands: Mapping[str, str]) -> list[str]:
    """What the terminal shows beside the results, as lines of plain text for the other reports."""
    lines = [*plain_lines(report.tree), ""]
    for culprit in report.culprits:
        lines += [f"Check {culprit.op} alone:", f"  {commands[culprit.op]}"] if culprit.op in commands else []
        lines += (
            ["If its stop is meant, put this in a file for --config:", *meant] if (meant := _if_meant(culprit)) else []
        )
    lines += [note.plain for note in _notes(report, True)]
    return [prose.printable(line) for line in (*lines, *[report.extent] * bool(report.extent), closing_line(report))]


def draw(console: Console, root: Branch, verbose: bool) -> None:
    guides = _PLAIN_GUIDES if console.options.ascii_only else _GUIDES
    console.print(Lines(_drawn(_tree(root, "", verbose, is_trunk=True), "", "", guides)))


def plain_lines(root: Branch) -> list[str]:
    return [first.plain + label.plain for first, _, label in _drawn(_tree(root, "", False, True), "", "", _GUIDES)]


def _if_meant(culprit: Result) -> list[str]:
    if not (culprit.diagnosis and "stop-gradient" in culprit.diagnosis.patterns):
        return []
    op = json.dumps(culprit.op, ensure_ascii=False)  # which TOML reads too
    return ["[[known]]", f"op = [{op}]", 'pattern = "stop-gradient"', 'reason = "stopped on purpose"']


def closing_line(report: Report) -> str:
    found = f"Found {prose.counted(len(report.culprits), 'culprit')}" if report.culprits else "No culprit found"
    audited = (
        f"Audited {prose.counted(len(report.results), 'unit')}"
        + f": {summary.counts_text(report.results)}" * bool(report.results)
    )
    left = f"Not audited: {len(report.unaudited):,}" if report.unaudited else "None was left out"
    if report.not_chosen:
        left = f"{left}. " * bool(report.unaudited) + f"--only left out {len(report.not_chosen):,}"
    return f"{found}. {audited}. {left}." + " That is inconclusive." * (report.verdict == "inconclusive")


def _tree(branch: Branch, above: str, verbose: bool, is_trunk: bool = False) -> _Node:
    """The trunk, from the step down to the first fork, is open even if all is well."""
    is_open = verbose or is_trunk or not _is_sound(branch)
    node = _Node(_label(branch, above, is_open), [])
    children = [child for child in branch.children if _has_news(child)] if is_open else []
    while children:
        sound = next((position for position, child in enumerate(children) if not _is_sound(child)), len(children))
        if sound >= _FOLDED_RUN and not verbose:
            names = f"{_name(children[0], branch.op)} ... {_name(children[sound - 1], branch.op)}"
            node.children.append(_Node(Text.assemble(text(names), _all_pass(children[:sound])), []))
            del children[:sound]
        else:
            is_only = is_trunk and sum(bool(child.children) for child in branch.children) == 1
            node.children.append(_tree(children.pop(0), branch.op, verbose, is_only))
    return node


def _drawn(node: _Node, first: str, below: str, guides: Sequence[tuple[str, str]]) -> Iterator[tuple[Text, Text, Text]]:
    yield Text(first, "dim"), Text(below, "dim"), node.label
    for child in node.children:
        beside, under = guides[child is node.children[-1]]
        yield from _drawn(child, below + beside, below + under, guides)


def _label(branch: Branch, above: str, is_open: bool) -> Text:
    label = Text.assemble(text(_name(branch, above)), text(f" ({branch.kind})" * bool(branch.kind), "dim"))
    if not is_open and len(_audited([branch])) > 1:
        return label + _all_pass([branch])
    if branch.result:
        status = prose.status(branch.result)
        is_wrong = status in FINDINGS
        return label + Text(f"  {status.upper() if is_wrong else status}", terminal.style_of(status))
    return label + (Text("  not audited", "yellow") if branch.unaudited else Text("" if is_open else "  pass", "green"))


def _name(branch: Branch, above: str) -> str:
    path = above.partition(": ")[0]
    return branch.op.removeprefix(f"{path}.").removeprefix(f"{path}: ")


def _all_pass(branches: list[Branch]) -> Text:
    return Text(f"  {len(_audited(branches)):,} pass", "green")


def _audited(branches: list[Branch]) -> list[Branch]:
    return [each for branch in branches for each in branch.walk() if each.result]


def _has_news(branch: Branch) -> bool:
    return any(each.result or each.unaudited for each in branch.walk())


def _is_sound(branch: Branch) -> bool:
    return not any(each.unaudited or (each.result and each.result.verdict != "pass") for each in branch.walk())


def _notes(report: Report, verbose: bool) -> Iterator[Text]:
    """Units with one reason share a line."""
    said = [("not audited", why, op) for op, why in report.unaudited.items()]
    said += [("left out", "not chosen by --only", op) for op in report.not_chosen]
    for result in report.results:
        if (status := prose.status(result)) in ("known", "inconclusive"):
            said.append((status, result.known or result.reason, result.op))
        said += [("warning", f"{notice.name}: {notice.message}", result.op) for notice in result.warnings]
    for status, why in dict.fromkeys((status, why) for status, why, _ in said):
        ops = [op for *key, op in said if key == [status, why]]
        named = prose.listed(ops, None if verbose else prose.NAMED)
        yield Text.assemble(
            Text(f"{status.capitalize()}: ", "cyan" if status == "known" else "yellow"), text(f"{named}: {why}")
        )
