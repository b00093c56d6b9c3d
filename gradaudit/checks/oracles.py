"""The choice of oracle: the most precise version of the function that there is."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from gradaudit.checks import progress
from gradaudit.checks.subject import replays
from gradaudit.checks.subject.program import Program, or_nan
from gradaudit.checks.subject.reference import Reference
from gradaudit.judge.agreement import Truth, disagreement
from gradaudit.judge.differences import Differences
from gradaudit.judge.function import Function, Product
from gradaudit.judge.tolerance import SHAKE
from gradaudit.model import dtypes
from gradaudit.support.arrays import largest, typed
from gradaudit.support.errors import describe, survivable

# Makes the function under audit, or a derivative of it, in an execution and a precision.
Build = Callable[[str, str | None], Program]

_ELSEWHERE = (0.25, 0.5)  # of each input: far enough to leave a zero or a tie, and likely still in the domain
_POINTS = 4  # there, at which two functions seldom all meet
_SHUFFLES = 16  # of the inputs; two choices that differ in one window agree in most of them
_OTHER_SHAPES = "its outputs have other shapes than the op's"


class Oracle(NamedTuple):
    name: str
    differences: Differences
    disagreement: float  # 0 where its value matches the subject's
    program: Program | None  # None for a numpy reference


def distance(subject: Program, value: Callable[..., np.ndarray], y: np.ndarray) -> float:
    """0 if `value`, which gives `y` at the subject's point, is the subject's function as far as rounding shows."""
    truth = Truth(or_nan(value, y.size), subject.x, y, subject.limits.eps)
    return disagreement(subject.y, truth, subject.call.is_random)


class Oracles:
    def __init__(self, subject: Program, build: Build, reference: Reference | None) -> None:
        self._subject, self._build, self._reference = subject, build, reference
        self._programs: dict[tuple[str, str], Program | str] = {}  # or why there is none
        self._gaps: dict[Program | None, float] = {}  # of the versions that a failure showed to be other functions
        self._witnesses: dict[bool, Function | None] = {}
        self._cheapest, self._gap_of = cache(replays.for_oracle), cache(self._program_gap)
        self.refused: dict[str, str] = {}
        self._own = dtypes.real(subject.call.dtype)

    @classmethod
    def only(cls, subject: Program, best: Program | None) -> "Oracles":
        """With one version of the subject in every higher precision, or none."""

        def build(execution: str, precision: str | None) -> Program:
            if best is None or execution != "eager":
                raise NotImplementedError("there is no such version")
            return best

        return cls(subject, build, None)

    def __iter__(self) -> Iterator[Oracle]:
        """From best to worst. The last is the subject itself, which cannot disagree."""
        subject = self._subject
        progress.doing("finding an oracle")
        yield from self._if_it_runs("eager", "float64")
        yield from self._if_it_fits(self._reference)
        # A compiler has its own kernels and its own random stream.
        compiled = [] if subject.execution == "eager" else [(subject.execution, "float64")]
        for execution, precision in [*compiled, ("eager", "float32")]:
            if dtypes.limits(precision).eps < subject.limits.eps:
                yield from self._if_it_runs(execution, precision)
        if subject.execution != "eager" or self._own != "float64":
            yield self.of_program(self._own, subject)

    def refuse(self, name: str, why: str) -> None:
        self.refused.setdefault(name, why)

    def other_function(self, oracle: Oracle) -> float:
        """How far the oracle's value is from the subject's. If not 0, it can convict only of a gross error."""
        gap = oracle.disagreement or self._compiled_distance(oracle) or self._chance_distance(oracle)
        if gap:  # so it is no witness either
            self._gaps[oracle.program] = gap
            self._witnesses.clear()
        return gap

    def _compiled_distance(self, oracle: Oracle) -> float:
        """Whether compiling changes the function, as a compiler's own random stream does, seen in high precision."""
        eager, execution = oracle.program, self._subject.execution
        if eager is None or eager.execution == execution:
            return 0
        if isinstance(compiled := self._program(execution, oracle.name), str):
            return 0
        # Float32 inside is no other function, and a compiler may round it differently.
        eps = max(eager.limits.eps, dtypes.limits("float32").eps)
        return disagreement(compiled.y, Truth(oracle.differences.function, eager.x, eager.y, eps), False)

    def _chance_distance(self, oracle: Oracle) -> float:
        """A value that is only just near enough may be so by luck, as when an op seeds its own choice in each dtype."""
        subject, differences = self._subject, oracle.differences
        if self._chooses_otherwise(oracle):
            return np.inf
        if largest(subject.y - differences.y) <= SHAKE * subject.limits.eps * largest(differences.y):
            return 0
        ways = np.random.default_rng(0).choice([-1, 1], (_POINTS, subject.x.size))
        return next(filter(None, (self._distance_nearby(differences.function, signs) for signs in ways)), 0)

    def _chooses_otherwise(self, oracle: Oracle) -> bool:
        """Where an op only picks among its inputs, no rounding explains a difference, though a tie may hide one."""
        subject, x, random = self._subject, self._subject.x, np.random.default_rng(0)
        versions = or_nan(subject.value, subject.y.size), oracle.differences.function
        for _ in range(_SHUFFLES if oracle.program is not subject else 0):
            ours, theirs = (subject.y, oracle.differences.y) if x is subject.x else (each(x) for each in versions)
            if not (np.isin(theirs, x).all() and np.isin(ours, x).all()):
                break
            if (ours != theirs).any():
                return True
            x = np.concatenate([random.permutation(x[block]) for block in subject.inputs.blocks])
        return False

    def most_precise(self) -> Program:
        """The subject's own code, in the highest precision in which it is the same function."""
        return next(oracle.program for oracle in self if oracle.program and not oracle.disagreement)

    def witness(self, reverse: bool, first: np.ndarray | None = None) -> Function | None:
        """The most precise eager autodiff of the same function, if there is one apart from the subject."""
        if reverse not in self._witnesses:
            self._witnesses[reverse] = self._witness(reverse, first)
        return self._witnesses[reverse]

    def _witness(self, reverse: bool, first: np.ndarray | None) -> Function | None:
        subject = self._subject
        for precision in ("float64", "float32"):
            program, name = self._program("eager", precision), f"{precision} autodiff"
            if isinstance(program, str):
                self.refuse(name, program)
            elif program is subject or program.limits.eps > subject.limits.eps:
                return None
            elif gap := self._gaps.get(program) or self._gap_of(program):
                self.refuse(name, off_by(gap))
            else:
                try:
                    product = self._tried(program, reverse, first)
                    value = or_nan(self._cheapest(program).value, subject.y.size)
                    return Function.of(value, product, program.limits.eps)
                except survivable() as error:
                    self.refuse(name, f"it raised {describe(error)}")
        return None

    def _if_it_runs(self, execution: str, precision: str) -> Iterator[Oracle]:
        if isinstance(program := self._program(execution, precision), str):
            self.refuse(precision if execution == "eager" else f"{precision} {execution}", program)
        else:
            yield self.of_program(precision, program)

    def _if_it_fits(self, reference: Reference | None) -> Iterator[Oracle]:
        if reference is None:
            why = "none is declared" if not self._subject.call.has_reference else "it serves the first order only"
        elif reference.shapes != self._subject.outputs.shapes:
            why = _OTHER_SHAPES
        elif (oracle := self._oracle("reference", reference.value, reference.eps, None)).disagreement:
            why = off_by(oracle.disagreement)
        elif self._distance_nearby(reference.value):
            why = "it matches the op at this point, but not near it"
        else:
            yield oracle
            return
        self.refuse("reference", why)

    def _distance_nearby(self, value: Callable[..., np.ndarray], signs: np.ndarray | float = 1) -> float:
        """Two different functions can meet at one point, as many do at zero."""
        subject = self._subject
        shift = signs * subject.magnitudes * np.random.default_rng(0).uniform(*_ELSEWHERE, subject.x.size)
        x = subject.inputs.round(subject.x + shift)
        truth = or_nan(value, subject.y.size)
        want = truth(x)
        got = np.where(np.isfinite(want), or_nan(subject.value, subject.y.size)(x), np.nan)
        return disagreement(got, Truth(truth, x, want, subject.limits.eps), subject.call.is_random)

    def _tried(self, program: Program, reverse: bool, first: np.ndarray | None) -> Product:
        """Raises what a trial raises. The trial of the `first` vector serves as its product."""
        product, sizes = replays.products(program, reverse), (program.x.size, program.outputs.size)
        if first is None:
            product(program.x, np.ones(sizes[reverse], like=program.x))
        ready = [] if first is None else [(first, product(program.x, first))]

        def at_own_point(x: np.ndarray, vector: np.ndarray) -> np.ndarray:
            if x is not self._subject.x:
                return product(x, vector)
            return ready.pop()[1] if ready and np.array_equal(vector, ready[0][0]) else product(program.x, vector)

        return or_nan(at_own_point, sizes[not reverse])

    def _program(self, execution: str, precision: str) -> Program | str:
        """The function in another execution and precision, or why it cannot be had."""
        subject = self._subject
        widest = all(dtypes.real(slot.dtype) == precision for slot in subject.inputs.slots)
        is_exact = precision != "float64" or subject.limits.eps == dtypes.limits(precision).eps
        if (execution, precision) == (subject.execution, self._own) and widest and is_exact:
            return subject
        if (execution, precision) not in self._programs:
            try:
                program = self._build(execution, precision)
                ours, theirs = ([(s.shape, s.is_complex) for s in p.outputs.slots] for p in (subject, program))
                self._programs[execution, precision] = program if ours == theirs else _OTHER_SHAPES
            except survivable() as error:
                self._programs[execution, precision] = f"it raised {describe(error)}"
        return self._programs[execution, precision]

    def of_program(self, name: str, program: Program) -> Oracle:
        return self._oracle(name, self._cheapest(program).value, program.limits.eps, program)

    def _oracle(self, name: str, value: Callable[..., np.ndarray], eps: float, program: Program | None) -> Oracle:
        subject = self._subject
        function = or_nan(partial(value, keep=False) if program else value, subject.y.size)
        y = self._cheapest(program).y if program else function(subject.x)
        tiny = program.limits.tiny if program else 0
        differences = Differences(partial(map, function), subject.x, eps, subject.magnitudes, tiny)
        # An output that overflows in the dtype under test has no derivative there.
        alive = np.isfinite(subject.y)
        differences.y = typed(y if alive.all() else np.where(alive, y, np.nan), float)
        return Oracle(name, differences, self._gap_of(program) if program else self._gap(value, y), program)

    def _program_gap(self, program: Program) -> float:
        cheapest = self._cheapest(program)
        return 0 if program is self._subject else self._gap(cheapest.value, cheapest.y)

    def _gap(self, value: Callable[..., np.ndarray], y: np.ndarray) -> float:
        gap = distance(self._subject, value, y)
        # Two dropout masks give one value where they differ only at zeros.
        return np.inf if not gap and self._subject.call.is_random and self._distance_nearby(value) else gap


def off_by(gap: float) -> str:
    return f"its value is off by {gap:.2g} of its size" if np.isfinite(gap) else "it gives other values"
