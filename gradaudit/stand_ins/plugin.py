"""`pytest --gradaudit`. Every pytest run loads this, so it imports nothing of weight."""

import sys
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial, wraps
from typing import Any

import pytest

import gradaudit
from gradaudit.stand_ins import remarks

# The modules that define them. Those that pass them on are imported later, and so get ours.
_STOCK = {
    "torch.autograd.gradcheck": ("gradcheck", "gradgradcheck"),
    "jax._src.public_test_util": ("check_grads",),
    "tensorflow.python.ops.gradient_checker_v2": ("compute_gradient",),
}
_SHOWN = 20  # remarks, without -v
_IS_INSIDE = ContextVar("is_inside", default=False)


def pytest_addoption(parser: Any) -> None:
    words = "put gradaudit in the place of gradcheck, gradgradcheck, check_grads and tf.test.compute_gradient"
    parser.addoption("--gradaudit", action="store_true", help=words)


def pytest_load_initial_conftests(early_config: Any) -> None:
    """Before a conftest can bind the stock names."""
    if early_config.known_args_namespace.gradaudit:
        early_config.pluginmanager.register(_Switch())


class _Switch:
    def __init__(self) -> None:
        import wrapt

        self._calls, self._remarks = 0, list[str]()  # since the last report
        self._total, self._lines = 0, list[str]()  # of all reports, which may come from xdist's workers
        for module, names in _STOCK.items():
            wrapt.register_post_import_hook(partial(self._replace, names), module)

    def _replace(self, names: tuple[str, ...], home: Any) -> None:
        for name in names:
            stock = getattr(home, name)
            ours = self._standing_in(name, stock)
            for module in list(sys.modules.values()):
                if getattr(module, "__dict__", {}).get(name) is stock:
                    setattr(module, name, ours)

    def _standing_in(self, name: str, stock: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(stock)
        def call(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if _IS_INSIDE.get():  # ours has left the verdict to it
                return stock(*args, **kwargs)
            self._calls += 1
            token = _IS_INSIDE.set(True)
            try:
                with remarks.keeping(self._remarks):
                    return getattr(gradaudit, name)(*args, **kwargs)
            finally:
                _IS_INSIDE.reset(token)

        return call

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> None:
        if not hasattr(report, "gradaudit"):  # or else it comes from one of xdist's workers, which did this
            report.gradaudit = [self._calls, list(dict.fromkeys(self._remarks))]
            self._calls, self._remarks = 0, []
        calls, said = report.gradaudit
        self._total += calls
        self._lines += [f"{report.nodeid}: {remark}" for remark in said]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("gradaudit")
        shown = self._lines if terminalreporter.verbosity > 0 else self._lines[:_SHOWN]
        for line in shown:
            terminalreporter.line(line)
        if len(shown) < len(self._lines):
            terminalreporter.line(f"... and {len(self._lines) - len(shown):,} more; -v lists them all")
        terminalreporter.line(f"Stood in for {self._total:,} call{'s' * (self._total != 1)} of a stock checker.")
