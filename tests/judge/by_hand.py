"""Kernels in plain numpy, with backward passes written by hand, and a back end for them that has the core alone."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gradaudit.checks.entry import examine
from gradaudit.checks.subject.call import Call
from gradaudit.frameworks.interface.backend import Backend, any_of
from gradaudit.frameworks.interface.context import Context
from gradaudit.model.arguments import Args, Tensor


class Kernel(NamedTuple):
    """A function of one array, which computes in that array's dtype."""

    forward: Callable
    backward: Callable  # (dy, x) -> dx
    tangent: Callable | None = None  # (dx, x) -> dy

    def scaled(self, factor):
        """With a planted fault."""
        return self._replace(backward=lambda dy, x: self.backward(dy, x) * factor)

    def only_in(self, *dtypes, part="forward"):
        function = getattr(self, part)

        def guarded(*arrays):
            if arrays[-1].dtype.name not in dtypes:
                raise NotImplementedError(f"no {arrays[-1].dtype.name} kernel")
            return function(*arrays)

        return self._replace(**{part: guarded})


def elementwise(function, slope):
    return Kernel(function, lambda dy, x: dy * slope(x), lambda dx, x: dx * slope(x))


class ByHand(Backend):
    name = "numpy"
    context = Context(name)
    lacks = any_of("no .* kernel")

    def __init__(self, kernel):
        self.kernel = kernel

    def from_numpy(self, array):
        return array

    def array(self, tensor):
        return np.asarray(tensor)

    def is_tensor(self, item):
        return False  # so that a reference counts as numpy, with no gradient of its own

    def dtype(self, tensor):
        return tensor.dtype.name

    def vjp(self, function, primals):
        return lambda cotangents: [self.kernel.backward(*cotangents, *primals).astype(primals[0].dtype)]

    def jvp(self, function, primals, tangents, nested):
        return [self.kernel.tangent(*tangents, *primals).astype(primals[0].dtype)]

    def compile(self, function, execution):
        return function


def judge(kernel, x, dtype="float64", mode="reverse", bound=None, symmetric=False, **options):
    """What the checks find: the result, and the judgement behind it."""
    args = Args(Tensor.of("x", np.asarray(x, float), dtype, symmetric=symmetric))
    call = Call.bind(ByHand(kernel), lambda x: np.asarray(kernel.forward(x), x.dtype), args, dtype, **options)
    return examine(call, mode, "eager", bound)
