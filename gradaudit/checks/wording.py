"""A judgement in the user's terms: input names, indices and sentences."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np

from gradaudit.checks import gradients
from gradaudit.checks.judgement import Because, Judgement
from gradaudit.judge.decide import Doubt
from gradaudit.judge.differences import Direction
from gradaudit.judge.evidence import Pooled, Spot
from gradaudit.judge.ladder import MARGIN
from gradaudit.judge.status import Status
from gradaudit.judge.streams import signed
from gradaudit.model import dtypes
from gradaudit.model.causes import Cause
from gradaudit.model.result import Entry, Result

_SMALL_STEP = 1 / 16  # of each input, which moves an output even in half precision
# Each follows a number of entries.
_STATUSES = {
    Status.RIGHT: "right",
    Status.WRONG: "wrong",
    Status.FAINT: "too small to tell from zero",
    Status.NOISY: "too noisy in the oracle",
    Status.OVERFLOW: "too large for the dtype (overflow)",
    Status.KINK: "at a kink (no derivative)",
    Status.BEFORE_KINK: "behind an output at a kink (no derivative)",
    Status.NOT_FINITE: "of an output that is not finite",
    Status.CONTAMINATED: "NaN from an infinite slope or output",
    Status.NAN_AT_KINK: "NaN at a kink, as allowed",
    Status.STAIRCASE: "on a staircase",
    Status.SENSITIVE: "too sensitive to rounding",
    Status.UNEXAMINED: "missed, and not examined",
    Status.BELOW_RESOLUTION: "below the probe's resolution",
    Status.NOT_SAMPLED: "not sampled",
    Status.NOT_REACHED: "not reached after the failure",
    Status.IN_SUMS: "tested only in sums",
}
_DOUBTS = {
    Cause.STAIRCASE: (
        "the function is a staircase in {name}, so its gradient is a convention that differences cannot check{declare}"
    ),
    Cause.UNEXAMINED: "entries of the gradient of {name} missed, and could not all be examined, as beside many kinks",
    Cause.UNEXPLAINED: (
        "a sum over the gradient of {name} is off, but no entry could be shown wrong; try a smaller size"
    ),
    Cause.NOT_FINITE: "the function is NaN or infinite in {dtype}, and no finite output shows a gradient for {name}",
    Cause.TOO_FAINT: (
        "in {oracle} the function is too noisy to judge enough of the gradient of {name}; "
        "{refer}try a smaller size or other inputs"
    ),
    Cause.TOO_LOOSE: "the tolerance would also accept a zero gradient for {name}",
    Cause.ONLY_ZEROS: "nothing could be judged but zeros",
    Cause.NOTHING_JUDGED: "nothing could be judged",
}


def to_result(judgement: Judgement) -> Result:
    outcome = judgement.outcome
    result = Result.of(*_conclusion(judgement), oracle=judgement.oracle, method=outcome.method)
    result.judged, result.entries = outcome.judged, outcome.entries
    result.gradients, result.warnings = gradients.by_name(judgement), list(gradients.notices(judgement))
    fault = outcome.failed and outcome.failed.fault
    if outcome.failed and isinstance(fault, Pooled):
        slot, size = judgement.subject.inputs.slots[outcome.failed.block], abs(fault.theoretical - fault.numerical)
        index = None if fault.entry is None else slot.locate(fault.entry)[0]
        result.worst = Entry(slot.name, index, float(fault.theoretical), float(fault.numerical))
        result.max_error, result.tolerance = (
            float(size),
            float(size * fault.allowed / fault.error if size < math.inf else fault.allowed * fault.numerical),
        )
    elif spot := outcome.worst():
        result.worst = entry_at(judgement, spot)
        spot = max([spot, *(each.failure for each in outcome.reports if each.failure)], key=lambda each: each.error)
        result.max_error, result.tolerance = spot.error, float(spot.ruling.tolerance[spot.at])
    return result


def _conclusion(judgement: Judgement) -> Because:
    outcome = judgement.outcome
    if judgement.caveat:
        return judgement.caveat
    if outcome.failed and outcome.failed.fault:
        return Because(gradients.cause_of(outcome.failed.fault), fault_text(judgement))
    if judgement.mismatch:
        return Because(Cause.WRONG_VALUE, judgement.mismatch)
    if outdone := _lost_to_baseline(judgement):
        return Because(Cause.LESS_ACCURATE, outdone)
    if outcome.doubt:
        return Because(outcome.doubt.cause, _doubt(judgement, outcome.doubt))
    if name := _ignored_variable(judgement):
        return Because(
            Cause.LEFT_OUT, f"{name} is a variable, and the function ignores the argument passed in its place"
        )
    return Because(Cause.VERIFIED, "; ".join(_limits_of_a_pass(judgement)))


def by_status(counts: Counter[Status]) -> str:
    return ", ".join(f"{count:,} {_STATUSES[status]}" for status, count in counts.most_common())


def left_out(counts: Counter[Status]) -> str:
    """How many entries were not judged, and why. Empty if all were."""
    left = Counter({status: count for status, count in counts.items() if status > Status.WRONG})
    return f"{left.total():,} of {counts.total():,} entries were not judged: {by_status(left)}" if left else ""


def _doubt(judgement: Judgement, doubted: Doubt) -> str:
    subject, call = judgement.subject, judgement.subject.call
    if not (subject.x.size and subject.y.size):
        return f"nothing could be judged: the {'outputs' if subject.x.size else 'inputs'} are empty"
    if doubted.cause == Cause.LOST_DIGITS:
        report = next(each for each in judgement.outcome.reports if each.block == doubted.block)
        return f"{gradients.lost_digits(judgement, report)}{call.offer('lost-digits', ', or accept it with {}')}"
    name, oracle = (
        subject.inputs.slots[doubted.block].name,
        (judgement.problem.oracle.is_narrow and judgement.problem.inside) or judgement.oracle,
    )
    declare = call.offer("gradient", "; declare it with {}", "; a definition in Python can declare its rule")
    refer = call.offer("reference", "give it a version in a higher precision with {}, or ")
    text = _DOUBTS[doubted.cause].format(name=name, dtype=call.dtype, oracle=oracle, declare=declare, refer=refer)
    return "; ".join(filter(None, [text, left_out(judgement.outcome.counts)]))


def _limits_of_a_pass(judgement: Judgement) -> Iterator[str]:
    if left := left_out(judgement.outcome.counts):
        yield left
    if lost := np.count_nonzero(~judgement.problem.alive):
        yield f"{lost:,} of {judgement.problem.outputs:,} outputs are NaN or infinite"
    if autocast := judgement.subject.call.watched.autocast:
        yield f"the function runs under autocast, and was judged to the precision of {autocast}"
    elif inside := judgement.problem.inside:
        is_coarser = dtypes.limits(inside).eps > dtypes.limits(judgement.subject.call.dtype).eps
        costs = is_coarser or judgement.problem.oracle.is_narrow
        yield f"the function computes in {inside} inside" + ", and was judged to that precision" * costs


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
    if spot.ruling.at_kink:
        return (
            f"{entry.location}: theoretical {theoretical} at a kink, where the function is finite and its slope bounded"
        )
    if spot.evidence.source == "sides":
        reach = MARGIN * spot.evidence.bar[spot.at]
        low, high = (round(entry.numerical + side * reach, _decimals(reach)) + 0 for side in (-1, 1))
        return f"{entry.location}: theoretical {theoretical} at a kink, where the slope is between {low:g} and {high:g}"
    truth = {"rule": "the rule gives", "reference gradient": "the reference gives"}.get(judgement.oracle, "numerical")
    text = f"{entry.location}: theoretical {theoretical}, {truth} {numerical}"
    text += ", both with the rounding taken out" * (judgement.oracle == "unrounded")
    return f"{text}; {name} gives no gradient" if (name := detached_output(judgement)) else text


def _decimals(reach: float) -> int:
    """Enough for three digits of it."""
    return 2 - math.floor(math.log10(reach or 1))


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
        if moves[block].any() and not problem.subject.product(problem.x.copy(), alone).any():
            return slot.name
    return None


def _pooled(found: Pooled, name: str) -> str:
    if found.kind == "ties":
        sums = f"add up to {found.theoretical:.4g}, and the slope is {found.numerical:.4g} when they move together"
        return f"{name}: the gradients of {found.part} {sums}"
    if found.kind == "rounding":
        text = f"is {found.error:.2%} from the one without rounding" if found.error < math.inf else "is not finite"
    elif found.kind == "bias":
        text = f"is {found.error:.2%} too {'large' if found.slope > 1 else 'small'} on average"
    else:
        text = f"is off by {found.error:.1%} in sums over {found.part or 'its entries'}"
    return f"{name}: the gradient {text}, where rounding explains {found.allowed:.2%}"


def _lost_to_baseline(judgement: Judgement) -> str | None:
    for block, (ours, theirs, is_lost) in judgement.baseline.items():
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
        if is_variable and rulings and not any(np.any(r.evidence.scale > 0) for r in rulings):
            return tensor.name
    return None
