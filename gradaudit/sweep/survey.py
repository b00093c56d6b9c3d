"""The first task of a sweep, in a worker: load the ops, and find what would spoil every case."""

import os
import platform
from collections.abc import Iterable, Iterator
from importlib.metadata import version
from typing import Any, NamedTuple

from gradaudit import __version__, frameworks
from gradaudit.frameworks.interface.backend import Backend
from gradaudit.model.case import Case
from gradaudit.model.prose import listed
from gradaudit.model.result import Sweep
from gradaudit.ops import catalogue, imports, loading, sampling
from gradaudit.support.errors import UsageError, describe, unknown
from gradaudit.sweep import plan, stamps
from gradaudit.sweep.selection import Selected, select
from gradaudit.sweep.settings import Settings

_SAMPLES_FOR_NAMES = 30  # a draw may belong to only some of a sampler's branches


class Survey(NamedTuple):
    ops: list[Selected]
    environment: dict[str, Any]
    stamps: dict[str, str]  # for each op
    sweep: Sweep
    notes: list[str]  # what the user may not expect of this sweep


def survey(settings: Settings) -> Survey:
    """Select the ops, and refuse what would spoil the whole sweep: a missing device, a bad target or pin."""
    ops, absences = _present(select(settings))
    backends = [frameworks.load(name) for name in dict.fromkeys(op.backend for op in ops)]
    for backend in backends:
        backend.context.require(settings.device)
    for selected in ops:
        op = loading.find(selected.source)
        loading.resolve(op.target), loading.resolve(op.reference)
    if settings.set or settings.shapes or any(imports.file_of(op.source.spec) for op in ops):
        _check_draws(ops, settings)
    machine = environment(backends, settings)
    by_op = {op.name: stamps.of_op(op, settings, machine) for op in ops}
    return Survey(ops, machine, by_op, stamps.of_sweep(ops, settings, machine), [*absences, *_notes(ops, settings)])


def environment(backends: Iterable[Backend], settings: Settings) -> dict[str, Any]:
    return {
        "gradaudit": __version__,
        "python": platform.python_version(),
        "platform": platform.platform(),
        "cpus": os.cpu_count(),
        "numpy": version("numpy"),
        "device": settings.device,
        "tf32": settings.tf32,
        **{backend.name: backend.context.environment() for backend in backends},
    }


def _present(ops: list[Selected]) -> tuple[list[Selected], list[str]]:
    """The ops that can run, and a note on the others. One that was named outright has to."""
    absent = {op.name: why for op in ops if (why := loading.find(op.source).absence())}
    for op in ops:
        if op.name in absent and (op.named or len(absent) == len(ops)):
            raise UsageError(f"'{op.name}' cannot run: {absent[op.name]}")
    by_cause = {why: [name for name in absent if absent[name] == why] for why in dict.fromkeys(absent.values())}
    notes = [f"left out: {listed(names)}: {why}" for why, names in by_cause.items()]
    return [op for op in ops if op.name not in absent], notes


def _notes(ops: list[Selected], settings: Settings) -> Iterator[str]:
    yield from (f"left out: {lack}" for op in ops if op.named and (lack := plan.lacking(op, settings)))
    if not settings.known or settings.skips_files:
        return
    files = {path for spec in settings.ops if (path := imports.file_of(spec))}
    names = [*(op.name for op in ops), *catalogue.ops(), *(name for path in files for name in loading.in_file(path))]
    for entry in settings.known:
        for glob in entry.absent(names) and entry.absent([*names, *loading.installed()]):
            yield f"a known failure names an {unknown('op', glob, names)}"


def _check_draws(ops: list[Selected], settings: Settings) -> None:
    names: set[str] = set()
    for number in range(settings.first_number, settings.first_number + _SAMPLES_FOR_NAMES):
        for selected in ops:
            op = loading.find(selected.source)
            dtypes = plan.dtypes(selected, settings) or op.dtypes
            dtype = dtypes[number % len(dtypes)]
            case = Case(op.name, selected.source, selected.backend, dtype, seed=settings.seed, number=number)
            try:
                names |= sampling.sample(op.sampler, case, settings.set).ledger.names
            except Exception as error:
                raise UsageError(f"the sampler of '{op.name}' failed: {describe(error)}") from None
        if names >= settings.set.keys():
            return
    raise unknown("draw in --set:", min(settings.set.keys() - names), names)
