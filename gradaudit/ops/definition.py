"""An op definition: a target, a sampler, and what else is known about the op."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gradaudit.model import names
from gradaudit.model.arguments import Args
from gradaudit.model.options import Options
from gradaudit.ops.draw import Draw
from gradaudit.support.errors import UsageError

Sampler = Callable[[Draw], Args]


@dataclass(frozen=True)
class Invalid:
    """An input that the op must refuse, the error that it must raise, and a pattern for the message.

    `raises` is an exception class, a class name, or a tuple of either.
    """

    name: str
    sampler: Sampler
    raises: Any = Exception
    match: str = ""
    target: Any = None  # something to call in the op's place, such as its gradient op


@dataclass(frozen=True, eq=False)
class Op:
    name: str
    target: Any
    sampler: Sampler
    dtypes: tuple[str, ...] = names.REAL_DTYPES
    reference: Any = None
    gradient: Callable[..., Any] | None = None
    fixed: tuple[Mapping[str, Any], ...] = ()
    invalid: tuple[Invalid, ...] = ()
    tags: tuple[str, ...] = ()
    backend: str | None = None
    options: Options = field(default_factory=Options)
    absence: Callable[[], str | None] = lambda: None  # why a built-in op cannot run with what is installed

    @property
    def modes(self) -> tuple[str, ...]:
        """The modes that have something to check."""
        lacking = {"value": self.reference is None, "rejects": not self.invalid}
        return tuple(mode for mode in names.MODES if not lacking.get(mode))


def op(
    target: Any,
    *,
    name: str | None = None,
    dtypes: Iterable[str] | None = None,
    backward: Any = None,
    reference: Any = None,
    gradient: Callable[..., Any] | None = None,
    fixed: Sequence[Mapping[str, Any]] = (),
    invalid: Sequence[Invalid] = (),
    tags: Iterable[str] = (),
    backend: str | None = None,
    outputs: int | str | Sequence[int | str] | None = None,
    rtol: float = 0,
    baseline: Any = None,
    within: float = 2,
    allow: str | Sequence[str] = (),
    method: str | None = None,
) -> Callable[[Sampler], Op]:
    """Turn a sampler into the definition of an op.

    target: the function, layer or module under audit, or its name as "module:attribute".
    name: the op's name; by default the sampler's.
    dtypes: by default the four real ones, and with `backward`, float32 and float64.
    backward: for a target in plain numpy, the backward pass under test: `backward(dy, *args, **kwargs)`.
    reference: the same function written in numpy or in the framework.
    gradient: for a gradient that is a convention, the rule in numpy: `gradient(dy, *args, **kwargs)`.
    fixed: cases that every sweep starts with, each given as values for the sampler's draws.
    invalid: inputs that the op must refuse.
    backend: the framework, where the target does not show it.
    outputs, rtol, baseline, within, allow, method: as for `check`.
    """
    if not callable(target) and not isinstance(target, str):
        raise UsageError(f"an op's target must be callable or 'module:name', not {target!r}")
    if dtypes is None:
        dtypes = names.REAL_DTYPES if backward is None else names.NUMPY_DTYPES
    declared = names.canonical_list("dtype", [dtypes] if isinstance(dtypes, str) else map(names.of_dtype, dtypes))
    options = Options.of(outputs, rtol, baseline, within, allow, method, backward)

    def define(sampler: Sampler) -> Op:
        if not callable(sampler):
            raise UsageError("gradaudit.op takes the target first: write @gradaudit.op(target) above the sampler")
        return Op(
            name=name or sampler.__name__,
            target=target,
            sampler=sampler,
            dtypes=names.DTYPES if "all" in declared else declared,
            reference=reference,
            gradient=gradient,
            fixed=tuple(fixed),
            invalid=tuple(invalid),
            tags=tuple(tag.lower() for tag in ([tags] if isinstance(tags, str) else tags)),
            backend=backend and names.canonical("backend", backend),
            options=options,
        )

    return define
