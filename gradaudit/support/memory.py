"""Running out of memory: how numpy and each framework say so, and how we say it."""

import re
from collections.abc import Iterator

_SIGNS = re.compile(
    r"(?i:out of memory|can(?:'|no)t allocate memory|not enough memory|failed to allocate)"
    r"|OOM when allocating|RESOURCE_EXHAUSTED|_ALLOC_FAILED|std::bad_alloc|MemoryError:"
)
_AMOUNT = re.compile(r"(?i:allocat\w+)(?: request for)? (\d[\d.]*) ?(bytes|[KMGTPE]iB)")
_TENSOR = re.compile(r"tensor with shape ?\[([\d, ]*)\] and type (\w+)")  # TensorFlow gives no amount
_UNITS = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
_RAN_OUT = "memory ran out"


def ran_out(error: BaseException) -> bool:
    return any(isinstance(each, MemoryError) or _SIGNS.search(str(each)) for each in _with_causes(error))


def refusal(error: BaseException) -> str:
    """That memory ran out, with the size of what was refused if the error gives it."""
    text = " ".join(map(str, _with_causes(error)))
    if found := _AMOUNT.search(text):
        return f"{_RAN_OUT} when {_amount(float(found[1]) * 1024 ** _UNITS.index(found[2]))} more was needed"
    if found := _TENSOR.search(text):
        return f"{_RAN_OUT} for a {found[2]} tensor of shape [{', '.join(re.findall('[0-9]+', found[1]))}]"
    return _RAN_OUT


def _amount(size: float) -> str:
    power = next((power for power in range(len(_UNITS)) if size < 999.5 * 1024**power), len(_UNITS) - 1)
    return f"{size / 1024**power:.3g} {_UNITS[power]}"


def _with_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Compilers and users' wrappers raise errors of their own from the allocator's."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__
