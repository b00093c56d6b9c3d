"""No exit code is 0 by mistake. Most of these use PyTorch, which starts sooner."""

import json
import re
import shlex
import shutil

import pytest

from gradaudit import parametrize
from tests.helpers import ROOT

pytest.importorskip("torch")
OPS = """
    import torch, gradaudit

    def sampler(draw):
        return gradaudit.Args(draw.tensor("x", (2,), 1, 2), draw.choice("cut", [False]))

    def square(x, cut):
        return x * (x.detach() if cut else x)

    class Forward(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x, cut: 2 * x)

        @staticmethod
        def backward(ctx, dy):
            raise NotImplementedError

    sound = gradaudit.op(square, name="sound", dtypes="float32")(sampler)
    flawed = gradaudit.op(square, name="flawed", dtypes="float32", fixed=[{}, {"cut": True}])(sampler)
    lacking = gradaudit.op(Forward.apply, name="lacking", dtypes="float32")(sampler)
"""
WORKFLOW = (ROOT / "docs/ci.md").read_text(encoding="utf-8")


def command(name, shard=None):
    line = re.search(rf"(?:run: |^ +)gradaudit ({name} .*)", WORKFLOW, re.MULTILINE)[1]
    return shlex.split(line.replace("${{ matrix.shard }}", str(shard)))


def shards(cli, op, cases=2):
    """The exit codes of the workflow's two audit jobs."""
    cli.write("ops.py", OPS)
    cli.write("gradaudit.toml", f'[run]\nops = ["ops.py::{op}"]\ncases = {cases}\njobs = 1')
    return [cli(*command("run", shard)).returncode for shard in (1, 2)]


def gate(cli):
    files = sorted(path.name for path in cli.folder.glob("shard-*.json"))
    return cli(*(word for given in command("report") for word in (files if "*" in given else [given]))).returncode


@pytest.mark.slow
def test_the_workflow_with_all_shards_one_lost_one_foreign_and_a_failure(cli):
    assert (shards(cli, "sound"), gate(cli)) == ([0, 0], 0)
    assert "**Verified:** sound" in (cli.folder / "summary.md").read_text()
    second = (cli.folder / "shard-2.json").rename(cli.folder / "aside.json")
    assert (gate(cli), cli.read("results.json")["complete"]) == (2, False)

    cli.write("ops.py", OPS.replace("x * (", "x.clone() * ("))
    cli(*command("run", 2), code=0)
    assert gate(cli) == 2
    second.replace(cli.folder / "shard-2.json")
    assert gate(cli) == 0

    assert (shards(cli, "flawed"), gate(cli)) == ([0, 1], 1)
    cli("report", "shard-1.json", "shard-2.json", code=0)


@pytest.mark.slow
def test_an_empty_shard_is_fine_and_an_op_with_no_backward_pass_is_not(cli):
    assert (shards(cli, "lacking", cases=1), gate(cli)) == ([2, 0], 2)
    assert cli.read("results.json")["complete"]


def test_value_passes_do_not_stand_in_for_gradients_behind_a_glob(cli):
    assert "no gradient was judged" in cli("run", "rfft3*", "--dtype", "float32", "--cases", 1, code=2).stderr


def test_two_ops_of_one_name_are_refused(cli):
    path = cli.write("twins.py", OPS.replace('name="sound", ', "").replace('name="flawed", ', ""))
    assert "two ops are named 'sampler': sound and flawed in" in cli.refusal("run", "twins.py")
    with pytest.raises(ValueError, match="two ops are named"):
        parametrize(str(path))


@pytest.mark.slow
def test_an_installed_op_is_not_hidden_by_a_built_in_one(cli):
    cli.write("site/plugin.py", OPS.replace('name="flawed"', 'name="torch.gelu"'))
    cli.write("site/plugin-1.dist-info/METADATA", "Name: plugin\nVersion: 1\n")
    cli.write("site/plugin-1.dist-info/entry_points.txt", "[gradaudit.ops]\nmine = plugin\n")
    assert "the built-in 'torch.gelu'" in cli.refusal("run", "torch.gelu", env={"PYTHONPATH": str(cli.folder / "site")})


@pytest.mark.slow
def test_resuming_keeps_only_what_the_same_code_versions_and_timeout_gave(cli):
    table = '[ops.{}]\ntarget = "{}"\ndtypes = "float32"\ninputs.x.shape = [2]\n'
    steady = table.format("steady", "torch:sin") + table.format("own", "kernel:f")
    cli.write("kernel.py", "import torch\nf = lambda x: x * x")
    cli.write("ops.toml", steady + table.format("moved", "torch:cos"))
    cli.write("ops.py", OPS)
    sweep = ["run", "ops.toml", "ops.py::sound", "--cases", 1, "--jobs", 1, "--out", "r.json", "--resume"]
    cli(*sweep, code=0)

    cli.write("kernel.py", "import torch\nf = lambda x: x * x.detach()")
    cli.write("ops.toml", steady + table.format("moved", "torch:tanh") + '[[known]]\nop = "own"\nreason = "r"')
    cli.write("ops.py", OPS + "    # edited")
    assert "1 of 4 cases are done.\n3 run again" in cli(*sweep, code=0).stderr
    assert "0 of 4 cases" in cli(*sweep, "--timeout", 50, code=0).stderr
    cli.write(
        "site/sitecustomize.py",
        "import sys\nif 'forkserver' in str(sys.orig_argv): import torch; torch.__version__ += '.1'",
    )
    assert "0 of 4 cases" in cli(*sweep, "--timeout", 50, env={"PYTHONPATH": str(cli.folder / "site")}, code=0).stderr


@pytest.mark.slow
def test_files_of_the_first_release_merge_gate_diff_and_replay(cli):
    shutil.copytree(ROOT / "examples", cli.folder / "examples")
    whole = json.loads((ROOT / "tests/data/results-v1.json").read_text())
    for index in (1, 2):
        part = {"settings": whole["settings"] | {"shard": [index, 2]}, "results": whole["results"][index - 1 :: 2]}
        cli.write(f"{index}.json", json.dumps(whole | part))
    cli("report", "1.json", "--gate", code=2)
    cli("report", "2.json", "1.json", "--gate", "--out", "all.json", code=1)
    assert "No regression" in cli("diff", ROOT / "tests/data/results-v1.json", "all.json", code=0).stdout

    # That release stored the pins of every op with each case.
    whole["results"][0]["case"]["pins"] = {"depth": "3"}
    (again,) = cli.results("replay", cli.write("pinned.json", json.dumps(whole)), code=1)
    assert (again["id"], again["reason"]) == (whole["results"][0]["id"], whole["results"][0]["reason"])
