"""The simplest draws that still fail, and the draws that separate failing cases from passing ones."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from gradaudit.model.result import Result
from gradaudit.ops import loading, sampling
from gradaudit.ops.draw import Ledger
from gradaudit.sweep import execute

_MAX_TRIALS = 80
_MAX_SECONDS = 20
_CHANCE = 0.02  # a condition that luck would produce more often than this is not reported

Observation = tuple[dict[str, Any], bool]  # draws, and whether they failed


class Shrunk(NamedTuple):
    smallest: dict[str, Any]
    observations: list[Observation]
    result: Result | None  # of the smallest draws, if they differ from the case's own
    passed_again: bool = False  # the failing case itself


def shrink(failure: Result) -> Shrunk:
    case = failure.case
    assert case is not None
    op = loading.find(case.source)
    observations: list[Observation] = []
    deadline = time.monotonic() + _MAX_SECONDS
    pins = sampling.pins_of(op, case)
    # What was pinned may lie outside its range. The rest are only preferred, and give way when a range moves.
    forced = set(failure.params if case.large else pins)

    def trial(draws: dict[str, Any], explain: bool = False) -> tuple[Result, Ledger | None]:
        held = pins | {name: value for name, value in draws.items() if name in forced}
        checked, ledger = execute.attempt(op, case, held, draws, explain=explain)
        return checked.result, ledger

    result, ledger = trial(failure.draws)
    if ledger is None or not _same_fault(result, failure):
        return Shrunk(failure.draws, [], None, result.verdict == "pass" and result.draws == failure.draws)
    best, tried = result, [result.draws]
    while len(tried) < _MAX_TRIALS and time.monotonic() < deadline:
        draws = next((draws for draws in _simplifications(best.draws, ledger) if draws not in tried), None)
        if draws is None:
            break
        tried.append(draws)
        result, candidate = trial(draws)
        if result.verdict == "crash":  # the device is gone, so there can be no other trial
            return Shrunk(best.draws, observations, None)
        if result.verdict in ("pass", "fail") and all(result.draws != seen for seen, _ in observations):
            observations.append((result.draws, result.verdict == "fail"))
        if candidate and _same_fault(result, failure):
            best, ledger = result, candidate
    return Shrunk(best.draws, observations, trial(best.draws, True)[0] if best.draws != failure.draws else None)


def _same_fault(result: Result, failure: Result) -> bool:
    return result.verdict == "fail" and (result.worst and result.worst.input) == (failure.worst and failure.worst.input)


def _simplifications(draws: dict[str, Any], ledger: Ledger) -> Iterator[dict[str, Any]]:
    """One draw lowered; then two together, for sizes that must stay equal."""
    for name, options in ledger.simpler.items():
        yield from (draws | {name: option} for option in options)
    for a, b in itertools.combinations([name for name in ledger.integers if ledger.simpler[name]], 2):
        yield from (draws | {a: ledger.simpler[a][end], b: ledger.simpler[b][end]} for end in (0, -1))


def condition(observations: Sequence[Observation]) -> str | None:
    """A statement about one draw that is true of every failing case and of no passing one."""
    failing = [draws for draws, failed in observations if failed]
    passing = [draws for draws, failed in observations if not failed]
    if not failing or not passing:
        return None
    names = [name for name in failing[0] if all(name in draws for draws in failing)]
    if len(names) > _CHANCE * math.comb(len(observations), len(failing)):
        return None
    found = []
    for name in names:
        others = [draws[name] for draws in passing if name in draws]
        tests = _statements(name, [draws[name] for draws in failing], others)
        found += [text for text, holds in tests if not any(map(holds, others))][:1]
    return "fails only when " + " or, equally, when ".join(found[:2]) if found else None


def _statements(name: str, failing: list[Any], passing: list[Any]) -> Iterator[tuple[str, Callable[[Any], bool]]]:
    """Statements that hold for all of `failing`."""
    if all(value == failing[0] for value in failing):
        yield f"{name} = {failing[0]}", lambda value: value == failing[0]
    if all(type(value) in (int, float) for value in failing + passing):
        yield f"{name} >= {min(failing):g}", lambda value: value >= min(failing)
        yield f"{name} <= {max(failing):g}", lambda value: value <= max(failing)
    if all(type(value) is int for value in failing + passing):
        for size in (2, 4, 8, 16, 32, 64, 128):
            if all(value % size for value in failing):
                text = "odd" if size == 2 else f"not a multiple of {size}"
                yield f"{name} is {text}", lambda value, size=size: value % size != 0  # type: ignore[misc]
        if not any(value % 2 for value in failing):
            yield f"{name} is even", lambda value: value % 2 == 0
    if passing and all(value == passing[0] for value in passing) and passing[0] not in failing:
        yield f"{name} is not {passing[0]}", lambda value: value != passing[0]
