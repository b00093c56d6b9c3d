"""Op definitions in a TOML file."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from gradaudit.model.arguments import Args
from gradaudit.ops import tables
from gradaudit.ops.definition import Op, op
from gradaudit.ops.draw import Draw
from gradaudit.ops.tables import Table, Words
from gradaudit.support.errors import UsageError, unknown

Range = Annotated[list[int | float], Field(min_length=2, max_length=2)]
Sizes = Annotated[
    list[Annotated[int, Field(ge=0)]],
    BeforeValidator(lambda value: [value, value] if isinstance(value, int) else value),
    Field(min_length=2, max_length=2),
]


class _Input(Table):
    shape: list[Any]
    range: Range | None = None
    integer: bool = False
    wrt: bool = True
    symmetric: bool = False
    positive_definite: bool = False


class _Param(Table):
    range: Range | None = None
    choices: Annotated[list[Any], Field(min_length=1)] | None = None


class _Op(Table):
    target: str
    inputs: Annotated[dict[str, _Input], Field(min_length=1)]
    dims: dict[str, Sizes] = Field(default_factory=dict)
    # A bare value is a choice of one.
    params: dict[str, Annotated[_Param, BeforeValidator(lambda v: v if isinstance(v, dict) else {"choices": [v]})]] = (
        Field(default_factory=dict)
    )
    backward: str | None = None
    dtypes: Words | None = None
    reference: str | None = None
    tags: Words = ()
    backend: str | None = None
    outputs: Any = None
    rtol: float = 0
    baseline: str | None = None
    within: float = 2
    allow: Words = ()
    method: str | None = None


class File(Table):
    run: Any = None  # this and `known` are a sweep's business
    ops: dict[str, _Op] = Field(default_factory=dict)
    known: Any = None


def definitions(path: Path) -> dict[str, Op]:
    return {name: _definition(path, name, entry) for name, entry in tables.read(path, File).ops.items()}


def table_of(path: Path, name: str) -> str:
    """One definition as text that changes when it does."""
    return repr(tables.read(path, File).ops[name])


def _definition(path: Path, name: str, entry: _Op) -> Op:
    ranges: dict[str, Any] = {f"dims.{key}": bounds for key, bounds in entry.dims.items()}
    ranges |= {f"inputs.{key}.range": item.range for key, item in entry.inputs.items()}
    ranges |= {f"params.{key}.range": item.range for key, item in entry.params.items()}
    for key, bounds in ranges.items():
        if bounds and not bounds[0] <= bounds[1]:
            raise UsageError(f"{path}: ops.{name}.{key}: the range {bounds} is empty")
    for key, item in entry.inputs.items():
        with tables.at(path, f"ops.{name}.inputs.{key}"):
            _check_input(item, entry)
    for key, param in entry.params.items():
        if (param.range is None) == (param.choices is None):
            raise UsageError(f"{path}: ops.{name}.params.{key}: give either range or choices")

    def sampler(draw: Draw) -> Args:
        sizes = {key: draw.int(key, *bounds) for key, bounds in entry.dims.items()}
        tensors = [
            _tensor(draw, key, item, [sizes.get(n, n) for n in item.shape]) for key, item in entry.inputs.items()
        ]
        return Args(*tensors, **{key: _param(draw, key, param) for key, param in entry.params.items()})

    with tables.at(path, f"ops.{name}"):
        traits = entry.model_dump(exclude={"target", "inputs", "dims", "params"})
        return op(entry.target, name=name, **traits)(sampler)


def _check_input(item: _Input, entry: _Op) -> None:
    for size in item.shape:
        if isinstance(size, str) and size not in entry.dims:
            raise unknown("dimension in shape:", size, entry.dims)
        if not isinstance(size, str) and (type(size) is not int or size < 0):
            raise UsageError(f"shape holds sizes and the names of dims, not {size!r}")
    if item.integer and not (item.range and all(isinstance(bound, int) for bound in item.range)):
        raise UsageError("an integer input needs a range of two integers")


def _tensor(draw: Draw, name: str, item: _Input, shape: list[int]) -> Any:
    bounds: Any = item.range or ()
    if item.integer:
        return draw.integers(name, shape, *bounds)
    return draw.tensor(name, shape, *bounds, **item.model_dump(include={"wrt", "symmetric", "positive_definite"}))


def _param(draw: Draw, name: str, param: _Param) -> Any:
    if param.range is None:
        return draw.choice(name, param.choices or [])
    low, high = param.range
    return draw.int(name, low, high) if isinstance(low, int) and isinstance(high, int) else draw.float(name, low, high)
