import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from tests.helpers import Cli, environment

pytestmark = [pytest.mark.isolated, pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")]

HAZARDS = """
    import ctypes, os, sys, time
    import tensorflow as tf
    import gradaudit

    time.sleep(float(os.environ.get("LOADING", 0)))

    def kernel(x, fate):
        if fate == "abort":
            return tf.signal.rfft(x, [0])
        if fate == "segfault":
            print("last words", file=sys.stderr)
            ctypes.string_at(0)
        if fate == "hang" and not os.path.exists("cured"):
            open("hanging", "w").close()
            ctypes.PyDLL(None).sleep(1000)  # holds the GIL
        return tf.sin(x)

    def define(name, *fates):
        def sampler(draw):
            return gradaudit.Args(draw.tensor("x", (4,)), draw.choice("fate", ["fine", "abort", "segfault", "hang"]))

        return gradaudit.op(kernel, name=name, dtypes=["float32"], fixed=[{"fate": fate} for fate in fates])(sampler)

    mixed = define("mixed", "fine", "abort", "fine", "segfault", "hang", "fine")
    stuck = define("stuck", "fine", "fine", "fine", "hang", "fine", "fine")
"""
MIXED = ["run", "hazards.py::mixed", "--cases", 6, "--timeout", 5]


def wait_until(condition, seconds=90):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_blame_is_exact(results):
    assert [result["verdict"] for result in results] == ["pass", "crash", "pass", "crash", "timeout", "pass"]
    assert [result["params"]["fate"] for result in results[3:5]] == ["segfault", "hang"]
    assert "SIGABRT" in results[1]["reason"]
    assert all(words in results[3]["reason"] for words in ("SIGSEGV", "last words", "hazards.py"))
    assert all(words in results[4]["reason"] for words in ("no answer within", "hazards.py", "in kernel"))


def essence(results):
    return [[result[key] for key in ("id", "params", "verdict", "max_error", "worst")] for result in results]


@pytest.mark.slow
def test_a_crash_or_hang_is_blamed_on_its_own_case(cli):
    cli.write("hazards.py", HAZARDS)
    assert_blame_is_exact(cli.results(*MIXED, "--jobs", 2, code=1))


@pytest.mark.slow
def test_a_spawned_worker_is_replaced_and_its_loading_is_not_charged_to_the_next_case(cli):
    cli.write("hazards.py", HAZARDS)
    slow = {"LOADING": "3.5", "GRADAUDIT_START_METHOD": "spawn"}
    results = cli.results(*MIXED[:2], "--cases", 3, "--timeout", 3, "--jobs", 1, env=slow, code=1)
    assert [result["verdict"] for result in results] == ["pass", "crash", "pass"]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_sweep_leaves_no_worker_and_resumes(cli, number):
    cli.write("hazards.py", HAZARDS)
    command = ["run", "hazards.py::stuck", "--cases", 6, "--jobs", 1, "--out", "r.json"]
    process = cli.start(*command)
    journal = cli.folder / "r.json.partial"
    wait_until(lambda: (cli.folder / "hanging").exists() and journal.read_text().count("\n") == 3)
    workers, finished = psutil.Process(process.pid).children(recursive=True), journal.read_text()
    process.send_signal(number)
    _, stderr = process.communicate(timeout=60)
    wait_until(lambda: not any(map(is_alive, workers)), 20)
    if number != signal.SIGKILL:
        assert (process.returncode, stderr) == (128 + number, "Interrupted. Add --resume to continue.\n")
        assert (cli.read("r.json")["complete"], len(cli.read("r.json")["results"])) == (False, 3)
    if number != signal.SIGTERM:
        (cli.folder / "cured").touch()
        assert "3 of 6 cases are done" in cli(*command, "--resume", code=0).stderr
        stored = cli.read("r.json")
        assert (stored["complete"], len(stored["results"]), journal.exists()) == (True, 6, False)
        assert all(repr(result["seconds"]) in finished for result in stored["results"][:3])


SLOW_START = """
    import os, signal, sys, time

    if "--multiprocessing-fork" in sys.argv:
        os.mkdir(f"seen/{os.getpid()}")
        if signal.SIGINT not in signal.pthread_sigmask(signal.SIG_BLOCK, []):
            open("exposed", "w").close()
        time.sleep(0.7 * (len(os.listdir("seen")) - 1))
"""


@pytest.fixture
def slow_start(cli):
    """An environment in which each spawned worker is slower to start than the one before it."""
    cli.write("site/sitecustomize.py", SLOW_START)
    (cli.folder / "seen").mkdir()
    return {"GRADAUDIT_START_METHOD": "spawn", "PYTHONPATH": str(cli.folder / "site")}


def test_ctrl_c_does_not_reach_workers_that_are_starting(cli, slow_start):
    process = cli.start("run", "lrn", "--jobs", 3, env=slow_start, start_new_session=True)
    wait_until(lambda: len(os.listdir(cli.folder / "seen")) == 3)
    os.killpg(process.pid, signal.SIGINT)  # as a terminal does
    assert (process.communicate(timeout=60)[1], process.returncode) == ("Interrupted.\n", 130)
    assert not (cli.folder / "exposed").exists()


def test_a_run_that_ends_while_workers_are_starting_prints_only_its_error(cli, slow_start):
    cli.write("broken.py", "import signal\nsignal.signal(signal.SIGTERM, signal.SIG_IGN)\n1 / 0\n")
    assert "ZeroDivisionError" in cli.refusal("run", "broken.py", "--jobs", 5, env=slow_start)


SWEEP = ["run", "softmax", "elu", "--dtype", "float16", "--cases", 12]


@pytest.fixture(scope="module")
def whole(tmp_path_factory, compiled):
    """The sweep's results from one worker."""
    return essence(Cli(tmp_path_factory.mktemp("whole")).results(*SWEEP, "--jobs", 1, code=0))


@pytest.mark.slow
def test_results_do_not_depend_on_how_the_work_is_split(cli, whole):
    assert essence(cli.results("run", "elu", *SWEEP[3:], "--in-process", code=0)) == whole[24:]
    for index in (1, 2):
        cli(*SWEEP, "--jobs", 2, "--shard", f"{index}/2", "--out", f"{index}.json", code=0)
    assert essence(cli.results("report", "2.json", "1.json", code=0)) == whole


@pytest.fixture
def cluster(tmp_path_factory):
    """A real scheduler and two workers on loopback, in a folder that has none of the user's files."""
    distributed = pytest.importorskip("distributed")
    folder = tmp_path_factory.mktemp("cluster")

    def start(*args):
        command = [sys.executable, "-m", "dask", *args, "--host", "127.0.0.1", "--scheduler-file", "scheduler.json"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "env": environment()}
        return psutil.Popen([*command, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"], cwd=folder, **quiet)

    processes = [start("scheduler", "--port", "0")]
    processes += [start("worker", "--nthreads", "1", *extra) for extra in ([], ["--no-nanny"])]
    try:
        with distributed.Client(scheduler_file=str(folder / "scheduler.json"), timeout=60) as client:
            client.wait_for_workers(2, 60)
            address = client.scheduler.address
        yield address, processes[2]
    finally:
        for process in filter(is_alive, processes):
            for victim in [*process.children(recursive=True), process]:
                victim.kill()


@pytest.mark.slow
def test_a_dask_cluster_gives_the_same_results_and_survives_a_lost_worker(cli, cluster, whole):
    address, worker = cluster
    cli.write("hazards.py", HAZARDS)
    assert_blame_is_exact(cli.results(*MIXED, "--scheduler", address, code=1))

    process = cli.start(*SWEEP, "--scheduler", address, "--out", "r.json")
    journal = cli.folder / "r.json.partial"
    wait_until(lambda: journal.exists() and journal.read_text().count("\n") >= 5)
    worker.kill()
    process.communicate(timeout=200)
    assert process.returncode == 0
    assert essence(cli.read("r.json")["results"]) == whole
