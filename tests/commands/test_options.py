"""What an author declares in a definition, a file or a flag, and what the reports say besides the verdict."""

import csv
import html
import json
import shlex

import numpy as np
import pytest

pytest.importorskip("torch")

KERNELS = """
    import torch

    def with_statistic(x):
        return {"out": x.sin(), "mean": x.mean().detach()}

    def solver(x):
        return x.sin() + 1e-4 * (x - x.detach())

    def both(x, gain):
        return x * gain * gain.detach()

    def sloppy(x):
        return x.tanh() + 4e-7 * (x - x.detach())
"""
QUICK = ["--dtype", "float32", "--cases", 1, "--jobs", 1]


def outcome(results):
    return {result["op"]: result["verdict"] for result in results}


@pytest.mark.slow
def test_definitions_and_toml_take_the_options(cli):
    cli.write("kernels.py", KERNELS)
    cli.write(
        "defined.py",
        """
        import torch, gradaudit
        from kernels import *

        def sampler(draw):
            return gradaudit.Args(draw.tensor("x", (40,), 0.1, 0.5))

        detached = gradaudit.op(with_statistic, name="detached")(sampler)
        named = gradaudit.op(with_statistic, name="named", outputs="out")(sampler)
        exact = gradaudit.op(solver, name="exact")(sampler)
        loose = gradaudit.op(solver, name="loose", rtol=1e-3)(sampler)
        alone = gradaudit.op(sloppy, name="alone")(sampler)
        outdone = gradaudit.op(sloppy, name="outdone", baseline=torch.tanh)(sampler)
        """,
    )
    table = '[ops.{}]\ntarget = "kernels:{}"\ninputs.x = {{ shape = [40], range = [0.1, 0.5] }}\n{}\n'
    tables = [
        ("toml_named", "with_statistic", 'outputs = ["out"]'),
        ("toml_loose", "solver", 'rtol = 1e-3\nmethod = "probe"'),
        ("toml_outdone", "sloppy", 'baseline = "torch:tanh"'),
        ("toml_within", "sloppy", 'baseline = "torch:tanh"\nwithin = 100'),
    ]
    cli.write("ops.toml", "".join(table.format(*each) for each in tables))
    results = cli.results("run", "defined.py", "ops.toml", *QUICK, "--mode", "reverse", code=1)
    assert [result["op"] for result in results if result["method"] == "probe"] == ["toml_loose"]
    assert outcome(results) == {
        **dict.fromkeys(["named", "loose", "alone", "toml_named", "toml_loose", "toml_within"], "pass"),
        **dict.fromkeys(["detached", "exact", "outdone", "toml_outdone"], "fail"),
    }


@pytest.mark.slow
def test_flags_take_the_options_and_a_replay_keeps_them(cli):
    cli.write("kernels.py", KERNELS)
    cli("run", "kernels:with_statistic", "--shape", 4, *QUICK, "--outputs", " out", code=0)
    flags = ["--rtol", "1e-3", "--outputs", 0, "--baseline", "torch:sin", "--within", 3, "--method", "PROBE"]
    screen = cli("run", "kernels:solver", "--shape", 4, *QUICK, *flags, "--out", "r.json", code=1).stdout
    (first,) = cli.read("r.json")["results"]
    assert "more than 3 times the baseline's" in first["reason"] and first["method"] == "probe"
    line = next(line for line in screen.splitlines() if "gradaudit replay" in line)
    for words in (shlex.split(line)[1:], ["replay", "r.json"]):
        (again,) = cli.results(*words, code=1)
        assert (again["reason"], again["case"]) == (first["reason"], first["case"])


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--rtol", "1"], "rtol must be at least 0 and below 1"),
        (["--rtol", "nan"], "rtol must be at least 0 and below 1"),
        (["--within", "0"], "within must be a positive number"),
        (["--method", "fast"], "unknown method 'fast'"),
        (["--outputs", ","], "outputs takes the positions or names"),
    ],
)
def test_an_option_that_makes_no_sense_is_refused(cli, flags, words):
    assert words in cli.refusal("run", "torch.softmax", *flags)


@pytest.mark.slow
def test_a_large_saved_case_has_whole_rows_in_double_precision(cli):
    cli.write("kernels.py", KERNELS)
    cli("replay", "kernels:solver", "--shape", "70,1000", "--dtype", "float32", "--save", "case.npz", code=1)
    with np.load(cli.folder / "case.npz") as saved:
        assert {saved[key].dtype.name for key in saved} == {"float64", "bool"}
        assert {saved[f"{key}/x"].shape[1] for key in ("theoretical", "numerical", "judged", "seeds")} == {70_000}
        slopes = np.cos(saved["input/x"].ravel()) + 1e-4
        np.testing.assert_allclose(saved["theoretical/x"], saved["seeds/x"] * slopes, atol=1e-6)


@pytest.mark.slow
def test_an_unknown_output_or_baseline_is_named(cli):
    cli.write("kernels.py", KERNELS)
    command = ["run", "kernels:with_statistic", "--shape", 4, *QUICK]
    done = cli(*command, "--outputs", "ou", code=2)
    assert "did you mean 'out'" in " ".join((done.stdout + done.stderr).split())
    done = cli(*command, "--baseline", "kernels:absent", code=2)
    assert "absent" in done.stdout + done.stderr


@pytest.mark.slow
def test_every_report_shows_warnings_and_gradients(cli):
    cli.write("kernels.py", KERNELS)
    cli.write(
        "defined.py",
        """
        import torch, gradaudit, kernels

        @gradaudit.op(lambda x: x.square().sum(-1).sqrt(), allow="nan-at-kink")
        def norm(draw):
            return gradaudit.Args(draw.given("x", [[0.0, 0.0], [1.0, 2.0]]))

        @gradaudit.op(kernels.both)
        def both(draw):
            return gradaudit.Args(draw.tensor("x", (3,), 1, 2), draw.tensor("gain", (3,), 1, 2))
        """,
    )
    assert "1 nan-at-kink" in cli("run", "defined.py::norm", *QUICK, code=0).stdout
    outputs = [word for ending in ("json", "csv", "xml", "md", "html") for word in ("--out", f"r.{ending}")]
    texts = [cli("run", "defined.py", *QUICK, *outputs, code=1).stdout]
    texts += [html.unescape((cli.folder / f"r.{ending}").read_text()) for ending in ("xml", "md", "html")]
    for text in texts:
        for words in ("nan-at-kink", "gain: fail, relative error 5.0e-01", "x: pass, relative error"):
            assert words in " ".join(text.split())

    norm, both = cli.read("r.json")["results"]
    assert [notice["name"] for notice in norm["warnings"]] == ["nan-at-kink"]
    assert {name: found["verdict"] for name, found in both["gradients"].items()} == {"x": "pass", "gain": "fail"}
    with (cli.folder / "r.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert (json.loads(rows[0]["warnings"]), json.loads(rows[1]["gradients"])) == (norm["warnings"], both["gradients"])
    assert cli.results("report", "r.json", code=0) == [norm, both]
