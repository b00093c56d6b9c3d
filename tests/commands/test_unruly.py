"""Ops that meddle with their process, and runs that meet each other."""

import signal
import sys

import psutil
import pytest

from tests.commands.test_isolation import is_alive, wait_until
from tests.helpers import strict_json

pytest.importorskip("torch")
pytestmark = [
    pytest.mark.isolated,
    pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's signals and C library"),
]
OPS = """
    import ctypes, functools, os, subprocess, sys, time
    import torch, gradaudit

    HOME = os.getcwd()
    os.chdir("elsewhere")

    def define(name, deed):
        target = lambda x: (deed(), x.sin())[1]
        return gradaudit.op(target, name=name, dtypes="float32")(lambda draw: gradaudit.Args(draw.tensor("x", (2,))))

    @functools.cache
    def start():
        for is_daemon in (False, True):
            child = subprocess.Popen(["sleep", "600"], start_new_session=is_daemon)
            with open(f"{HOME}/children", "a") as file:
                print(child.pid, file=file)

    def wait():
        while os.path.exists(f"{HOME}/hold"):
            open(f"{HOME}/waiting", "w").close()
            time.sleep(0.05)

    OPS = [
        define("closes", lambda: (sys.stdout.close(), sys.stderr.close())),
        define("prints", lambda: (print("python"), os.write(1, b"descriptor"), ctypes.CDLL(None).printf(b"c"))),
        define("moves", lambda: os.chdir(f"{HOME}/elsewhere")),
        define("starts", start),
        define("exits", lambda: sys.exit(0)),
        define("waits", wait),
    ]
"""


@pytest.fixture
def cli(cli):
    cli.write("ops.py", OPS)
    (cli.folder / "elsewhere").mkdir()
    return cli


@pytest.mark.slow
@pytest.mark.parametrize("where", [["--in-process"], ["--jobs", 1]], ids=["in-process", "worker"])
def test_nothing_that_an_op_does_misplaces_output_or_outlives_the_command(cli, where):
    done = cli("run", "ops.py", *where, "--cases", 1, "--format", "json", "--out", "r.json", code=2)
    results = strict_json(done.stdout)["results"]
    assert {r["op"]: r["reason"][:13] for r in results if r["verdict"] != "pass"} == {"exits": "SystemExit: 0"}
    assert (cli.read("r.json")["results"], list((cli.folder / "elsewhere").iterdir())) == (results, [])
    children = set(map(int, (cli.folder / "children").read_text().split()))
    wait_until(lambda: not any(p.pid in children and is_alive(p) for p in psutil.process_iter()), 10)


@pytest.mark.slow
def test_an_ops_child_ends_with_a_command_that_is_killed(cli):
    cli.write("hold", "")
    command = cli.start("run", "ops.py::starts", "ops.py::waits", "--cases", 1, "--jobs", 1)
    wait_until((cli.folder / "waiting").exists)
    child, daemon = (psutil.Process(int(pid)) for pid in (cli.folder / "children").read_text().split())
    command.kill()
    daemon.kill()
    wait_until(lambda: not is_alive(child), 10)


@pytest.mark.slow
def test_a_second_run_is_refused_and_an_interrupted_one_leaves_whole_results_alone(cli):
    outputs = ["n" * 250 + ".json", "r.xml"]
    sweep = ["run", "ops.py::moves", "ops.py::waits", "--cases", 1, "--jobs", 1, "--out", outputs[0], "--out", "r.xml"]
    cli(*sweep, code=0)
    before = [(cli.folder / name).read_text() for name in outputs]

    hold = cli.write("hold", "")
    rerun = cli.start(*sweep)
    wait_until(lambda: (cli.folder / "waiting").exists() and any(p.read_text() for p in cli.folder.glob("*.partial")))
    assert "another gradaudit is writing r.xml" in cli.refusal("run", "elu", "--out", "r.xml")
    rerun.send_signal(signal.SIGINT)
    assert "r.xml is from an earlier run, and was left as it was" in rerun.communicate(timeout=60)[1]
    assert [(cli.folder / name).read_text() for name in outputs] == before

    hold.unlink()
    assert "1 of 2 cases are done" in cli(*sweep, "--resume", code=0).stderr
