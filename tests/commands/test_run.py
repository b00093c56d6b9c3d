import csv
import io
import os
import re

import pytest

import gradaudit
from gradaudit import frameworks, reports
from gradaudit.model.result import Run
from tests.helpers import audit


@pytest.mark.slow
@pytest.mark.isolated
def test_lrn_in_float16(cli):
    done = cli("run", "lrn", "--dtype", "float16", "--out", "r.json", "--out", "r.CSV", code=0)
    assert done.stderr == ""
    assert re.search(r"lrn +float16 +reverse +20 pass", done.stdout)
    assert "Verified 20 gradient and 20 value cases on cpu" in done.stdout
    assert max(map(len, done.stdout.splitlines())) <= 80
    assert "\x1b" not in done.stdout

    stored = cli.read("r.json")
    gradients = [result for result in stored["results"] if result["mode"] == "reverse"]
    assert [result["verdict"] for result in gradients] == ["pass"] * 20
    assert max(result["max_error"] for result in gradients) < 0.005
    assert max(result["tolerance"] for result in gradients) < 0.05
    assert all(result["forward_seconds"] > 0 and result["backward_seconds"] > 0 for result in gradients)
    assert (stored["schema_version"], stored["complete"], stored["environment"]["device"]) == (1, True, "cpu")
    assert stored["environment"]["tensorflow"]["onednn"] in (True, False)
    rows = list(csv.DictReader(io.StringIO((cli.folder / "r.CSV").read_text())))
    assert [(row["id"], float(row["max_error"])) for row in rows] == [
        (r["id"], r["max_error"]) for r in stored["results"]
    ]
    assert sorted(path.name for path in cli.folder.iterdir()) == ["r.CSV", "r.json"]


def test_a_tight_tolerance_fails_and_names_the_entry(cli):
    done = cli(
        "run", "LRN", "--dtype", "FP16, half", "--mode", "reverse", "--cases", 2, "--tolerance", 1e-9, "-v", code=1
    )
    assert re.search(r"x\[\d, \d, \d, \d\] -> y\[.*\]: theoretical \S+, numerical \S+", done.stdout)
    assert "x[4,4,4,4] n=4" in done.stdout
    assert all(len(line) <= 80 for line in done.stdout.splitlines() if "gradaudit replay" not in line)


def test_a_large_case_replays_at_the_sizes_that_were_stored(cli):
    (first,) = audit("selu", "float16", cases=1, large=True)
    first.params["n"] = 130
    reports.write(Run({}, {}, [first]), cli.folder / "r.json")
    (again,) = cli.results("replay", "r.json", "--id", first.id, code=0)
    assert (again["params"], again["shapes"]["x"][-1]) == (first.params, 130)


def test_an_op_named_outright_with_nothing_judged_exits_2(cli):
    done = cli("run", "rfft3d", "elu", "--dtype", "float32", "--cases", 1, code=2)
    assert "nothing was judged for 'rfft3d'" in done.stderr
    assert "Not verified: 1 unsupported" in " ".join(done.stdout.split())


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["lnr"], "unknown op 'lnr'; did you mean 'lrn'?"),
        (["lrn", "--dtype", "flaot16"], "did you mean 'float16'?"),
        (["lrn", "--mode", "revers"], "did you mean 'reverse'?"),
        (["--tag", "cor"], "did you mean 'core'?"),
        (["lrn", "--cases", "0"], "cases must be from 1"),
        (["lrn", "--cases", "10000000000"], "100,000"),
        (["lrn", "--cases", "many"], "'--cases'"),
        (["lrn", "--dtyp", "half"], "--dtype"),
        (["lrn", "--out", "missing/r.json"], "cannot write missing/r.json"),
        (["lrn", "--out", "r.jsno"], "did you mean '.json'?"),
        (["lrn", "--tolerance", "nan"], "finite"),
        (["lrn", "--set", "depth"], "NAME=VALUE"),
        (["lrn", "--shard", "3/2"], "I/N"),
        (["lrn", "--resume"], "--out"),
        (["absent.py"], "absent.py: no such file"),
        (["lrn", "--set", "dept=3"], "did you mean 'depth'?"),
        (["lrn", "--set", "depth=1000000000"], "limit of 134,217,728 elements"),
    ],
)
def test_bad_usage_is_one_line(cli, args, message):
    assert message in cli.refusal("run", *args)


def test_without_a_gpu_it_does_not_fall_back(cli):
    if frameworks.load("tensorflow").context.count("gpu"):
        pytest.skip("there is a GPU")
    assert "sees no GPU" in cli.refusal("run", "lrn", "--device", "gpu", "--out", "r.json")
    assert not list(cli.folder.iterdir())


@pytest.mark.slow
def test_version_help_and_list_import_no_framework(cli):
    assert cli("--version", code=0).stdout == f"gradaudit {gradaudit.__version__}\n"
    for args, absent in (
        (["--help"], "tensorflow|pandas|numpy"),
        (["list"], "tensorflow|torch|jax|keras|pandas|ml_dtypes"),
    ):
        imports = cli(*args, env={"PYTHONPROFILEIMPORTTIME": "1"}, extras=True, code=0).stderr
        assert not re.search(rf"\| +({absent})$", imports, re.MULTILINE)
    assert re.search(r"lrn +f16 bf16 f32 +core", cli("list", "--tag", "core", code=0).stdout)


@pytest.mark.slow
def test_a_terminal_gets_a_progress_bar_and_no_color_is_obeyed(cli):
    pty = pytest.importorskip("pty")
    ours, theirs = pty.openpty()
    env = {"NO_COLOR": "1", "TERM": "xterm-256color"}
    process = cli.start("run", "elu", "--dtype", "float32", "--cases", 2, stdout=theirs, stderr=theirs, env=env)
    os.close(theirs)
    screen = b""
    with pytest.raises(OSError), open(ours, "rb", buffering=0) as terminal:
        while chunk := terminal.read(4096):
            screen += chunk
        raise OSError("closed")  # Linux raises at the end, and macOS does not
    assert process.wait() == 0
    assert b"4/4" in screen
    assert not re.search(rb"\x1b\[[0-9;]*(3[1-6]|9[1-6])m", screen)
