"""Accepting a finding by name, and situations through the command."""

import re
import shlex
import warnings

import pytest

from gradaudit import check
from gradaudit.checks.situations.table import SITUATIONS
from gradaudit.model import names
from gradaudit.testing import assert_gradients, parametrize
from tests.helpers import ROOT
from tests.situations.findings import QUIET, findings
from tests.situations.test_torch import autocast, interleaved, overwrites_input

KERNELS = """
    import torch, gradaudit

    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.sin()

        @staticmethod
        def backward(ctx, dy):
            return dy * ctx.saved_tensors[0].data.cos_()

    sine = Sine.apply

    def sampler(draw):
        return gradaudit.Args(draw.tensor("x", (2, 3)))

    plain = gradaudit.op(sine, name="plain")(sampler)
    declared = gradaudit.op(sine, name="declared", allow="overwrites-input")(sampler)
"""
QUICK = ["--dtype", "float32", "--cases", 1]


def accepted(result):
    return [notice["name"] for notice in result["warnings"] if notice["accepted"]]


def test_the_names_and_the_manual_follow_the_table():
    opening = (ROOT / "docs/situations.md").read_text(encoding="utf-8").partition("\n## ")[0]
    listed = re.findall(r"^\| `([a-z-]+)`", opening, re.MULTILINE)
    assert [each.name for each in SITUATIONS] == list(names.SITUATIONS) == listed


@pytest.mark.parametrize("allow", ["overwrites-input", ["layout", " Overwrites_Input "], "layout, overwrites-input"])
def test_an_accepted_failure_passes_and_the_result_says_so(allow):
    result = check(*overwrites_input(faulty=True), allow=allow)
    (notice,) = result.warnings
    assert (result.verdict, notice.name, notice.accepted) == ("pass", "overwrites-input", True)
    assert notice.message.startswith("accepted: the op overwrites x,")


def test_only_what_is_named_and_found_is_accepted():
    assert findings(*interleaved(faulty=True), allow="layout") == ("fail", ["interleaved"])
    assert findings(*interleaved(faulty=False), allow="interleaved") == QUIET


def test_an_accepted_warning_is_not_issued_in_a_test():
    with pytest.warns(UserWarning, match="autocast"):
        assert_gradients(*autocast(faulty=True))
    with warnings.catch_warnings(action="error"):
        assert assert_gradients(*autocast(faulty=True), allow="autocast").warnings[0].accepted


def test_an_unknown_name_gives_the_nearest(cli):
    with pytest.raises(ValueError, match="did you mean 'overwrites-input'"):
        check(*overwrites_input(faulty=True), allow="overwrite-input")
    with pytest.raises(ValueError, match="allow takes the names"):
        check(*overwrites_input(faulty=True), allow=True)
    assert "did you mean 'layout'" in cli.refusal("run", "lrn", "--allow", "layuot")
    cli.write("run.toml", '[run]\nallow = ["nan-at-kinks"]')
    assert "did you mean 'nan-at-kink'" in cli.refusal("run", "lrn", "--config", "run.toml")


def test_parametrize_takes_allow(cli):
    spec = f"{cli.write('allowed_kernels.py', KERNELS)}::plain"
    (refused,), (allowed,) = (
        parametrize(spec, dtypes="float32", cases=1, allow=allow).args[1] for allow in (None, "overwrites-input")
    )
    assert allowed.assert_passes().warnings[0].accepted
    with pytest.raises(AssertionError, match="overwrites-input"):
        refused.assert_passes()


@pytest.mark.slow
def test_the_command_names_replays_and_accepts(cli):
    cli.write("kernels.py", KERNELS)
    cli.write(
        "ops.toml", '[ops.toml]\ntarget = "kernels:sine"\ninputs.x = { shape = [2] }\nallow = ["overwrites-input"]'
    )
    screen = cli("run", "kernels.py", "ops.toml", *QUICK, "--allow", "layout", "--out", "r.json", code=1).stdout
    plain, *others = cli.read("r.json")["results"]
    assert plain["diagnosis"]["patterns"] == ["overwrites-input"]
    assert [(result["verdict"], accepted(result)) for result in others] == [("pass", ["overwrites-input"])] * 2

    replay = shlex.split(next(line for line in screen.splitlines() if "gradaudit replay" in line))[1:]
    (again,) = cli.results(*replay, code=1)
    assert (again["reason"], again["case"]) == (plain["reason"], plain["case"])
    (allowed,) = cli.results(*replay, "--allow", "overwrites-input", code=0)
    assert accepted(allowed) == ["overwrites-input"]
