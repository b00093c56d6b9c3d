"""A derivative as a problem for the judge."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from gradaudit.checks import progress, scope
from gradaudit.checks.modes import Mode
from gradaudit.checks.oracles import Oracle, Oracles
from gradaudit.checks.subject import replays
from gradaudit.checks.subject.program import Misplaced, Program, or_nan
from gradaudit.judge.function import Function, Product
from gradaudit.judge.problem import Origin, Problem
from gradaudit.judge.streams import Streams
from gradaudit.support.arrays import largest
from gradaudit.support.errors import survivable


class BackwardRaised(Exception):
    """The derivative raised after a good forward pass. The cause is the framework's own exception."""


@dataclass
class Stating:
    function: Program  # under audit
    subject: Program  # that function or, at a higher order, the derivative of it whose own derivative is judged
    name: str
    mode: Mode
    bound: float | None
    streams: Streams

    def __post_init__(self) -> None:
        self.real = self._function_of(self.subject)

    def problem(self, judged: Program, oracles: Oracles, oracle: Oracle) -> Problem:
        """`judged` is the subject, or a version of it."""
        progress.doing(f"judging the {self.name} derivative")
        call, reverse, limits = judged.call, self.mode.reverse, judged.limits
        function = self._function_of(judged) if judged.removal else self.real._replace(eps=limits.eps)
        return Problem(
            judged.x,
            judged.inputs.blocks,
            reverse,
            function,
            limits.tiny,
            limits.huge,
            round_point=judged.inputs.round,
            round_vector=partial((judged.outputs if reverse else judged.inputs).round, compact=True),
            oracle=oracle.differences,
            find_witness=partial(oracles.witness, reverse),
            streams=self.streams,
            origin=Origin(self.mode.order, self.function.x.size, float(largest(self.function.y))),
            bound=self.bound,
            rtol=call.options.rtol,
            atol=call.options.atol,
            entry_rtol=call.options.entry_rtol,
            upstream=scope.upstream(self.subject) if self.name == "reverse" else None,
            method=call.options.method,
            thorough=call.thorough,
            shapes=tuple((*slot.shape, 2) if slot.is_complex else slot.shape for slot in judged.inputs.slots),
            allowed=call.options.allow,
        )

    def _function_of(self, program: Program) -> Function:
        value = or_nan(replays.values(program), program.y.size)
        product = _product(program, self.mode.reverse)
        return Function.of(lambda x: program.y if x is program.x else value(x), product, program.limits.eps)


def _product(program: Program, reverse: bool) -> Product:
    anywhere = replays.products(program, reverse)
    elsewhere = or_nan(anywhere, program.x.size if reverse else program.outputs.size)

    def product(x: np.ndarray, vector: np.ndarray) -> np.ndarray:
        if x is not program.x:
            return elsewhere(x, vector)
        try:
            return anywhere(x, vector)
        except Misplaced:
            raise
        except survivable() as error:
            raise BackwardRaised from error

    return product
