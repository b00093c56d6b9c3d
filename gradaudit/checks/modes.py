"""A mode as steps from one program to the next, so that any order comes by composing.

A mode's name has its outermost derivative first. That one is judged, and each of the others is a step.
"""

from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from gradaudit.checks.subject.program import Program
from gradaudit.judge.streams import Random

_SIZES = (0.5, 1.5)  # of a step's vector, so that no entry counts for little


class Step(NamedTuple):
    reverse: bool
    vector: np.ndarray

    def after(self, program: Program) -> Program:
        return program.differentiated(self.reverse, self.vector)


@dataclass(frozen=True)
class Mode:
    reverse: bool  # of the derivative that is judged
    steps: tuple[Step, ...]  # innermost first

    @property
    def order(self) -> int:
        return len(self.steps) + 1

    def applied_to(self, program: Program) -> Program:
        """The program whose first derivative is this mode's derivative of `program`."""
        return reduce(lambda done, step: step.after(done), self.steps, program)


def compose(name: str, program: Program, rng: Random) -> tuple[Mode, Program]:
    """The mode, with vectors that `program` can hold exactly, and that mode applied to it."""
    outermost, *inner = (word == "reverse" for word in name.split("-"))
    steps = []
    for reverse in reversed(inner):
        layout = program.outputs if reverse else program.inputs
        steps.append(Step(reverse, layout.round(rng.uniform(*_SIZES, layout.size) * rng.choice([-1, 1], layout.size))))
        program = steps[-1].after(program)
    return Mode(outermost, tuple(steps)), program


def below(name: str) -> list[str]:
    """The modes of lower order that it is made of, from the first order up."""
    words = name.split("-")
    return ["-".join(words[start:]) for start in range(len(words) - 1, 0, -1)]
