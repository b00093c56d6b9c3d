"""The command on a GPU, and whatever would spoil this process's own."""

import subprocess
import sys

import pytest

from tests.helpers import ROOT, environment

pytestmark = [pytest.mark.gpu, pytest.mark.isolated]
FLAGS = ["--device", "gpu", "--mode", "reverse"]
OUT_OF_RANGE = """
import torch
import gradaudit

def out_of_range(x):
    return x[torch.tensor([1000], device=x.device)]

def vector(draw):
    return gradaudit.Args(draw.tensor("x", (draw.int("n", 3, 3),)))

guilty = gradaudit.op(out_of_range, name="guilty")(vector)
innocent = gradaudit.op(torch.sin, name="innocent")(vector)
"""


def by_op(results):
    return {(result["op"], result["verdict"]) for result in results}


def test_workers_that_were_forked_after_the_import_can_use_the_gpu(f, cli):
    op = "softmax" if f.name == "tensorflow" else f"{f.name}.softmax"
    flags = [*FLAGS, "--dtype", "float32", "--cases", 4, "--jobs", 2]
    results = cli.results("run", op, *flags, env={"GRADAUDIT_START_METHOD": "forkserver"}, extras=True, code=0)
    assert [(result["verdict"], result["device"][:3]) for result in results] == [("pass", "gpu")] * 4


def test_the_triton_example_passes_in_spawned_workers(triton, cli):
    flags = [*FLAGS, "--cases", 2, "--jobs", 1]
    example, env = ROOT / "examples/triton_softmax.py", {"GRADAUDIT_START_METHOD": "spawn"}
    assert by_op(cli.results("run", example, *flags, env=env, extras=True, code=0)) == {("triton_softmax", "pass")}


def test_an_illegal_access_costs_one_case_and_atomics_are_judged(triton, cli):
    flags = [*FLAGS, "--dtype", "float32", "--cases", 1, "--jobs", 1]
    results = cli.results("run", ROOT / "tests/gpu/triton_ops.py", *flags, extras=True, code=1)
    assert [(r["op"], r["verdict"]) for r in results] == [("illegal", "crash"), ("atomic", "pass"), ("tail", "fail")]
    assert "illegal memory access" in results[0]["reason"]
    assert results[0]["params"] == {"rows": 3}


def test_a_device_side_assert_ends_a_sweep_in_process(torch, cli):
    cli.write("ops.py", OUT_OF_RANGE)
    done = cli("run", "ops.py", *FLAGS, "--dtype", "float32", "--in-process", "--out", "r.json", extras=True)
    assert done.returncode and "does not work in this process" in " ".join(done.stderr.split())
    assert by_op(cli.read("r.json")["results"]) == {("guilty", "crash")}


def test_check_gives_a_crash_and_then_refuses_the_device(torch, cli):
    cli.write("ops.py", OUT_OF_RANGE)
    script = """
from ops import *
x = torch.ones(3)
result = gradaudit.check(out_of_range, x, device="gpu")
print(result.verdict, "device-side assert" in result.reason, gradaudit.check(torch.sin, x).verdict)
gradaudit.check(torch.sin, x, device="gpu")
"""
    command = [sys.executable, "-c", script]
    done = subprocess.run(command, cwd=cli.folder, env=environment(True), capture_output=True, text=True, timeout=120)
    assert done.stdout.splitlines()[-1:] == ["crash True pass"], done.stderr
    assert "gpu does not work in this process" in done.stderr
