"""`check_step`: a verdict for each weight.

The step is run in full precision, and that gradient, the *witness*, is held against differences of the loss. The real
gradient of a step in mixed precision is then held against the witness.
"""

import math
import time
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from gradaudit.frameworks.interface.stepping import Along, Move, Stepper
from gradaudit.model.causes import Cause
from gradaudit.model.prose import counted, listed
from gradaudit.model.result import Diagnosis, Fault, Gradient, Result
from gradaudit.steps import factors
from gradaudit.steps.checking.probes import Probe
from gradaudit.steps.checking.search import Search
from gradaudit.steps.checking.team import Team, Weight
from gradaudit.steps.noise import Noise, amplitude, usual

_REPEATS = 1e-3  # of the loss and of the usual gradient; sums in a random order change far less
_NOT_REPEATABLE = "the step gives {} the second time; it must clear the gradients, and use the same batch each time"
_ERRATIC = "the loss jumps as it moves, as at a hard choice among experts, or in a kernel that rounds"
_OTHER_DRAWS = "the step may draw other random numbers in float32; set dropout to 0"
_TOO_FAINT = "its gradient is too small beside the noise of the loss"


class Outcome(NamedTuple):
    cause: Cause
    reason: str = ""
    pattern: str | None = None
    error: float | None = None
    resolution: float | None = None


def audit(stepper: Stepper, sharded: Sequence[str]) -> Result:
    start = time.perf_counter()
    result = stepper.together(partial(_audited, stepper, sharded))
    result.name_after("step", stepper.framework, stepper.device)
    result.seconds = time.perf_counter() - start
    return result


def _audited(stepper: Stepper, sharded: Sequence[str]) -> Result:
    team = Team(stepper, sharded)
    if not math.isfinite(team.loss):
        return _result(team, dict.fromkeys(team.weights, Outcome(Cause.NOT_FINITE, f"the loss is {team.loss}")))
    if not all(stepper.gathered(stepper.can_be_precise)):
        said = f"its casts to {team.precision} cannot be taken out under FSDP or DTensor; use float32 or autocast"
        return _result(team, dict.fromkeys(team.weights, Outcome(Cause.LOST_DIGITS, said)))
    return _result(team, _outcomes(team))


def _outcomes(team: Team) -> dict[str, Outcome]:
    is_mixed = amplitude(team.precision) > amplitude("float32")
    found = _against_the_witness(team) if is_mixed else {}
    sizes = {name: weight.size for name, weight in team.weights.items()}
    loss, again = team.run({}, is_precise=True).loss, team.distances()
    moved = usual([again[name] / size.norm for name, size in sizes.items() if size.norm])
    if not math.isclose(loss, team.loss, rel_tol=_REPEATS) or moved > max(_REPEATS, amplitude(team.precision)):
        said = _NOT_REPEATABLE.format("other gradients" if loss == team.loss else "another loss")
        return dict.fromkeys(team.weights, Outcome(Cause.NOT_REPEATABLE, said))
    noise = Noise(sizes, "float32", again)
    plain = {name: each for name, weight in team.weights.items() if (each := _by_itself(weight, noise.tolerance(name)))}
    search = Search(team, [name for name in team.weights if name not in plain])
    outcomes = {name: plain.get(name) or _by_differences(search, name, team) for name in team.weights}
    return {name: _worse(outcome, found.get(name)) for name, outcome in outcomes.items()}


def _against_the_witness(team: Team) -> dict[str, Outcome]:
    """It leaves the witness kept. The noise is what shaking the weights by one rounding does to the real gradient."""
    real = team.run({}, is_precise=False).loss
    team.keep()
    team.run(dict.fromkeys(team.weights, Move(Along.ITSELF, amplitude(team.precision), 0)), is_precise=False)
    measured = team.distances()
    team.loss, errors = team.run({}, is_precise=True).loss, team.distances()
    team.keep()
    noise = Noise({name: weight.size for name, weight in team.weights.items()}, team.precision, measured)
    # A GPU draws other masks in each dtype, and any device other noise.
    may_draw_otherwise = team.is_random and (
        team.is_on_gpu or not math.isclose(real, team.loss, rel_tol=amplitude(team.precision))
    )
    found = {}
    for name, weight in team.weights.items():
        cause, error = noise.cause(name, errors[name]), errors[name] / weight.size.norm if weight.size.norm else None
        if cause == Cause.WRONG_GRADIENT and may_draw_otherwise:
            found[name] = Outcome(Cause.OTHER_FUNCTION, _OTHER_DRAWS)
        # One that is lost in the noise of half precision has only the witness's verdict, on the same code.
        elif cause != Cause.TOO_FAINT:
            said = f"its gradient in {team.precision} is not the one in float32, which is right"
            resolution = noise.resolution(name)
            found[name] = Outcome(
                cause, said, "precision", error, resolution if resolution and resolution < 1 else None
            )
    return found


def _by_itself(weight: Weight, tolerance: float) -> Outcome | None:
    """What is wrong whatever the loss does."""
    if not all(math.isfinite(slope.norm) for slope in weight.slopes.values()):
        return Outcome(Cause.WRONG_GRADIENT, "its gradient is NaN or infinite, and the loss is finite", "nan")
    if weight.spread <= tolerance:
        return None
    said = "the ranks hold copies of it, and their gradients differ: is an all-reduce missing?"
    said += " If each rank holds its own part, name it in sharded=" * weight.first.is_constant
    return Outcome(Cause.WRONG_GRADIENT, said, "ranks-differ", weight.spread / weight.size.norm)


def _by_differences(search: Search, name: str, team: Team) -> Outcome:
    found = search.findings[name]
    if found.fault:
        return _failure(*found.fault, team.weights[name], team.ranks)
    if found.is_erratic:
        return Outcome(Cause.UNEXPLAINED, _ERRATIC)
    resolution = found.resolution if found.resolution < 1 else None
    return (
        Outcome(Cause.VERIFIED, resolution=resolution)
        if search.is_judged(name)
        else Outcome(Cause.TOO_FAINT, _TOO_FAINT)
    )


def _failure(along: Along, probe: Probe, weight: Weight, ranks: int) -> Outcome:
    error = abs(probe.miss / probe.measured) if probe.measured else None
    if not weight.size.norm:
        is_missing = all(slope.is_missing for slope in weight.slopes.values())
        said = f"the loss depends on it, and {'it gets no gradient' if is_missing else 'its gradient is all zeros'}"
        return Outcome(Cause.WRONG_GRADIENT, said, "missing" if is_missing else "zero", error)
    said = f"a move of it changes the loss by {probe.measured:.4g}, where its gradient says {probe.foretold:.4g}"
    is_aimed = along is Along.GRADIENT and probe.measured
    hint = factors.explained(probe.foretold / probe.measured, {"ranks": ranks}) if is_aimed else ""
    return Outcome(
        Cause.WRONG_GRADIENT, said + hint.replace("that is", "the ratio is"), "factor" if hint else None, error
    )


def _worse(precise: Outcome, real: Outcome | None) -> Outcome:
    if real is None or precise.cause != Cause.VERIFIED:
        return precise
    return real._replace(resolution=max(filter(None, [precise.resolution, real.resolution]), default=None))


def _result(team: Team, outcomes: dict[str, Outcome]) -> Result:
    by_verdict = {
        verdict: [name for name, each in outcomes.items() if each.cause.verdict == verdict]
        for verdict in ("fail", "inconclusive")
    }
    result = Result.of(Cause.VERIFIED, dtype=team.precision, oracle="differences", method="probe")
    result.params = {"ranks": team.ranks, "steps": team.steps}
    result.gradients = {
        name: Gradient.of(each.cause, each.error, each.resolution, {}) for name, each in outcomes.items()
    }
    result.entries = sum(weight.size.elements for weight in team.weights.values())
    result.judged = result.entries - sum(team.weights[name].size.elements for name in by_verdict["inconclusive"])
    if names := by_verdict["fail"] or by_verdict["inconclusive"]:
        first, others = outcomes[names[0]], names[1:]
        more = f" ({counted(len(others), 'more weight')}: {listed(others)})" * bool(others)
        result.conclude(first.cause, f"{names[0]}: {first.reason}{more}")
        result.source = team.weights[names[0]].first.source
    if by_verdict["fail"]:
        faults = [Fault(n, list(filter(None, [outcomes[n].pattern])), f"{n}: {outcomes[n].reason}") for n in names]
        result.diagnosis = Diagnosis([*faults[0].patterns], faults=faults)
    return result
