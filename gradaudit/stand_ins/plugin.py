"""`pytest --gradaudit`. Every pytest run loads this, so it imports nothing of weight."""

import pkgutil
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, NamedTuple

import pytest

from gradaudit.stand_ins import remarks


class _Checker(NamedTuple):
    label: str  # which ends in its name
    home: str  # the module that defines it. Those that pass it on are imported later, and so get ours
    stand_in: str


_TENSORFLOW = "tensorflow.python.ops.gradient_checker"
_CHECKERS = (
    _Checker("torch.autograd.gradcheck", "torch.autograd.gradcheck", "torch:gradcheck"),
    _Checker("torch.autograd.gradgradcheck", "torch.autograd.gradcheck", "torch:gradgradcheck"),
    _Checker("jax.test_util.check_grads", "jax._src.public_test_util", "jax:check_grads"),
    _Checker("tf.test.compute_gradient", f"{_TENSORFLOW}_v2", "tensorflow:compute_gradient"),
    _Checker("tf.compat.v1.test.compute_gradient", _TENSORFLOW, "tensorflow:compute_gradient_v1"),
    _Checker("tf.compat.v1.test.compute_gradient_error", _TENSORFLOW, "tensorflow:compute_gradient_error"),
)
_SHOWN = 20  # remarks, without -v


def pytest_addoption(parser: Any) -> None:
    words = "put gradaudit in the place of gradcheck, gradgradcheck, check_grads and TensorFlow's compute_gradient"
    parser.addoption("--gradaudit", action="store_true", help=words)


def pytest_load_initial_conftests(early_config: Any) -> None:
    """Before a conftest can bind the stock names."""
    if early_config.known_args_namespace.gradaudit:
        early_config.pluginmanager.register(_Switch())


class _Switch:
    def __init__(self) -> None:
        import wrapt

        self._calls: list[tuple[str, remarks.Kept]] = []  # since the last report
        # Of all reports, which may come from xdist's workers.
        self._counts, self._lines = Counter[tuple[str, bool]](), list[str]()
        for checker in _CHECKERS:
            wrapt.register_post_import_hook(partial(self._replace, checker), checker.home)

    def _replace(self, checker: _Checker, home: Any) -> None:
        name = checker.label.rpartition(".")[2]
        stock = getattr(home, name)
        ours = self._standing_in(checker, stock)
        for module in list(sys.modules.values()):
            if getattr(module, "__dict__", {}).get(name) is stock:
                setattr(module, name, ours)

    def _standing_in(self, checker: _Checker, stock: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(stock)
        def call(*args: Any, **kwargs: Any) -> Any:
            __tracebackhide__ = True
            if remarks.is_keeping():  # ours is asking it
                return stock(*args, **kwargs)
            self._calls.append((checker.label, kept := remarks.Kept()))
            with remarks.keeping(kept):
                return pkgutil.resolve_name(f"{__package__}.{checker.stand_in}")(*args, **kwargs)

        return call

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_logreport(self, report: Any) -> None:
        if not hasattr(report, "gradaudit"):  # or else it comes from one of xdist's workers, which did this
            report.gradaudit = [[label, kept.is_left, kept.remarks] for label, kept in self._calls]
            self._calls = []
        self._counts.update((label, is_left) for label, is_left, _ in report.gradaudit)
        said = dict.fromkeys(remark for *_, of_call in report.gradaudit for remark in of_call)
        self._lines += [f"{report.nodeid}: {remark}" for remark in said]

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        terminalreporter.section("gradaudit")
        shown = self._lines if terminalreporter.verbosity > 0 else self._lines[:_SHOWN]
        for line in shown:
            terminalreporter.line(line)
        if len(shown) < len(self._lines):
            terminalreporter.line(f"... and {len(self._lines) - len(shown):,} more; -v lists them all")
        for label, *_ in _CHECKERS:
            judged, left = (self._counts[label, is_left] for is_left in (False, True))
            if judged or left:
                terminalreporter.line(f"{label}: {judged:,} judged, {left:,} left to the stock checker")
        total = self._counts.total()
        terminalreporter.line(f"Stood in for {total:,} call{'s' * (total != 1)} of a stock checker.")
