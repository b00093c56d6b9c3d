"""A summary short enough for a pull request or a job page."""

import html
import re

from gradaudit.model import prose
from gradaudit.model.result import Run
from gradaudit.reports import fault_groups, summary

_MAX_ROWS = 100
_MAX_FAULTS = 20


def render(run: Run) -> str:
    groups = fault_groups.grouped(run.results)
    lines = [f"## gradaudit: {summary.counts_text(run.results) or 'no results'}", ""]
    for heading, ops in fault_groups.standings(run.results).items():
        lines.append(f"- **{heading}:** {_text(prose.listed(ops, _MAX_ROWS))}")
    lines += ["", _text(summary.closing_line(run)), ""]
    lines += [*_fenced("\n".join(run.outline)), ""] if run.outline else []
    lines += ["| op | dtype | mode | verdicts | max error | tolerance |", "|---|---|---|---|--:|--:|"]
    rows = sorted(summary.rows(run.results), key=lambda row: not summary.problems(row.results))
    for row in rows[:_MAX_ROWS]:
        cells = [*map(_text, (row.first.op, row.first.dtype, row.mode)), summary.counts_text(row.results)]
        cells += map(prose.number, (row.worst.max_error, row.worst.tolerance))
        lines.append(f"| {' | '.join(cells)} |")
    if len(rows) > _MAX_ROWS:
        lines += ["", f"{len(rows) - _MAX_ROWS:,} more rows are left out."]
    if warned := summary.warnings(run.results):
        lines += ["", "### Warnings", "", *(f"- {_text(count + sentence)}" for count, sentence in warned[:_MAX_ROWS])]
        lines += [f"- {len(warned) - _MAX_ROWS:,} more are left out."] * (len(warned) > _MAX_ROWS)
    for number, group in enumerate(groups[:_MAX_FAULTS], 1):
        first = group.results[0]
        said = prose.printable(group.reason(first)) if group.is_secondary else prose.details(first)
        details = f"{prose.printable(first.id)}\n{said}"
        lines += ["", f"### Fault {number}: {_text(group.title)}", "", _text(group.extent), "", *_fenced(details)]
    if len(groups) > _MAX_FAULTS:
        lines += ["", f"{len(groups) - _MAX_FAULTS:,} more faults are left out."]
    return "\n".join(lines) + "\n"


def _fenced(text: str) -> list[str]:
    fence = "`" * max(3, 1 + max(map(len, re.findall("`+", text)), default=0))
    return [fence, text, fence]


def _text(words: str) -> str:
    flat = html.escape(" ".join(prose.printable(words).split()), quote=False)
    return re.sub(r"([\\`*_\[\]|~#$@!])", r"\\\1", flat)
