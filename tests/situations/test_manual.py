"""The kernels that docs/situations.md shows."""

import importlib.util
import re

import pytest

from tests.helpers import ROOT
from tests.situations.findings import QUIET, findings

torch = pytest.importorskip("torch")
PAGE = (ROOT / "docs/situations.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["overwrites-upstream", "layout", "interleaved"])
def test_each_kernel_fails_until_its_line_is_changed(name):
    lines = re.search(rf"### {name}\n.*?```diff\n(.*?)```", PAGE, re.DOTALL)[1].splitlines()

    def without(sign):
        scope = {"torch": torch}
        exec("\n".join(line[1:] for line in lines if not line.startswith(sign)), scope)
        return findings(scope["Sine"].apply, torch.randn(4, 3, generator=torch.Generator().manual_seed(0)))

    assert (without("+"), without("-")) == (("fail", [name]), QUIET)


@pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="no Triton")
def test_the_triton_example_passes_and_its_faults_are_named(cli):
    source = (ROOT / "examples/triton_softmax.py").read_text(encoding="utf-8")
    edits = {
        "sound": ("", ""),
        "strided": ("dy.contiguous()", "dy"),
        "in_place": ("torch.empty_like(y)", "dy = dy.contiguous()"),
    }
    files = [
        cli.write(f"{name}.py", source.replace(*edit).replace("triton_softmax", name)) for name, edit in edits.items()
    ]
    flags = ["--mode", "reverse", "--dtype", "float16", "--cases", 1, "--set", "rows=2", "--set", "cols=3"]
    results = cli.results("run", *files, *flags, env={"TRITON_INTERPRET": "1"}, code=1)
    assert {(r["op"], r["verdict"], *(r["diagnosis"] or {}).get("patterns", ())) for r in results} == {
        ("sound", "pass"),
        ("strided", "fail", "layout"),
        ("in_place", "fail", "overwrites-upstream"),
    }
    assert not any(result["warnings"] for result in results)
