"""Stored runs put together, and whether they make up whole sweeps."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from gradaudit.model.case import TIMEOUT
from gradaudit.model.result import Result, Run, Sweep, pins_of
from gradaudit.support.errors import UsageError

# The settings that decide which cases there are, and how they gate.
_DECIDING = (
    *("ops", "tags", "dtypes", "modes", "executions", "cases", "seed", "set", "shapes", "backend", "large"),
    *("tolerance", "tf32", "strict"),
)


def merge(runs: Sequence[Run]) -> Run:
    """One run from one or more. It is complete if none of their sweeps lacks a case."""
    missing = _missing(runs)
    complete = not missing and _has_all_shards([run for run in runs if not run.sweep])
    if len(runs) == 1:
        return replace(runs[0], complete=complete)
    results: dict[str, Result] = {}
    for result in _in_plan_order(runs):
        first = results.setdefault(result.id, result)
        if _essence(first) != _essence(result):
            raise UsageError(f"the files disagree about {result.id}; to compare two runs, use gradaudit diff")
    sweeps = {run.sweep for run in runs}
    # What the gate reads must hold for all of them.
    ops = list(dict.fromkeys(spec for run in runs for spec in run.settings.get("ops") or ()))
    gating = {"ops": ops, "strict": any(run.settings.get("strict") for run in runs), "shard": None}
    sweep = sweeps.pop() if len(sweeps) == 1 else None
    return Run(runs[0].environment, runs[0].settings | gating, list(results.values()), complete, sweep)


def _missing(runs: Sequence[Run]) -> int:
    """How many cases the sweeps that know their size lack."""
    found: dict[Sweep, set[str]] = {}
    for run in runs:
        if run.sweep:
            found.setdefault(run.sweep, set()).update(result.id for result in run.results)
    return sum(max(sweep.cases - len(ids), 0) for sweep, ids in found.items())


def _has_all_shards(runs: Sequence[Run]) -> bool:
    """For files that do not name their sweep, which then goes by their settings."""
    shards = [([run.settings.get(name) for name in _DECIDING], *shard) for run in runs if (shard := run.shard)]
    whole = all((sweep, index, count) in shards for sweep, _, count in shards for index in range(1, count + 1))
    return whole and all(run.complete for run in runs)


def _in_plan_order(runs: Sequence[Run]) -> Iterator[Result]:
    """Shards take the cases in turn, so taking their results in turn gives the order of an unsharded run."""
    if not all(run.shard for run in runs):
        return (result for run in runs for result in run.results)
    ordered = sorted(runs, key=lambda run: run.shard or ())
    return (result for turn in zip_longest(*(run.results for run in ordered)) for result in turn if result)


def _essence(result: Result) -> tuple[str, Any]:
    """Without what differs between machines and releases."""
    case, device = result.case, result.device.partition(":")[0]
    return result.verdict, case and replace(case, pins=pins_of(result), device=device, timeout=TIMEOUT, stamp="")
