"""gradaudit replay"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from gradaudit.checks.reasons import Line, reasons
from gradaudit.commands import output, signals
from gradaudit.model.case import Case
from gradaudit.model.result import Result, pins_of
from gradaudit.reports import files, json, summary, terminal
from gradaudit.support.errors import UsageError, unknown
from gradaudit.sweep import case_file, execute, gate
from gradaudit.sweep.audit import Audit
from gradaudit.sweep.runners.base import Lost
from gradaudit.sweep.settings import Settings


class _Replayed(NamedTuple):
    result: Result
    reasons: list[Line]
    arrays: bytes


def replay(
    source: str,
    given: dict[str, Any],
    number: int | None,
    case_id: str | None,
    save: Path | None,
    *,
    verbose: bool,
    logs: bool,
) -> int:
    """`given` has the settings that flags name."""
    if save:
        files.require_writable(save)
    if number is not None and number < 0:
        raise UsageError(f"--case must not be negative, not {number}")
    given = given | ({} if number is None else {"first_number": number})
    settings = Settings().updated(ops=source, modes="reverse")
    if source.lower().endswith(".json"):
        settings = settings.of_case(_stored_case(Path(source), case_id, given))
    elif case_id:
        raise UsageError("--id picks a case from a results file; for an op, use --dtype and --case")

    settings = settings.updated(**given, cases=1, jobs=1)
    audit = Audit(settings, logs)
    try:
        with signals.interruptible(), audit.started() as runner:
            if len(audit.cases) != 1:
                raise UsageError(
                    f"replay runs one case, and this names {len(audit.cases)}; give one op and one --dtype"
                )
            case = audit.cases[0]
            answer = runner.call(partial(_run, save=bool(save)), case, settings.timeout)
            result, why, arrays = (audit.recover(runner, case, answer), [], b"") if isinstance(answer, Lost) else answer
    except signals.Interrupted as signal:
        return signal.code

    if settings.format == "table":
        terminal.show_result(output.console(), result, why if verbose else ())
    else:
        output.print_run(replace(audit.run(), results=[result], complete=True, sweep=None), settings.format, False)
        if verbose:
            output.console(stderr=True).print(
                terminal.labelled([(label, terminal.text(words)) for label, words in why])
            )
    if save and arrays:
        files.write_atomically(save, arrays)
    if save:
        note = f"Saved {save}." if arrays else f"{save} was not written, because the case did not finish."
        output.console(stderr=True).print(terminal.text(note))
    return gate.decide([result]).code


def _run(case: Case, save: bool) -> _Replayed:
    checked = execute.examine(case)
    return _Replayed(checked.result, reasons(checked), case_file.npz(case, checked) if save else b"")


def _stored_case(path: Path, case_id: str | None, given: dict[str, Any]) -> Case:
    run = json.read(path)
    by_id = {result.id: result for result in run.results}
    if case_id and case_id not in by_id:
        raise unknown(f"id in {path}:", case_id, list(by_id)[:2000])
    failures = [*summary.problems(run.results), *(result for result in run.results if result.known)]
    if not (case_id or failures):
        raise UsageError(f"{path} has no failure to replay; pick a case with --id")
    wanted = Settings().updated(**given)
    result = by_id[case_id] if case_id else max(failures, key=lambda each: len(_agreeing(each, wanted) & given.keys()))
    if result.case is None:
        raise UsageError(f"{path} does not say how {result.id} was made")
    case = replace(result.case, pins=pins_of(result), timeout=run.settings.get("timeout") or result.case.timeout)
    if case.large and result.params and {"seed", "first_number"} & given.keys() <= _agreeing(result, wanted):
        # The sizes that ran, whichever ones this release would pick.
        sizes = {name: value for name, value in result.params.items() if type(value) is int}
        return replace(case, pins=case.pins | sizes, large=False) if given.get("large") is not False else case
    return case


def _agreeing(result: Result, wanted: Settings) -> set[str]:
    """The settings that a stored case has already."""
    has = {"dtypes": (result.dtype,), "modes": (result.mode,), "executions": (result.execution,), "seed": result.seed}
    has["first_number"] = result.case and result.case.number
    return {name for name, value in has.items() if getattr(wanted, name) == value}
