"""`gradaudit compare` on real launches."""

import json
import re
import shlex
import shutil
import signal
import sys
import time

import psutil
import pytest

from tests.helpers import ROOT, Cli, strict_json
from tests.steps.ranks import LOOPBACK, environments, torchrun

pytest.importorskip("torch")
JOB = str(ROOT / "tests/data/job.py")


def alone(*words):
    return shlex.join([sys.executable, JOB, *words])


def on_two(*words):
    """With no launcher, which would only add its own start."""
    ranks = [shlex.join(["env", *(f"{k}={v}" for k, v in env.items())]) + f" {alone(*words)}" for env in environments()]
    return " & ".join(ranks)


def flat(done):
    return " ".join((done.stdout + done.stderr).split())


def assert_all_gone(cli):
    pids = [int(path.stem) for path in cli.folder.glob("*.pid")]
    assert pids and not [pid for pid in pids if psutil.pid_exists(pid) and psutil.Process(pid).status() != "zombie"]
    assert not (cli.folder / "checkpoint.pt").exists()


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("compare"))
    cli("compare", "--record", "plain", alone(), code=0, extras=True)
    return cli.folder / "plain"


def verdicts(cli, *args, code):
    return {result["op"]: result for result in cli.results("compare", *args, code=code, extras=True, env=LOOPBACK)}


@pytest.mark.slow
@pytest.mark.parametrize("way", ["fsdp", "pipeline"])
def test_shards_and_stages_are_put_together(cli, plain, way):
    results = verdicts(cli, on_two(way), plain, code=0)
    assert sorted(results) == ["0.bias", "0.weight", "2.down.weight", "2.up.bias", "2.up.weight", "3.bias", "3.weight"]


@pytest.mark.slow
def test_torchrun_with_a_closure_agrees_and_leaves_nothing_behind(cli, plain):
    results = verdicts(cli, plain, shlex.join([*torchrun(), JOB, "ddp", "accumulate", "closure"]), code=0)
    assert len(results) == 7 and max(each["gradients"][name]["resolution"] for name, each in results.items()) < 1e-3
    assert_all_gone(cli)


@pytest.mark.slow
def test_a_missing_all_reduce_is_named_where_the_runs_part(cli, plain):
    done = cli("compare", plain, on_two("tensor", "faulty"), "--out", "out.json", code=1, extras=True)
    assert re.search(r"first part at 0\.\w+, after 2\.up\.\w+, which agrees", flat(done))
    assert "copies in B have different gradients" in flat(done)
    failed = [result["op"] for result in cli.read("out.json")["results"] if result["verdict"] != "pass"]
    assert sorted(failed) == ["0.bias", "0.weight"]
    cli("report", "out.json", "--gate", "--out", "out.html", code=1)
    assert "first part at" in (cli.folder / "out.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_two_machines_record_into_one_folder(cli, plain):
    machines = [
        cli.start("compare", "--record", "b", alone("ddp", "faulty"), env=e, extras=True) for e in environments()
    ]
    assert [(machine.communicate(timeout=200), machine.returncode)[1] for machine in machines] == [0, 0]
    assert "their mean is A's" in verdicts(cli, plain, "b", code=1)["3.bias"]["reason"]
    cli.write("known.toml", '[[known]]\nop = "*"\npattern = "ranks-differ"\nreason = "local SGD"')
    cli("compare", plain, "b", "--config", "known.toml", code=0)
    assert "holds a record already" in cli.refusal("compare", "--record", "b", alone())
    (cli.folder / "b/plain/rank-1.json").unlink()
    assert "has 1 of 2 ranks" in cli.refusal("compare", plain, "b")


@pytest.mark.slow
def test_the_noise_of_mixed_precision_is_measured_and_hides_no_fault(cli, plain):
    verdicts(cli, plain, alone("autocast"), code=0)
    results = verdicts(cli, plain, alone("autocast", "accumulate", "faulty"), code=1)
    assert results.pop("3.bias")["verdict"] != "pass"  # two numbers give no sure measure of their noise
    for result in results.values():
        assert result["diagnosis"]["patterns"] == ["factor"] and "micro-batches of B" in result["reason"]


@pytest.mark.slow
def test_a_later_step(cli):
    results = verdicts(cli, alone(), alone("late"), "--step", 3, code=1)
    assert [name for name, result in results.items() if result["verdict"] != "pass"] == ["0.weight"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("word", "words"), [("other-seed", "other weights"), ("other-data", "other data"), ("dropout", "random numbers")]
)
def test_runs_that_cannot_be_compared_fail_no_weight(cli, plain, word, words):
    done = cli("compare", plain, alone(word), code=2, extras=True)
    assert words in " ".join(done.stderr.split()) and "7 inconclusive" in flat(done)


@pytest.mark.slow
def test_a_rank_that_raises_is_quoted(cli, plain):
    done = cli("compare", plain, shlex.join([*torchrun(), JOB, "raises"]), code=2, extras=True, env=LOOPBACK)
    assert "ValueError: no such shard" in done.stderr and "B exited with 1" in done.stderr
    assert_all_gone(cli)


@pytest.mark.slow
@pytest.mark.parametrize("ending", ["timeout", "interrupt"])
def test_no_process_is_left(cli, plain, ending):
    sleeper = "import os, time; os.setsid(); open(f'{os.getpid()}.pid', 'w'); time.sleep(600)"
    command = f"{shlex.join([sys.executable, '-c', sleeper])} & sleep 600"
    process = cli.start("compare", plain, command, "--timeout", 5 if ending == "timeout" else 600)
    while ending == "interrupt" and process.poll() is None:
        if any(cli.folder.glob("*.pid")):
            process.send_signal(signal.SIGINT)
        time.sleep(0.2)
    _, said = process.communicate(timeout=60)
    assert (process.returncode, "--timeout" in said) == ((2, True) if ending == "timeout" else (130, False))
    assert_all_gone(cli)


@pytest.mark.slow
def test_a_weight_that_cannot_be_matched_is_no_pass(cli, plain):
    path = shutil.copytree(plain, cli.folder / "less") / "plain/rank-0.json"
    record = json.loads(path.read_text())
    path.write_text(json.dumps(record | {"pieces": record["pieces"][1:]}))
    assert "only A trains" in verdicts(cli, plain, "less", code=2)["0.weight"]["reason"]
    path.write_text(json.dumps(record | {"version": 2}))
    assert "has version 2" in cli.refusal("compare", plain, "less")
    path.write_text("{")
    assert "cut short" in cli.refusal("compare", plain, "less")


def test_a_record_of_version_1_opens(cli):
    record = ROOT / "tests/data/record-v1"
    assert len(cli.results("compare", record, record, code=0)) == 7


@pytest.mark.parametrize(
    ("args", "words"),
    [
        (["python", "a.py", "b.py"], "each in quotes"),
        (["true", "true"], "ended before step 1"),
        (["true", " "], "B is empty"),
        (["true", "true", "--step", 0], "--step takes"),
        ([".", "."], "holds no record"),
    ],
)
def test_bad_arguments(cli, args, words):
    assert words in cli.refusal("compare", *args)


KERAS = """
    import os, sys
    os.environ["KERAS_BACKEND"], batch, steps = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    import keras, numpy as np

    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(4, "tanh"), keras.layers.Dense(2)])
    model.compile(keras.optimizers.Adam(gradient_accumulation_steps=steps), keras.losses.MeanSquaredError("sum"))
    model.fit(np.random.randn(8, 3), np.random.randn(8, 2), batch_size=batch, shuffle=False, verbose=0)
"""
OPTAX = """
    import sys, jax, optax

    pieces, x = int(sys.argv[1]), jax.random.normal(jax.random.key(0), (8, 3))
    params, optimiser = {"dense": {"w": x[:3].T, "b": x[4]}}, optax.MultiSteps(optax.adam(0.1), pieces)
    state = optimiser.init(params)

    @jax.jit
    def step(params, state, x):
        grads = jax.grad(lambda p, x: jax.numpy.tanh(x @ p["dense"]["w"] + p["dense"]["b"]).sum())(params, x)
        updates, state = optimiser.update(grads, state, params)
        return optax.apply_updates(params, updates), state

    for rows in x.reshape(pieces, -1, 3):
        params, state = step(params, state, rows)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("needs", "script", "a", "b"),
    [("tensorflow", KERAS, "tensorflow 4 2", "tensorflow 2 4"), ("optax", OPTAX, "1", "2")],
    ids=["keras", "optax"],
)
def test_a_summed_loss_whose_micro_batches_are_averaged(cli, needs, script, a, b):
    pytest.importorskip(needs)
    start = shlex.join([sys.executable, str(cli.write("train.py", script))])
    done = cli("compare", f"{start} {a}", f"{start} {b}", "--format", "json", code=1, extras=needs == "optax")
    results = strict_json(done.stdout)["results"]
    assert len(results) >= 2 and all("is 0.5 times that in A" in result["reason"] for result in results)


@pytest.mark.slow
def test_the_example_fails_as_its_page_says_and_passes_once_mended(cli):
    page, source = ((ROOT / name).read_text(encoding="utf-8") for name in ("docs/compare.md", "examples/two_ranks.py"))
    cli.write("examples/two_ranks.py", source)
    cli("compare", "--record", "one", shlex.join([sys.executable, "examples/two_ranks.py"]), code=0, extras=True)

    def on_two_ranks(code):
        command = shlex.join([*torchrun(), "examples/two_ranks.py"])
        return flat(cli("compare", "one", command, code=code, extras=True, env=LOOPBACK))

    screen = on_two_ranks(1)
    shown = page.partition('two_ranks.py"\n')[2].partition("```")[0]
    assert all(" ".join(part.split()) in screen for part in shown.split("..."))
    old, new = (re.search(rf"^\{sign}(    .*)", page, re.MULTILINE)[1] for sign in "-+")
    cli.write("examples/two_ranks.py", source.replace(old, new))
    assert "5 pass" in on_two_ranks(0)
