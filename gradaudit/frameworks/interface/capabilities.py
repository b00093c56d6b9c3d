"""What only some frameworks have. Each default is right for a framework that lacks the thing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gradaudit.frameworks.interface.stock_call import StockCall
from gradaudit.frameworks.interface.unrounding import Unrounded
from gradaudit.support import trees
from gradaudit.support.device.library import Library
from gradaudit.support.reach import Found

# A function from the framework's tensors to a list of them.
Native = Callable[..., list[Any]]
# Makes the call as it was given, and lists its outputs. `watch` is shown the inputs first; `precision` casts them.
WarmUp = Callable[..., list[Any]]


@dataclass
class Weight:
    name: str
    variable: Any
    trainable: bool
    fixed_dtype: bool = False  # it cannot be given values of another type


class Watched(NamedTuple):
    """What autodiff recorded of one call."""

    free_weights: Sequence[Any] = ()  # trainable weights that it used, apart from the tensors that it was given
    constants: Sequence[int] = ()  # the outputs that are declared not to be differentiable
    autocast: str | None = None  # the narrower dtype that the framework was told to compute in
    same_draws: Callable[[Native], Native] | None = None  # for a version in another dtype, which would draw otherwise


class State:
    """The layers, modules and generators that a call reaches. This base class stands for none."""

    weights: Sequence[Weight] = ()
    dtype: str | None = None  # the dtype that the layers compute in
    generators: Sequence[tuple[Any, Any]] = ()  # each with the state that it was found in
    is_idle = True  # a call exchanges nothing
    is_reread = False  # the backward pass reads the layers themselves, and so must run before they are released

    def call(self, run: Callable[[], Any], values: list[Any], dtype: str, under_test: str) -> Any:
        """`run()`, computing in `dtype` with `values` for the weights."""
        return run()

    def release(self) -> None:
        """Put the weights back. That waits for the backward pass, which may run the layers again."""

    def rewind(self) -> None:
        """Put random generators back where they were found."""


@dataclass(frozen=True)
class Capabilities:
    # The named leaves of nested arguments or outputs, for a framework with containers of its own.
    flatten: Callable[[Any], tuple[list[tuple[str, Any]], trees.Rebuild]] = trees.flatten
    # An output, which may be sparse or a plain number, as an ordinary tensor.
    dense: Callable[[Any], Any] = lambda output: output
    # For a sparse tensor, its stored values and the function that makes one like it from others.
    sparse: Callable[[Any], tuple[Any, Callable[[Any], Any]] | None] = lambda item: None
    # For an array that is spread over several devices, the function that spreads another like it.
    sharded: Callable[[Any], Callable[[Any], Any] | None] = lambda item: None
    # A differentiable copy that a function may write into.
    copy: Callable[[Any], Any] = lambda tensor: tensor
    has_writes: bool = False  # and so `copy` is a real one
    # Whether a function might read this tensor from elsewhere instead of from its argument.
    is_variable: Callable[[Any], bool] = lambda item: False
    # Whether the caller has asked for this tensor's gradient, in a framework where tensors say so.
    wants_gradient: Callable[[Any], bool] = lambda tensor: False
    # The state that a call reaches from its roots, with any free weights.
    state: Callable[[list[Found], Sequence[Any], WarmUp], State] = lambda roots, free_weights, warm_up: State()
    # Make a call, and ask autodiff about it.
    watch: Callable[[Native, list[Any]], Watched] | None = None
    # `vjp` from a single forward pass where that is safe, in a framework whose `vjp` makes one for each cotangent.
    kept_vjp: Callable[[Native, list[Any]], Callable[[Sequence[Any]], list[Any]] | None] = lambda function, xs: None
    # The outputs as reverse or forward mode computes them, in a framework whose custom rules return a value.
    primal: Callable[[Native, list[Any], bool], list[Any]] | None = None
    # The target, as the framework would prepare it for a compiled execution.
    traceable: Callable[[Callable[..., Any], str], Callable[..., Any]] = lambda target, execution: target
    # Make a call. `double` says whether any of its tensors is in double precision.
    run: Callable[[Native, list[Any], bool], list[Any]] = lambda function, tensors, double: function(*tensors)
    # A function without some of its rounding, in a framework that lets one see its casts.
    unrounded: type[Unrounded] | None = None
    # Its arrays on the device in use, in a framework where the bulk of a large check can stay there.
    library: Callable[[], Library] | None = None
    # A function and its arguments as plain numpy, if the framework is building a graph for a session.
    in_session: Callable[[Callable[..., Any], Sequence[Any]], StockCall | None] = lambda function, arguments: None
    # How many compilations this thread has made, in a framework whose eager calls can make them.
    compilations: Callable[[], int] | None = None
    # A body on every one-hot tensor of a shape and dtype, in a traced loop: for each result, a row for each call.
    each_unit: Callable[[Native, tuple[int, ...], str], list[np.ndarray]] | None = None
