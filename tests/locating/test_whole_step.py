"""`gradaudit locate` follows a PyTorch script through its whole step, and never exits 0 where it has not looked."""

import re
import shlex
import subprocess

import numpy as np
import pytest

from tests.helpers import environment, strict_json
from tests.locating.loop_faults import LOOPS, assert_named, at, each_fault
from tests.steps.ranks import LOOPBACK, torchrun

pytest.importorskip("torch")


@pytest.fixture
def locate(cli):
    cli.write("loops.py", LOOPS)
    return lambda *args, code: cli("locate", *args, code=code, extras=True, loaded=("torch", "torch._dynamo"))


@pytest.mark.slow
@each_fault
def test_a_fault_is_named_and_its_sound_form_passes(cli, name, flags, words):
    assert_named(cli, name, flags, words, loaded=("torch", "torch._dynamo"))


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("through_python", "may come back here"),
        ("through_math", "may come back here"),
        ("through_numpy", "may come back here"),
        ("between_layers", "may come back here"),
        ("scripted", "TorchScript"),
        ("idle_optimiser", "before its turn"),
        ("once", "cannot be run alone"),
        ("leaves", "os._exit"),
        ("starts_anew", "start anew"),
    ],
)
def test_what_was_not_looked_at_exits_2(locate, name, words):
    done = locate("loops.py", "--", name, code=2)
    assert words in " ".join((done.stdout + done.stderr).split())


@pytest.mark.slow
def test_numbers_that_only_leave_for_a_log_are_no_gap(locate):
    locate("loops.py", "--", "logged", code=0)


@pytest.mark.slow
def test_a_known_fault_hides_no_weight_without_a_gradient(locate, cli):
    cli.write("meant.toml", '[[known]]\nop = "Reversed"\nreason = "meant"')
    command = "loops.py", "--config", "meant.toml", "--", "behind_a_known_fault"
    locate(*command, code=0)
    assert "first.weight, first.bias, and no gradient" in " ".join(locate(*command, "faulty", code=1).stdout.split())


def test_a_script_does_not_get_to_save_and_its_log_is_flushed(locate, cli):
    assert "about to save" in " ".join(locate("loops.py", "--", "saves", code=2).stdout.split())
    assert (cli.folder / "log.txt").read_text() == "begun" and not (cli.folder / "checkpoint.pt").exists()


@pytest.mark.slow
def test_the_step_of_a_nan_can_be_audited_by_the_printed_command(locate):
    screen = locate("-m", "loops", "--step", "nonfinite", "--", "late_nan", "faulty", code=1).stdout
    command = shlex.split(re.search(r"^  gradaudit locate (.*)", screen, re.MULTILINE)[1])
    assert command[:4] == ["-m", "loops", "--step", "4"]
    assert at("# the root") in locate(*command, code=1).stdout


def test_a_step_that_never_comes(locate):
    assert "after 6 steps" in locate("loops.py", "--step", 7, "--", "gan", code=2).stderr
    for step in ("-1", "1-2"):
        assert "--step takes" in locate("loops.py", "--step", step, code=2).stderr
    assert "no such module" in locate("-m", "nowhere.train", code=2).stderr


@pytest.mark.slow
def test_the_printed_lines_declare_a_stop_as_meant(locate, cli):
    screen = locate("loops.py", "--", "teacher", "faulty", code=1).stdout
    cli.write("meant.toml", re.search(r"  \[\[known]]\n(  .*\n){3}", screen)[0])
    locate("loops.py", "--config", "meant.toml", "--", "teacher", "faulty", code=0)


def test_only_says_what_it_left_out(locate):
    assert "--only left out 3" in locate("loops.py", "--only", "first", "--", "gan", "faulty", code=0).stdout


def test_the_reports_show_the_tree_and_the_gaps_and_gate_alike(locate, cli):
    locate("loops.py", "--out", "out.json", "--", "once", code=2)
    cli("report", "out.json", "--gate", "--out", "out.html", "--out", "out.md", code=2)
    for name in ("out.html", "out.md"):
        page = (cli.folder / name).read_text(encoding="utf-8")
        assert "── Scale  not audited" in page and "No case was left unverified" not in page


@pytest.mark.slow
def test_a_file_that_is_not_ours_is_kept(locate, cli):
    np.savez(cli.folder / "Cube.npz", mine=[1])
    for _ in range(2):
        locate("loops.py", "--save", ".", "--", "gan", "faulty", code=1)
    assert {path.name for path in cli.folder.glob("*.npz")} == {"Cube.npz", "Cube-2.npz"}
    assert list(np.load(cli.folder / "Cube.npz")) == ["mine"]


RANKS = """
    import sys, torch, torch.distributed as dist

    dist.init_process_group("gloo")

    class Shared(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())

        @staticmethod
        def backward(ctx, dy):
            dist.all_reduce(dy := dy.clone())
            return dy

    class Twice(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, dy: (2 + dist.get_rank()) * dy)

    layer = torch.nn.Linear(2, 2)
    while "nonfinite" in sys.argv:
        (layer(torch.ones(3, 2)) * (1 - dist.get_rank())).square().sum().sqrt().backward()
        dist.all_reduce(layer.weight.grad)
    wrap = torch.nn.parallel.DistributedDataParallel
    if "sharded" in sys.argv:
        from torch.distributed.fsdp import fully_shard as wrap
    Twice.apply(Shared.apply(wrap(layer)(torch.ones(3, 2)))).sum().backward()
"""


def on_two_ranks(cli, *args, flags=()):
    command = [
        *torchrun(),
        "-m",
        "gradaudit",
        "locate",
        cli.write("ranks.py", RANKS),
        *flags,
        "--format",
        "json",
        "--",
        *args,
    ]
    env = environment(extras=True) | LOOPBACK
    return subprocess.run(command, cwd=cli.folder, env=env, capture_output=True, text=True, timeout=300)


@pytest.mark.slow
def test_two_ranks_give_one_report_and_run_no_collective_alone(cli):
    results = {result["op"]: result for result in strict_json(on_two_ranks(cli, "whole").stdout)["results"]}
    assert results["Twice"]["verdict"] == "fail" and results["Twice"]["reason"].startswith("on rank 1")
    assert results["Shared"]["verdict"] == "inconclusive" and "communicates" in results["Shared"]["reason"]


@pytest.mark.slow
def test_a_nan_on_one_rank_is_reported_while_the_other_waits_in_a_collective(cli):
    (result,) = strict_json(on_two_ranks(cli, "nonfinite", flags=["--step", "nonfinite"]).stdout)["results"]
    assert (result["verdict"], result["op"]) == ("fail", "SqrtBackward0")


@pytest.mark.slow
def test_sharded_weights_are_refused(cli):
    done = on_two_ranks(cli, "sharded")
    assert done.returncode and "sharded weights, as in FSDP" in done.stderr
