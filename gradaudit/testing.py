"""gradaudit in a test suite."""

import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

from gradaudit import api
from gradaudit.model import names
from gradaudit.model.case import Case, Source
from gradaudit.model.result import Result
from gradaudit.ops import catalogue, loading
from gradaudit.ops.definition import Op
from gradaudit.support.errors import UsageError
from gradaudit.sweep import execute, plan
from gradaudit.sweep.selection import Selected, select
from gradaudit.sweep.settings import Settings


def assert_gradients(fn: Callable[..., Any], *inputs: Any, allow_inconclusive: bool = False, **options: Any) -> Result:
    """Raise AssertionError, with the diagnosis, unless `gradaudit.check` with these arguments passes.

    An inconclusive result raises too, unless `allow_inconclusive` is set. The result's warnings become Python's,
    unless `allow` names them.
    """
    __tracebackhide__ = True
    return _require_pass(api.check(fn, *inputs, **options), allow_inconclusive)


@dataclass(frozen=True)
class _TestCase:
    _op: Op
    _case: Case

    def run(self) -> Result:
        """The case's result, whatever its verdict."""
        return execute.run(self._case, replace(self._op, options=replace(self._op.options, takes=("definition",))))

    def assert_passes(self, allow_inconclusive: bool = False) -> Result:
        """As `assert_gradients`, but what the framework does not support is skipped."""
        __tracebackhide__ = True
        import pytest

        result = self.run()
        if result.verdict == "unsupported":
            pytest.skip(result.reason)
        return _require_pass(result, allow_inconclusive)


def parametrize(
    *ops: Any,
    dtypes: Iterable[str] | str | None = None,
    modes: Iterable[str] | str | None = None,
    executions: Iterable[str] | str | None = None,
    cases: int = 5,
    seed: int = 0,
    device: Any = "cpu",
    allow: Iterable[str] | str | None = None,
) -> Any:
    """A pytest mark that gives a test one `case` argument for each case of `ops`. Call `case.assert_passes()`.

    Each of `ops` is a definition, a module of them, or anything that `gradaudit run` takes.
    """
    import pytest

    device = device and names.device(device)
    settings = Settings().updated(
        dtypes=dtypes, modes=modes, executions=executions, cases=cases, seed=seed, device=device, allow=allow
    )
    tests = []
    for found in filter(None, map(_definitions, ops)):
        by_name = {op.name: op for op, _ in found}
        tests += [_TestCase(by_name[case.op], case) for case in plan.cases([each for _, each in found], settings)]
    if not tests:
        raise UsageError("parametrize was given no op")
    return pytest.mark.parametrize("case", tests, ids=[test._case.id for test in tests])


def _definitions(item: Any) -> list[tuple[Op, Selected]]:
    if isinstance(item, ModuleType):
        pairs = [pair for op in catalogue.collect(item).values() for pair in _definitions(op)]
        return [(op, replace(selected, bundle=item.__name__)) for op, selected in pairs]
    if isinstance(item, Op):
        code = getattr(item.sampler, "__code__", None)
        source = Source(f"{code.co_filename}::{item.name}" if code else item.name)
        return [(item, Selected(item.name, source, loading.backend_of(item), item.dtypes, item.modes, item.tags, True))]
    return [(loading.find(selected.source), selected) for selected in select(Settings(ops=(str(item),)))]


def _require_pass(result: Result, allow_inconclusive: bool) -> Result:
    __tracebackhide__ = True
    for notice in result.warnings:
        if not notice.accepted:
            warnings.warn(f"{result.op}: {notice.name}: {notice.message}", stacklevel=3)
    if result.verdict == "pass" or (allow_inconclusive and result.verdict == "inconclusive"):
        return result
    raise AssertionError(str(result))
