"""One self-contained page. Results travel as data, and the page draws only what is in view."""

from collections import defaultdict
from importlib.resources import files
from typing import Any

from jinja2 import Environment

from gradaudit.model import prose
from gradaudit.model.faults import faults_of
from gradaudit.model.result import Result, Run
from gradaudit.reports import fault_groups, summary
from gradaudit.reports.json import plain

_MAX_HEAT_MAPS = 2000  # about 10 kB each
_SCRIPTS = ("data.js", "plot.js", "maps.js", "page.js")


def render(run: Run) -> str:
    failures = [*summary.problems(run.results), *(result for result in run.results if result.known)]
    pictured = {id(result) for result in failures[:_MAX_HEAT_MAPS]}
    groups = fault_groups.grouped(run.results)
    numbers = defaultdict[int, list[int]](list)
    for number, group in enumerate(groups, 1):
        for result in group.results:
            numbers[id(result)].append(number)
    assets = files("gradaudit.reports") / "page"
    template = Environment(autoescape=True).from_string((assets / "page.html").read_text(encoding="utf-8"))
    return template.render(
        closing_line=summary.closing_line(run),
        outline="\n".join(run.outline),
        standings=fault_groups.standings(run.results),
        faults=groups,
        warnings=summary.warnings(run.results),
        environment=_flattened(run.environment),
        results=[_record(result, id(result) in pictured, numbers[id(result)]) for result in run.results],
        style=(assets / "page.css").read_text(encoding="utf-8"),
        script="".join((assets / name).read_text(encoding="utf-8") for name in _SCRIPTS),
    )


def _flattened(environment: dict[str, Any]) -> dict[str, Any]:
    return {
        name: ", ".join(f"{key} {item}" for key, item in value.items() if item not in ("", []))
        if isinstance(value, dict)
        else value
        for name, value in environment.items()
    }


def _record(result: Result, pictured: bool, faults: list[int]) -> list[Any]:
    """Positional, to keep the page small. data.js names the positions."""
    notes = [*prose.findings(result), ("known", result.known), ("oracle", result.oracle)]
    diagnosis = result.diagnosis
    heat = diagnosis.heat_map if diagnosis and pictured else None
    for entry in diagnosis.entries if diagnosis else []:
        notes.append(("entry", "{}: {}, should be {}".format(entry.location, *entry.formatted_values())))
    return plain(
        [
            *(result.id, result.op, result.dtype, result.mode, result.execution, prose.status(result)),
            *(result.max_error, result.tolerance, result.reason),
            [note for note in notes if note[1]],
            prose.replay_line(result),
            heat and vars(heat) | {"axes": prose.map_axes(heat)},
            " ".join(
                dict.fromkeys(name for each in [*faults_of(result), result.diagnosis] if each for name in each.patterns)
            ),
            faults,
        ]
    )
