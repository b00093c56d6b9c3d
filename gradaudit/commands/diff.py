"""gradaudit diff, which reads stored results and imports no framework."""

from pathlib import Path

from rich.text import Text

from gradaudit.commands import output
from gradaudit.model import prose
from gradaudit.model.result import Result
from gradaudit.reports import json, terminal
from gradaudit.support.errors import UsageError
from gradaudit.sweep import compare, shards

_LISTED = 30  # changes of each kind


def diff(old: Path, new: Path, verbose: bool) -> int:
    runs = {path: json.read(path) for path in (old, new)}
    changes = compare.diff(runs[old], runs[new])
    if not changes.compared:
        raise UsageError(f"{old} and {new} have no case in common; run both with the same ops and --seed")
    console = output.console()
    sections = [
        ("New failures", "red", changes.new_failures),
        ("Lost cases", "yellow", changes.lost),
        ("Errors that grew", "yellow", changes.grown),
        ("Fixed", "green", changes.fixed),
    ]
    for title, style, pairs in sections:
        if pairs:
            console.print(Text(f"{title}: {len(pairs):,}", f"bold {style}"))
        for before, after in pairs if verbose else pairs[:_LISTED]:
            latest = after or before
            assert latest is not None
            console.print(terminal.text(f"  {latest.id}: {_state(before)} -> {_state(after)}"))
            if after and after.verdict != "pass":
                console.print(terminal.text(f"    {after.reason}", "dim"))
        if len(pairs) > _LISTED and not verbose:
            console.print(f"  ... and {len(pairs) - _LISTED:,} more; -v lists them all")
    # Two versions of one shard can be compared, for what they hold.
    shard = runs[old].shard if runs[old].shard == runs[new].shard else None
    partial = [path for path, run in runs.items() if not (run.complete if shard else shards.merge([run]).complete)]
    clean = "Nothing got worse in shard {} of {}".format(*shard) if shard else "No regression"
    outcome = "This is a regression" if changes.is_regression else "The rest is unknown" if partial else clean
    console.print(Text(f"Compared {changes.compared:,} cases, and {changes.added:,} are new. {outcome}.", "bold"))
    output.print_errors(f"{path} is incomplete: it is unfinished, or lacks a shard" for path in partial)
    return 1 if changes.is_regression else 2 * bool(partial)


def _state(result: Result | None) -> str:
    if result is None:
        return "absent"
    return prose.status(result) + (f" ({prose.number(result.max_error)})" if result.max_error is not None else "")
