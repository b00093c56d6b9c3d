"""The worker pool by itself. Each test runs in a process of its own, because a pool takes over its process."""

import subprocess
import sys
import textwrap

import pytest

from gradaudit.sweep.runners.capacity import default_jobs, gpu_jobs
from tests.helpers import environment

TASKS = """
import os, sys, time
import psutil
from gradaudit.sweep.runners import worker
from gradaudit.sweep.runners.pool import Pool, PoolOptions

def pid(_):
    return os.getpid()

hoard = []

def leak(_):
    hoard.append(b"x" * 400 * 2**20)
    return len(hoard)

def misbehave(how):
    if how == "exit":
        print("leaving", flush=True)
        os._exit(0)
    if how == "interrupt":
        raise KeyboardInterrupt
    if how == "flood":
        os.write(2, b"noise\\n" * 10**6 + b"the end\\n")
        os.abort()
    if how == "hang":
        time.sleep(100)
    return how

def place(_):
    import tensorflow as tf
    from gradaudit import frameworks

    halves = [tf.config.LogicalDeviceConfiguration()] * 2
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], halves)
    backend = frameworks.load("tensorflow")
    with backend.context.session(backend.context.device_for("cpu", worker.seat), False):
        time.sleep(0.3)  # long enough for both workers to get a share
        return os.getpid(), backend.context.device_of(tf.sin(tf.ones(2)))
"""


@pytest.fixture
def output(tmp_path):
    def run(script):
        (tmp_path / "tasks.py").write_text(TASKS)
        command = [sys.executable, "-c", "from tasks import *\n" + textwrap.dedent(script)]
        done = subprocess.run(command, cwd=tmp_path, env=environment(), capture_output=True, text=True, timeout=100)
        assert done.returncode == 0, done.stderr
        return done.stdout.splitlines()

    return run


def test_workers_are_replaced_after_their_share_of_tasks(output):
    assert output("""
        with Pool(PoolOptions([], 2, False), 1) as pool:
            print(len({answer for _, answer in pool.map(pid, range(6), 30)}))
    """) == ["3"]


@pytest.mark.slow
def test_a_worker_whose_memory_has_grown_is_replaced_and_no_task_is_lost(output):
    assert output("""
        with Pool(PoolOptions([], 100, False), 1) as pool:
            print(*sorted(answer for _, answer in pool.map(leak, range(7), 30)))
    """) == ["1 1 1 2 2 3 3"]


@pytest.mark.slow
def test_a_clean_exit_a_raised_interrupt_and_a_flood_of_output_each_cost_one_task(output):
    lines = output("""
        with Pool(PoolOptions([], 100, False), 2) as pool:
            answers = dict(pool.map(misbehave, ["exit", "fine", "interrupt", "flood", "also fine"], 1e12))
        for how in ("exit", "interrupt", "flood"):
            print(answers[how].cause.verdict, repr(answers[how].reason))
        print(answers["fine"], answers["also fine"])
    """)
    assert lines[0] == r"crash 'the worker exited in mid-case; its output ends:\nleaving'"
    assert lines[1].startswith("error 'KeyboardInterrupt")
    assert lines[2].startswith("crash") and "the end" in lines[2] and len(lines[2]) < 500
    assert lines[3] == "fine also fine"


def test_a_silent_hang_says_where_it_was(output):
    lines = output("""
        with Pool(PoolOptions([], 100, False), 1) as pool:
            print(pool.call(misbehave, "hang", 0.5).reason)
    """)
    assert lines[0] == "no answer within 0.5 s; it was in:"
    assert lines[1].endswith("in misbehave")


def test_a_pool_that_is_never_closed_leaves_no_process_behind(output, tmp_path):
    # Stands in for a slow import in the fork server.
    (tmp_path / "sitecustomize.py").write_text(
        "import sys, time\ntime.sleep(200 * ('forkserver' in sys.orig_argv[-1]))"
    )
    # The output ends only when every process that shares it has gone.
    assert output("""
        os.environ["PYTHONPATH"] = os.getcwd()
        Pool(PoolOptions([], 100, False), 1)
        print("left")
    """) == ["left"]


@pytest.mark.slow
def test_a_worker_that_is_killed_between_tasks_costs_none(output):
    assert output("""
        with Pool(PoolOptions([], 100, False), 1) as pool:
            for _ in range(4):
                psutil.Process(pool.call(pid, None, 30)).kill()
                time.sleep(0.4)
            print(pool.call(misbehave, "fine", 30))
    """) == ["fine"]


@pytest.mark.slow
def test_each_worker_keeps_to_a_device_of_its_own_and_hands_it_on(output):
    assert output("""
        with Pool(PoolOptions(["tensorflow"], 3, False), 2) as pool:
            places = {answer for _, answer in pool.map(place, range(12), 60)}
        print(len(places) == len(dict(places)) >= 4, *sorted({device for _, device in places}))
    """) == ["True cpu:0 cpu:1"]


@pytest.mark.parametrize(("name", "limit"), [("cpu.max", "50000 100000\n"), ("memory.max", f"{3 * 2**30}\n")])
def test_a_containers_share_limits_the_default_jobs(tmp_path, name, limit):
    (tmp_path / name).write_text(limit)
    assert default_jobs(tmp_path) == 1
    (tmp_path / name).write_text("max\n")
    assert default_jobs(tmp_path) == default_jobs(tmp_path / "no container")


@pytest.mark.parametrize(
    ("visible", "device", "jobs"),
    [(None, "gpu", 6), (None, "gpu:1", 11), ("1,2", "gpu", 8), ("2, 0", "gpu:1", 2), ("GPU-c", "gpu", 4)],
)
def test_the_fullest_gpu_limits_the_default_jobs(visible, device, jobs):
    assert gpu_jobs("0, GPU-a1, 5000\n1, GPU-b2, 24000\n2, GPU-c3, 9000\n", visible, device) == jobs


def test_gpu_memory_that_is_not_known_is_no_limit():
    assert gpu_jobs("", None, "gpu") == gpu_jobs("0, GPU-a1, [N/A]\n", None, "gpu") == 16
    assert 1 <= default_jobs(device="gpu") <= 16
