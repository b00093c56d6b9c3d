"""A judgement in the user's terms: input names, indices and sentences."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from gradaudit.checks import gradients
from gradaudit.checks.judgement import Judgement
from gradaudit.model.result import Entry, Result
from gradaudit.numerics.differences import Direction
from gradaudit.numerics.evidence import Pooled, Spot
from gradaudit.numerics.ruling.decide import Doubt, Doubted
from gradaudit.numerics.status import Status
from gradaudit.numerics.streams import signed

_SMALL_STEP = 1 / 16  # of each input, which moves an output even in half precision
# Each follows a number of entries.
_STATUSES = {
    Status.RIGHT: "right",
    Status.WRONG: "wrong",
    Status.NOISY: "too noisy in the oracle",
    Status.OVERFLOW: "too large for the dtype (overflow)",
    Status.KINK: "at a kink (no derivative)",
    Status.BEFORE_KINK: "behind an output at a kink (no derivative)",
    Status.NOT_FINITE: "of an output that is not finite",
    Status.CONTAMINATED: "NaN from an infinite slope",
    Status.STAIRCASE: "on a staircase",
    Status.FROZEN: "in a sum too long for small steps to move",
    Status.SENSITIVE: "too sensitive to rounding",
    Status.UNEXAMINED: "not examined after others were excused",
    Status.BELOW_RESOLUTION: "below the probe's resolution",
    Status.NOT_SAMPLED: "not sampled",
    Status.NOT_REACHED: "not reached after the failure",
    Status.IN_SUMS: "tested only in sums",
}
_DOUBTS = {
    Doubt.STAIRCASE: (
        "the function is a staircase in {name}, so its gradient is a convention that differences cannot check; "
        "declare it with gradient="
    ),
    Doubt.TOO_SENSITIVE: "more entries of the gradient of {name} missed than could be examined, as beside many kinks",
    Doubt.UNEXPLAINED: (
        "a sum over the gradient of {name} is off, but no entry could be shown wrong; try a smaller size"
    ),
    Doubt.NOT_FINITE: "the function is NaN or infinite in {dtype}, and no finite output shows a gradient for {name}",
    Doubt.TOO_FAINT: (
        "in {oracle} the function is too noisy to judge more than a sample of the gradient of {name}; "
        "give it a reference= in a higher precision, or try a smaller size or other inputs"
    ),
    Doubt.TOO_LOOSE: "the tolerance would also accept a zero gradient for {name}",
    Doubt.ONLY_ZEROS: "nothing could be judged but zeros",
    Doubt.NOTHING_JUDGED: "nothing could be judged",
}


def to_result(judgement: Judgement) -> Result:
    outcome = judgement.outcome
    result = Result(
        verdict="pass", oracle=judgement.oracle, method=outcome.method, judged=outcome.judged, entries=outcome.entries
    )
    result.gradients, result.warnings = gradients.by_name(judgement), list(gradients.notices(judgement))
    fault = outcome.failed and outcome.failed.fault
    if outcome.failed and isinstance(fault, Pooled):
        name, size = judgement.subject.inputs.slots[outcome.failed.block].name, abs(fault.theoretical - fault.numerical)
        result.worst = Entry(name, None, float(fault.theoretical), float(fault.numerical))
        result.max_error, result.tolerance = float(size), float(size * fault.allowed / fault.error)
    elif spot := outcome.worst():
        result.worst = entry_at(judgement, spot)
        result.max_error, result.tolerance = spot.error, float(spot.ruling.tolerance[spot.at])

    if judgement.caveat:
        result.verdict, result.reason = "inconclusive", judgement.caveat
    elif fault:
        result.verdict, result.reason = "fail", fault_text(judgement)
    elif outdone := judgement.mismatch or _lost_to_baseline(judgement):
        result.verdict, result.reason = "fail", outdone
    elif outcome.doubted:
        result.verdict, result.reason = "inconclusive", _doubt(judgement, outcome.doubted)
    elif ignored := _ignored_variable(judgement):
        result.verdict = "inconclusive"
        result.reason = f"{ignored} is a variable, and the function ignores the argument passed in its place"
    else:
        result.reason = "; ".join(_limits_of_a_pass(judgement))
    return result


def by_status(counts: Counter[Status]) -> str:
    return ", ".join(f"{count:,} {_STATUSES[status]}" for status, count in counts.most_common())


def left_out(counts: Counter[Status]) -> str:
    """How many entries were not judged, and why. Empty if all were."""
    left = Counter({status: count for status, count in counts.items() if status > Status.WRONG})
    return f"{left.total():,} of {counts.total():,} entries were not judged: {by_status(left)}" if left else ""


def _doubt(judgement: Judgement, doubted: Doubted) -> str:
    subject = judgement.subject
    if not subject.x.size:
        return "nothing could be judged: the inputs are empty"
    name, oracle = subject.inputs.slots[doubted.block].name, judgement.problem.inside or judgement.oracle
    text = _DOUBTS[doubted.doubt].format(name=name, dtype=subject.call.dtype, oracle=oracle)
    return "; ".join(filter(None, [text, left_out(judgement.outcome.counts)]))


def _limits_of_a_pass(judgement: Judgement) -> Iterator[str]:
    if left := left_out(judgement.outcome.counts):
        yield left
    if lost := np.count_nonzero(~judgement.problem.alive):
        yield f"{lost:,} of {judgement.problem.outputs:,} outputs are NaN or infinite"
    if autocast := judgement.subject.call.watched.autocast:
        yield f"the function runs under autocast, and was judged to the precision of {autocast}"
    elif judgement.problem.inside:
        yield f"the function computes in {judgement.problem.inside} inside, and was judged to that precision"


def entry_at(judgement: Judgement, spot: Spot) -> Entry:
    evidence, subject = spot.evidence, judgement.subject
    slot, block = subject.inputs.slots[evidence.block], subject.inputs.blocks[evidence.block]
    unit = int(evidence.vectors[spot.row].argmax()) if evidence.is_jacobian else None
    position: int | None
    if judgement.problem.reverse:
        position, output = spot.entry, unit
    else:
        position, output = None if unit is None else unit - block.start, spot.column
    index, part = (None, None) if position is None else slot.locate(position)
    entry = Entry(slot.name, index, float(evidence.theoretical[spot.at]), float(spot.ruling.numerical[spot.at]))
    parts = [f"{part} part of {slot.name}"] if part else []
    if output is not None:
        output_slot, entry.output_index, part = subject.outputs.locate(output)
        entry.output = output_slot.name
        parts += [f"{part} part of {output_slot.name}"] if part else []
    entry.part = ", ".join(parts) or None
    return entry


def is_missing(judgement: Judgement, spot: Spot) -> bool:
    """Whether the framework gave None for the derivative that this entry belongs to."""
    subject = judgement.subject
    if judgement.problem.reverse:
        return spot.evidence.block in subject.missing
    return subject.outputs.slots.index(subject.outputs.locate(spot.column)[0]) in subject.missing


def fault_text(judgement: Judgement) -> str:
    """What is wrong with the first failing input."""
    failed = judgement.outcome.failed
    assert failed is not None and failed.fault is not None
    if isinstance(failed.fault, Pooled):
        return _pooled(failed.fault, judgement.subject.inputs.slots[failed.block].name)
    return _failure(judgement, failed.fault)


def _failure(judgement: Judgement, spot: Spot) -> str:
    entry = entry_at(judgement, spot)
    theoretical, numerical = entry.formatted_values()
    if is_missing(judgement, spot):
        theoretical = "None"
    truth = {"rule": "the rule gives", "reference gradient": "the reference gives"}.get(judgement.oracle, "numerical")
    text = f"{entry.location}: theoretical {theoretical}, {truth} {numerical}"
    return f"{text}; {name} gives no gradient" if (name := detached_output(judgement)) else text


def detached_output(judgement: Judgement) -> str | None:
    """One of several outputs that depends on the failing input, and through which no gradient flows at all."""
    problem, outputs, failed = judgement.problem, judgement.subject.outputs, judgement.outcome.failed
    if len(outputs.slots) < 2 or not problem.reverse or not failed:
        return None
    rng, where = np.random.default_rng(0), problem.blocks[failed.block]
    vector, sizes = problem.dense_vector(0, rng), problem.oracle.magnitudes[where]
    moves = abs(problem.oracle.change(Direction(where, signed(rng, sizes.size) * sizes), _SMALL_STEP)) > 0
    for slot, block in zip(outputs.slots, outputs.blocks, strict=True):
        alone = np.zeros(vector.size)
        alone[block] = vector[block]
        if moves[block].any() and not problem.subject(problem.x.copy(), alone).any():
            return slot.name
    return None


def _pooled(found: Pooled, name: str) -> str:
    if found.kind == "bias":
        text = f"is {found.error:.2%} too {'large' if found.slope > 1 else 'small'} on average"
    else:
        text = f"is off by {found.error:.1%} in sums over its entries"
    return f"{name}: the gradient {text}, where rounding explains {found.allowed:.2%}"


def _lost_to_baseline(judgement: Judgement) -> str | None:
    for block, (ours, theirs, is_lost) in judgement.rivalry.items():
        if is_lost:
            name, within = judgement.subject.inputs.slots[block].name, judgement.subject.call.options.within
            return f"{name}: the relative error is {ours:.2g}, more than {within:g} times the baseline's {theirs:.2g}"
    return None


def _ignored_variable(judgement: Judgement) -> str | None:
    """A function that reads a variable directly has two all-zero Jacobians for its stand-in, which always agree."""
    call = judgement.subject.call
    for block, tensor in enumerate(call.inputs):
        rulings = judgement.outcome.rulings(block)
        is_variable = tensor.values.size and call.backend.can.is_variable(tensor.origin)
        if is_variable and not any(np.any(r.evidence.scale > 0) for r in rulings):
            return tensor.name
    return None
