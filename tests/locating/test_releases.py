"""A release of a framework that has taken away something private that we use."""

import importlib

import numpy as np
import pytest

import gradaudit
from gradaudit.frameworks.interface.releases import private_names
from gradaudit.locating.self_test import require_hooks
from gradaudit.support import patching

HOOKS = [
    ("torch", "interception", "apply", "gradient"),
    ("torch", "interception", "__call__", "layer"),
    ("jax", "recorder", "__call__", "gradient"),
    ("jax", "recorder", "tree_map", "stop"),
    ("tensorflow", "interception", "_eager_mode_decorator", "gradient"),
    ("tensorflow", "interception", "__call__", "layer"),
]


@pytest.mark.parametrize(("framework", "module", "hook", "unit"), HOOKS)
def test_a_hook_that_no_longer_fires_stops_the_audit_and_names_the_release(framework, module, hook, unit, monkeypatch):
    version = pytest.importorskip(framework).__version__

    def patch(undo, owner, name, *args, **kwargs):
        return None if name == hook else patching.patch(undo, owner, name, *args, **kwargs)

    monkeypatch.setattr(importlib.import_module(f"gradaudit.frameworks.{framework}.{module}"), "patch", patch)
    require_hooks.cache_clear()
    with pytest.raises(ValueError, match=f"cannot see a {unit}") as raised:
        gradaudit.locate(lambda x: (x * x)[0], np.ones(2, "float32"), backend=framework)
    assert f"{framework} {version}" in str(raised.value)


def test_a_private_name_that_is_gone_names_the_release():
    find = private_names("numpy", there="numpy:sin", gone="numpy.linalg:_gone")
    assert find("there") is np.sin
    with pytest.raises(ValueError, match=f"numpy {np.__version__}: it has no numpy.linalg._gone"):
        find("gone")


@pytest.mark.parametrize("where", ["closure", "attribute", "dict"])
def test_a_function_whose_apply_has_another_name_is_named(where):
    torch = pytest.importorskip("torch")

    class Halved(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, dy: dy / 2)

    halved = Halved.apply

    class Net(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.op, self.ops = torch.nn.Linear(2, 2), Halved.apply, {"halved": Halved.apply}

        def forward(self, x):
            return {"closure": halved, "attribute": self.op, "dict": self.ops["halved"]}[where](self.linear(x)).sin()

    net = Net()
    held = halved, net.op, vars(torch.autograd.Function)["apply"]
    report = gradaudit.locate(lambda x: net(x).sum(), torch.ones(3, 2))
    assert [culprit.op for culprit in report.culprits] == ["Net: Halved"]
    assert all(a is b for a, b in zip(held, (halved, net.op, vars(torch.autograd.Function)["apply"]), strict=True))
