"""Results on a terminal of 80 columns. Users' text is always passed as Text, so that it is never read as markup."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from rich.console import Console
from rich.text import Text

from gradaudit.model import prose
from gradaudit.model.result import HeatMap, Result, Run
from gradaudit.reports import fault_groups, summary
from gradaudit.reports.screen import Lines, Table, Unbroken, hanging

_STYLES = {"pass": "green", "known": "cyan", "inconclusive": "yellow", "unsupported": "dim"}
_HEADINGS = {"Verified": "green", "Known to be wrong": "cyan", "No gradient checked": "yellow"}
_ROWS = 150  # a longer table is cut down to its rows with a problem
_DETAILED = 8  # faults with a whole diagnosis
_LISTED = 40  # further ones in brief; also the ops under a heading, and the rows of a table that is cut down
_NOTES = 8
_LABEL = 8  # the least width of their column


def show(console: Console, run: Run, verbose: bool = False) -> None:
    for heading, ops in fault_groups.standings(run.results).items():
        names = text(prose.listed(ops, None if verbose else _LISTED))
        console.print(Text.assemble((f"{heading}: ", f"bold {_HEADINGS.get(heading, 'red')}"), names))
    if run.results:
        console.print()
        _show_table(console, run.results, verbose)
    _show_faults(console, fault_groups.grouped(run.results), verbose)
    console.print()
    for note in _notes(run.results, verbose):
        console.print(note)
    warned = summary.warnings(run.results)
    for count, sentence in warned[: None if verbose else _NOTES]:
        console.print(Text.assemble(text(f"warning: {count}", "yellow"), text(sentence)))
    if len(warned) > _NOTES and not verbose:
        console.print(f"... and {len(warned) - _NOTES} more warnings; -v lists them all")
    console.print(text(summary.closing_line(run), "bold"))


def _show_table(console: Console, results: Sequence[Result], verbose: bool) -> None:
    rows = summary.rows(results)
    shown = rows if verbose or len(rows) <= _ROWS else [r for r in rows if summary.problems(r.results)][:_LISTED]
    if shown:
        console.print(_by_case(shown) if verbose else _by_group(shown))
    if hidden := len(rows) - len(shown):
        console.print(f"{hidden:,} rows are not shown; -v, --format csv and --out report.html have them all.")


def _show_faults(console: Console, groups: Sequence[fault_groups.Group], verbose: bool) -> None:
    shown = groups if verbose else groups[: _DETAILED + _LISTED]
    for number, group in enumerate(shown, 1):
        console.print()
        console.print(Text.assemble((f"Fault {number} of {len(groups)}: ", "bold red"), text(group.title, "bold")))
        console.print(text(group.extent, "dim"))
        if is_detailed := (verbose or number <= _DETAILED) and not group.is_secondary:
            show_result(console, group.results[0])
        for result in group.results[int(is_detailed) : None if verbose else 1]:
            console.print(Text.assemble(_verdict(result), " ", text(result.id, "bold")))
            console.print(_indented(text(group.reason(result))))
    if len(groups) > len(shown):
        console.print(f"... and {len(groups) - len(shown):,} more faults; -v lists them all")


def show_result(console: Console, result: Result, reasons: Iterable[tuple[str, str]] = ()) -> None:
    console.print(Text.assemble(_verdict(result), " ", text(result.id, "bold")))
    lines = prose.findings(result)
    if result.oracle:
        lines.insert(0, ("error", prose.error_text(result).removeprefix("error ")))
    diagnosis = result.diagnosis
    for position, entry in enumerate(diagnosis.entries if diagnosis else []):
        lines.append(
            ("" if position else "worst", "{}: {}, should be {}".format(entry.location, *entry.formatted_values()))
        )
    rows = [(label, text(sentence)) for label, sentence in [*lines, *reasons]]
    if diagnosis and diagnosis.heat_map:
        rows.append(("where", Text("\n").join(_heat_map(diagnosis.heat_map))))
    if result.reason:
        console.print(_indented(text(result.reason)))
    console.print(labelled(rows, indent=2))
    smallest = diagnosis.smallest if diagnosis and diagnosis.smallest != result.draws else None
    for draws in [None, smallest] if smallest else [None]:
        if line := prose.replay_line(result, draws):
            console.print("  Replay the smallest case:" if draws else "  Replay this case:", style="dim")
            console.print(Unbroken(text(f"  {line}")))


def labelled(rows: Sequence[tuple[str, Text]], indent: int = 0) -> Lines:
    width = max([_LABEL, *(len(label) for label, _ in rows)])
    return hanging((Text(f"{' ' * indent}{label:{width}} ", "dim"), words) for label, words in rows)


def text(words: str, style: str = "") -> Text:
    return Text(prose.printable(words), style)


def _indented(words: Text) -> Lines:
    return hanging([(Text("  "), words)])


def style_of(status: str) -> str:
    return _STYLES.get(status, "bold red")


def _verdict(result: Result) -> Text:
    return Text(prose.status(result).upper(), f"bold {style_of(prose.status(result))}")


def _by_group(rows: Sequence[summary.Row]) -> Table:
    result = Table("op", "dtype", "mode", "verdicts", "max error", "tolerance")
    for row in rows:
        counts = [
            Text(f"{count} {name}", _STYLES.get(name, "red")) for name, count in summary.counts(row.results).items()
        ]
        numbers = map(prose.number, (row.worst.max_error, row.worst.tolerance))
        result.add_row(text(row.first.op), text(row.first.dtype), text(row.mode), Text(", ").join(counts), *numbers)
    return result


def _by_case(rows: Sequence[summary.Row]) -> Table:
    result = Table("case", "shapes and parameters", "verdict", "max error", "tolerance")
    for row in rows:
        result.add_row(text(row.first.op, "bold"), text(f"{row.first.dtype} {row.mode}", "bold"))
        for item in row.results:
            inputs = f"{prose.shapes_text(item)} {prose.draws_text(item.draws)}"
            verdict = Text(prose.status(item), _STYLES.get(prose.status(item), "red"))
            numbers = map(prose.number, (item.max_error, item.tolerance))
            result.add_row(text(item.id.rpartition("/")[2]), text(inputs), verdict, *numbers)
    return result


def _notes(results: Iterable[Result], verbose: bool) -> Iterator[Text]:
    """Why cases were not verified or do not gate: one line for each op and kind."""
    tally: Counter[tuple[str, str]] = Counter()
    reasons: dict[tuple[str, str], str] = {}
    for result in results:
        if (status := prose.status(result)) in ("known", "inconclusive", "unsupported"):
            tally[status, result.op] += 1
            reasons.setdefault((status, result.op), result.known or result.reason)
    for (status, op), count in list(tally.items())[: None if verbose else _NOTES]:
        reason = reasons[status, op]
        reason = reason if verbose or len(reason) <= 200 else f"{reason[:200]}..."
        yield Text.assemble(Text(f"{count} {status}", _STYLES[status]), text(f" in {op}: {reason}"))
    if len(tally) > _NOTES and not verbose:
        yield Text(f"... and {len(tally) - _NOTES} more notes; -v lists them all")


def _heat_map(heat: HeatMap) -> Iterator[Text]:
    errors = [
        [None if got is None or want is None else abs(got - want) for got, want in zip(*rows, strict=True)]
        for rows in zip(heat.theoretical, heat.numerical, strict=True)
    ]
    largest = max((e for row in errors for e in row if e is not None and math.isfinite(e)), default=0)
    wrong = heat.wrong or [[not (error or 0) <= heat.tolerance for error in row] for row in errors]
    for row in zip(errors, wrong, strict=True):
        yield Text(" ").join(_cell(error, is_wrong, largest) for error, is_wrong in zip(*row, strict=True))
    yield text(prose.map_axes(heat), "dim")
    yield Text(". right   + wrong   # most wrong   ? not judged", "dim")


def _cell(error: float | None, is_wrong: bool, largest: float) -> Text:
    if error is None:
        return Text("?", "dim")
    if not is_wrong:
        return Text(".", "green")
    return Text("+", "yellow") if error < largest / 3 else Text("#", "bold red")
