"""Faults planted in the catalogues' ops, and what each principle decides and costs: python benchmarks/faults.py [OPS]

OPS is how many ops are drawn from each framework's catalogue, 25 by default. Each runs one case in each real dtype.
"""

import sys
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from functools import wraps
from itertools import product
from typing import Any
from unittest.mock import patch

import numpy as np

from gradaudit import frameworks
from gradaudit.checks.judgement import Checked
from gradaudit.checks.subject.program import Program
from gradaudit.judge import principles
from gradaudit.judge.status import Status
from gradaudit.model import names
from gradaudit.model.case import Case, Source
from gradaudit.ops import catalogue, loading, sampling
from gradaudit.sweep import execute


def at(place: int, factor: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda gradient: np.where(np.arange(gradient.size) == place, factor * gradient, gradient)


def faults(gradient: np.ndarray, judged: np.ndarray) -> dict[str, Callable[[np.ndarray], np.ndarray]]:
    """For one input's sound gradient. Only entries that are not zero are chosen, so that each fault changes it."""
    places = np.flatnonzero(judged)
    by_size = places[np.argsort(abs(gradient[places]))]
    is_small = np.isin(np.arange(gradient.size), by_size[: (by_size.size + 1) // 2])
    return {
        "all of it a tenth too large": lambda gradient: 1.1 * gradient,
        "the last entry lost": at(places[-1], 0),
        "the median entry negated": at(by_size[by_size.size // 2], -1),
        "the smallest entry doubled": at(by_size[0], 2),
        "the smaller half lost": lambda gradient: np.where(is_small, 0, gradient),
        "one entry NaN": at(places[places.size // 2], np.nan),
    }


def planted(fault: Callable[[np.ndarray], np.ndarray]) -> Any:
    """In the first input's gradient, in every precision, as a wrong formula would be."""
    sound = Program.product

    def faulty(program: Program, reverse: bool, x: np.ndarray, vector: np.ndarray) -> np.ndarray:
        found, where = np.array(sound(program, reverse, x, vector), float), program.inputs.blocks[0]
        found[where] = fault(found[where])
        return program.inputs.round(found)

    return patch.object(Program, "product", faulty)


def timed(principle: Any, seconds: Counter[str]) -> Any:
    @wraps(principle)
    def offers(miss: Any, rng: Any) -> Iterator[Any]:
        start = time.perf_counter()
        try:
            yield from principle(miss, rng)
        finally:
            seconds[principles.name_of(principle)] += time.perf_counter() - start

    return offers


def cases(count: int) -> Iterator[tuple[Any, Case]]:
    for backend in names.AUTODIFFS:
        ops = [op for op in catalogue.ops().values() if loading.backend_of(op) == backend and op.gradient is None]
        for place, dtype in product(np.random.default_rng(0).permutation(len(ops))[:count], names.REAL_DTYPES):
            if not (op := ops[place]).dtypes or dtype in op.dtypes:
                yield op, Case(op.name, Source(op.name), backend, dtype, "reverse", "eager", seed=0, number=0)


def examined(op: Any, case: Case) -> Checked:
    return execute.attempt(op, case, sampling.pins_of(op, case), explain=False, situations=False, keep=True)[0]


def main(count: int) -> None:
    verdicts: Counter[tuple[str, str, str]] = Counter()
    seconds, entries, decided, total, sound = Counter[str](), Counter[str](), Counter[str](), 0.0, 0
    for op, case in cases(count):
        with patch.object(principles, "PRINCIPLES", [timed(each, seconds) for each in principles.PRINCIPLES]):
            start, checked = time.perf_counter(), examined(op, case)
            total += time.perf_counter() - start
        if checked.result.verdict != "pass" or not (judgement := checked.judgement):
            continue
        sound, rulings, problem = sound + 1, judgement.outcome.rulings(), judgement.problem
        found = Counter[str]()
        for name, counts in (item for ruling in rulings for item in ruling.decided().items()):
            found[name] += counts.total() - counts[Status.WRONG]
        entries.update(found)
        decided.update(name for name in found if found[name])
        with np.errstate(all="ignore"), frameworks.load(case.backend).context.session("cpu", tf32=False):
            vector = problem.dense_vector(0, np.random.default_rng(0))
            gradient = problem.subject.product(problem.x, vector)[problem.blocks[0]]
        # Below this, an entry is the residue of a true zero.
        if (is_nonzero := np.isfinite(gradient) & (abs(gradient) > 1e-6)).any():
            for name, fault in faults(gradient, is_nonzero).items():
                with planted(fault):
                    verdicts[name, case.dtype, examined(op, case).result.verdict] += 1

    print(f"{sound} sound cases\n\n| fail, inconclusive, pass | {' | '.join(names.REAL_DTYPES[::-1])} |")
    for name in dict.fromkeys(name for name, _, _ in verdicts):
        rows = [
            [verdicts[name, dtype, v] for v in ("fail", "inconclusive", "pass")] for dtype in names.REAL_DTYPES[::-1]
        ]
        print(
            f"| {name} | "
            + " | ".join(f"{row[0] / sum(row):.0%} ({row[0]}, {row[1]}, {row[2]})" for row in rows)
            + " |"
        )
    print("\n| principle | cases | entries | share of the time |")
    for name in map(principles.name_of, principles.PRINCIPLES):
        print(f"| `{name}` | {decided[name]} | {entries[name]:,} | {seconds[name] / total:.1%} |")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(int(sys.argv[1]) if sys.argv[1:] else 25)
