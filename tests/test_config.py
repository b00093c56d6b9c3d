import re

import pytest

from gradaudit.commands import flags
from gradaudit.model.result import Result
from gradaudit.support.errors import UsageError
from gradaudit.sweep import config, gate
from gradaudit.sweep.known import mark, stale

OP = '[ops.f]\ntarget = "tensorflow:sin"\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[run]\ncase = 3", "run.case: unknown key 'case'; did you mean 'cases'?"),
        ("cases = 3", "belongs in the [run] table"),
        ('[run]\ncases = "3"', "run.cases: Input should be a valid integer"),
        ("[run]\ncases = 0", "run.cases: cases must be from 1"),
        ('[run]\ndtypes = ["flaot32"]', "run.dtypes: unknown dtype 'flaot32'; did you mean 'float32'?"),
        ("[run", "Expected ']'"),
        (OP + "inputs.x = { shap = [2] }", "ops.f.inputs.x.shap: unknown key 'shap'; did you mean 'shape'?"),
        (OP + "inputs.x = { shape = [2], range = [3, 1] }", "ops.f.inputs.x.range: the range [3, 1] is empty"),
        (OP + 'dims.rows = 2\ninputs.x.shape = ["row"]', "ops.f.inputs.x: unknown dimension in shape: 'row'; did"),
        (OP + "inputs.x.shape = [2]\nparams.a.choice = [1]", "did you mean 'choices'?"),
        (OP + "inputs.x.shape = [2.5]", "shape holds sizes"),
        (OP, "ops.f.inputs: this key is required"),
        ('[[known]]\nop = "lrn"\nreason = "r"\npattern = "Factr"', "did you mean 'factor'?"),
        ('[[known]]\nop = "lrn"', "known.0.reason: this key is required"),
        ('[[known]]\nop = "lrn"\nreason = "r"\nmodes = "all"', "did you mean 'mode'?"),
        ('[[known]]\nop = "lrn"\nreason = "r"\nwhere.n.mni = 2', "did you mean 'min'?"),
    ],
)
def test_a_mistake_names_the_file_and_the_key(cli, text, message):
    with pytest.raises(UsageError, match=rf"bad\.toml: .*{re.escape(message)}"):
        config.settings(cli.write("bad.toml", text))


def test_a_bom_and_crlf_change_nothing_and_utf16_is_named(cli):
    text = '[run]\nops = ["données.py"]\ndtypes = "FP16"\n'
    clean = config.settings(cli.write("sub/a.toml", text))
    assert (clean.ops, clean.dtypes) == ((str(cli.folder / "sub/données.py"),), ("float16",))
    (cli.folder / "sub/a.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert config.settings(cli.folder / "sub/a.toml") == clean
    (cli.folder / "sub/a.toml").write_bytes(text.encode("utf-16"))
    with pytest.raises(UsageError, match="save it as UTF-8"):
        config.settings(cli.folder / "sub/a.toml")


def test_config_is_discovered_and_flags_win(cli, monkeypatch):
    cli.write("pyproject.toml", '[tool.gradaudit.run]\nops = ["elu"]\ncases = 3\nseed = 5\nstrict = true')
    (cli.folder / "deep").mkdir()
    monkeypatch.chdir(cli.folder / "deep")
    settings = flags.over_config(None, {"cases": 7, "strict": False})
    assert (settings.ops, settings.cases, settings.seed, settings.strict) == (("elu",), 7, 5, False)
    assert flags.over_config(None, {"ops": ["lrn"]}).ops == ("lrn",)
    cli.write("gradaudit.toml", "[run]\nseed = 9")
    assert flags.over_config(None, {}).seed == 9


def test_a_known_failure_matches_by_its_draws_and_goes_stale(cli):
    text = '[[known]]\nop = "conv*"\ndtype = "half"\nwhere = { n = { min = 5 }, pad = ["SAME"] }\nreason = "tiling"'
    known = config.settings(cli.write("k.toml", text)).known

    def result(verdict="fail", dtype="float16", n=5):
        made = Result(op="conv2d", dtype=dtype, params={"n": n, "pad": "SAME"}, verdict=verdict)
        mark(made, known)
        return made

    assert [r.known for r in (result(), result(n=4), result(dtype="float32"), result("pass"))] == [
        "tiling",
        *[None] * 3,
    ]
    assert gate.decide([result(), result("pass")], strict=True).code == 0
    assert gate.decide([result(n=4), result("pass")]).code == 1
    passes = [result("pass")] * 20
    assert stale(passes, known) == stale([*passes, result(n=4), result("unsupported")], known) == list(known)
    for spoiler in ("fail", "inconclusive"):
        assert stale([*passes, result(spoiler)], known) == []
    assert stale(passes[1:], known) == stale([result("pass", "float32")] * 20, known) == []
    assert stale(passes, known, ["conv2d", "conv3d"]) == []
    assert stale(passes, [known[0].model_copy(update={"dtype": ("float16", "bfloat16")})]) == []


@pytest.mark.slow
def test_known_failures_do_not_gate_the_command(cli):
    entries = [
        f'[[known]]\nop = "{op}"\nmode = "forward"\nreason = "about {op}"\n' for op in ("fake_quant", "elu", "lnr")
    ]
    cli.write("gradaudit.toml", "".join(['[run]\ndtypes = "float32"\nmodes = "forward"\n', *entries]))
    for flag in (["--dtype", "float64"], ["--rtol", 0.1]):
        assert "stale" not in cli("run", "elu", *flag, code=0).stdout
    done = cli("run", "fake_quant", "elu", code=0)
    assert "known in fake_quant: about fake_quant" in done.stdout
    assert "stale: the known failure of elu" in done.stdout and done.stdout.count("stale") == 1
    assert "a known failure names an unknown op 'lnr'; did you mean 'lrn'?" in done.stdout


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("pyproject.toml", "[tool.ruff]", "pyproject.toml has no [tool.gradaudit] table"),
        ("pyproject.toml", "tool = 3", "pyproject.toml has no [tool.gradaudit] table"),
        ("pyproject.toml", "tool.gradaudit = 3", "tool.gradaudit must be a table"),
        ("empty.toml", "# nothing yet", "has no settings and no ops"),
    ],
)
def test_a_config_that_says_nothing_does_not_audit_the_core_ops(cli, name, text, message):
    assert message in cli.refusal("run", "--config", cli.write(name, text).name)


def test_a_pyproject_is_discovered_by_its_table_and_not_by_its_words(cli, monkeypatch):
    cli.write("pyproject.toml", "[tool]\ngradaudit.run.seed = 4")
    monkeypatch.chdir(cli.write("inner/pyproject.toml", "tool = 3  # was [tool.gradaudit]").parent)
    assert flags.over_config(None, {}).seed == 4
