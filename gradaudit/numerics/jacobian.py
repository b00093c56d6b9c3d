"""Small cases: every entry of both Jacobians, then dense seeds against the numerical one."""

import numpy as np

from gradaudit.numerics import tolerance
from gradaudit.numerics.confirm import settle
from gradaudit.numerics.differences import MARGIN, Array, Differences, Direction, Estimate
from gradaudit.numerics.problem import Problem
from gradaudit.numerics.table import Outcome, Table

_WORTH_SCREENING = 3  # columns


def judge(problem: Problem) -> Outcome:
    outcome = Outcome("jacobian", problem.outputs * problem.x.size)
    units = np.eye(problem.outputs if problem.reverse else problem.x.size)
    theoretical = problem.products(units) if problem.reverse else problem.products(units).T
    if not units.size:
        problem.subject(problem.x, np.zeros(0))  # even an empty gradient must have the right shape
    truths = [numerical(problem.oracle, where, theoretical[:, where], problem.eps) for where in problem.blocks]
    scales = [tolerance.scale_of(problem, truth) for truth in truths]
    defined = np.hstack([tolerance.can_judge(problem, b, truth, scales[b]) for b, truth in enumerate(truths)])

    # An input element that sits on a kink of any output has only conventions for a gradient.
    alive = np.isfinite(problem.oracle.y)
    # Half-precision noise alone puts some bars past the limit, and that says nothing of the element's other entries.
    bars = np.hstack([truth.bar for truth in truths])
    smooth = (np.isfinite(bars) if problem.oracle.is_half else defined)[alive].all(0)
    # A zero seed times an infinite slope is NaN, which spreads along a column in reverse mode, a row in forward.
    clean = defined.all(0) if problem.reverse else defined.all(1, keepdims=True)
    usable = defined & smooth & (clean | np.isfinite(theoretical))

    informative = False
    for block, (where, truth) in enumerate(zip(problem.blocks, truths, strict=True)):
        if where.start == where.stop:
            continue
        orient = (lambda a: a) if problem.reverse else np.transpose
        seeds = units if problem.reverse else units[where]
        table = tolerance.tabulate(
            problem, block, seeds, orient(theoretical[:, where]), Estimate(*map(orient, truth)), scales[block]
        )
        table.is_jacobian, table.steepest = True, float(scales[block])
        table.judged &= orient(usable[:, where])
        failed = settle(problem, outcome, table)
        judged = orient(table.judged)
        outcome.judged += int(judged.sum())
        dense = _dense(problem, block, truth, judged)
        if failed:
            outcome.tables.append(dense)  # for the diagnosis
        if failed or settle(problem, outcome, dense):
            return outcome
        nonzero = abs(truth.value) > np.maximum(4 * MARGIN * truth.bar, tolerance.ROUNDINGS * problem.tiny)
        has_slope = bool((nonzero & usable[:, where]).any()) or problem.hides_slope(block)
        outcome.doubt_if_empty(block, has_slope, problem.oracle.y)
        informative |= bool(
            (judged & nonzero).any() or (judged[alive].all(0).any() and alive.any() == bool(alive.size))
        )
    if not informative:
        outcome.doubts.append(("nothing judged", 0))
    return outcome


def numerical(oracle: Differences, where: slice, theoretical: Array | None = None, eps: float = 0) -> Estimate:
    """One input's numerical Jacobian, to judge a dtype with the given `eps`.

    Each column gets the cheapest estimate that is tight and does not contradict the theoretical one.
    """
    indices, alive = np.arange(where.start, where.stop), np.isfinite(oracle.y)
    screened = oracle.screen(indices) if indices.size > _WORTH_SCREENING and eps > 4 * oracle.eps**0.5 else None
    truth = screened or oracle.columns(indices)

    # A narrow oracle's ladder is short, and finds longer steps that lose fewer of its few digits.
    enough = oracle.accuracy / (16 if oracle.eps >= tolerance.FLOAT32_EPS else 1)

    def doubts() -> tuple[Array, Array, float]:
        scale = float(tolerance.largest(np.maximum(abs(truth.value) - MARGIN * truth.bar, 0)))
        loose = MARGIN * truth.bar > max(4 * eps, enough) * scale
        contradicts = np.zeros_like(loose)
        if theoretical is not None:
            # Exactly flat, and a gradient of exactly zero: nothing is left to learn.
            loose &= ~((truth.value == 0) & (theoretical == 0) & (truth.bar <= oracle.eps**0.4))
            contradicts = ~(abs(theoretical - truth.value) <= tolerance.ROUNDINGS * eps * scale + MARGIN * truth.bar)
        return loose[alive].any(0), contradicts[alive].any(0), scale

    loose, contradicts, scale = doubts()
    if screened and (again := loose | contradicts).any():
        truth.value[:, again], truth.bar[:, again] = oracle.columns(indices[again])
        loose, contradicts, scale = doubts()
    patience = 3
    for column in np.flatnonzero(loose | contradicts):
        # Once the ladder has kept siding with the quick estimate, the gradient is simply wrong.
        if loose[column] or patience:
            hint = None if theoretical is None else theoretical[:, column]
            value, bar = oracle.careful(Direction.axis(indices[column]), hint=hint)
            patience -= not loose[column] and np.allclose(value, truth.value[:, column], 0, oracle.accuracy * scale)
            truth.value[:, column], truth.bar[:, column] = value, bar
    return truth


def _dense(problem: Problem, block: int, truth: Estimate, judged: Array) -> Table:
    """One-hot seeds cannot see a backward pass that drops the seed's sign or sums badly. These can."""
    seeds = problem.dense_seeds(block)
    if problem.reverse:
        weights, value, bar = seeds, truth.value, truth.bar
    else:
        weights, value, bar, judged = seeds[:, problem.blocks[block]], truth.value.T, truth.bar.T, judged.T
        weights[:, ~judged.any(1)] = 0
    value, bar = np.where(judged, value, 0), np.where(judged, bar, 0)
    sums = Estimate(weights @ value, abs(weights) @ (bar * (value != 0)) + bar.max(0, initial=0))
    # Terms that cancel still leave their rounding errors.
    terms = tolerance.scale_of(problem, Estimate(value, bar))
    scale = np.maximum(tolerance.scale_of(problem, sums, 1), terms)
    theoretical = problem.products(seeds)[:, problem.part(block)]
    table = tolerance.tabulate(problem, block, seeds, theoretical, sums, scale)
    table.steepest = float(terms)
    table.judged &= (weights != 0).astype(float) @ ~judged == 0
    table.judged &= np.isfinite(theoretical) | judged.all(0)
    return table
