"""`gradaudit locate` on scripts that know nothing of it."""

import re
import shlex
import signal
import time
from importlib.util import find_spec

import pytest

from tests.helpers import ROOT

needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="no PyTorch")

STOPPING = """
    import atexit, os, sys, time
    import torch
    from torch import nn

    class Gate(nn.Module):
        def forward(self, x):
            if "slow" in sys.argv and x.dtype == torch.float64:
                open("auditing", "w").close()
                time.sleep(60)
            return x * torch.sigmoid(x).detach()

    atexit.register(lambda: open("saved", "w").close())
    print("arguments:", sys.argv[1:])
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(3, 3), Gate(), nn.Linear(3, 1))
    try:
        model(torch.randn(4, 3)).square().mean().backward()
        open("stepped", "w").close()
    finally:
        open("finally", "w").close()
"""


def printed_command(screen):
    return shlex.split(re.search(r"^  (gradaudit .*)", screen, re.MULTILINE)[1])[1:]


def files(cli):
    return {path.name for path in cli.folder.iterdir()} - {"__pycache__"}


@pytest.mark.slow
@needs_torch
def test_the_docs_page(cli):
    page = (ROOT / "docs/locate.md").read_text(encoding="utf-8")
    script = cli.write("examples/train.py", (ROOT / "examples/train.py").read_text())
    first, alone, last, *later = (
        shlex.split(line)[1:] for line in re.findall(r"^\$ (gradaudit .*)", page, re.MULTILINE)
    )
    screen = cli(*first, code=1, extras=True).stdout
    shown = [
        *screen.split("\n\n")[0].splitlines(),
        *re.findall(r"^(?:Culprit|Found|  source) .*", screen, re.MULTILINE),
    ]
    for name in ("docs/locate.md", "README.md"):
        lines = (ROOT / name).read_text(encoding="utf-8").splitlines()
        # Releases of rich pad a column differently.
        assert {tuple(line.split()) for line in shown} <= {tuple(line.split()) for line in lines}
    assert printed_command(screen) == alone
    cli(*alone, code=1, extras=True)
    before, after = (re.search(rf"^{sign} +(slope.*)", page, re.MULTILINE)[1] for sign in ("-", r"\+"))
    script.write_text(script.read_text().replace(before, after))
    cli(*alone, code=0, extras=True)
    assert cli(*last, code=0, extras=True).stdout.splitlines()[-1] in page
    for command in later:
        cli(*command, code=0, extras=True, loaded=("torch", "torch._dynamo"))


@pytest.mark.slow
@needs_torch
def test_the_script_gets_its_arguments_and_never_its_turn_again(cli):
    cli.write("my train.py", STOPPING)
    done = cli("locate", "my train.py", "--out", "out.json", "--", "--lr", "[b]0.1", code=1, extras=True)
    assert "arguments: ['--lr', '[b]0.1']" in done.stdout
    assert files(cli) == {"my train.py", "out.json", "gradaudit-culprits"}
    results = {result["op"]: result for result in cli.read("out.json")["results"]}
    verdicts = {op: result["verdict"] for op, result in results.items()}
    assert verdicts == {"my train.py": "pass", "0": "pass", "1": "fail", "2": "pass"}
    assert results["1"]["source"] == "my train.py:11"
    assert printed_command(done.stdout) == ["locate", "my train.py", "--only", "1", "--", "--lr", "[b]0.1"]
    assert "my train.py:11" in cli("report", "out.json").stdout


@pytest.mark.slow
@needs_torch
def test_a_backward_pass_with_keywords(cli):
    script = """
        import torch
        model, x = torch.nn.Linear(2, 1), torch.ones(2, requires_grad=True)
        (slope,) = torch.autograd.grad(outputs=model(x).sum(), inputs=x, create_graph=True)
        torch.autograd.backward(tensors=model(x).sum() + slope.norm())
    """
    assert "No culprit found" in cli("locate", cli.write("train.py", script), code=0, extras=True).stdout


@pytest.mark.slow
@needs_torch
def test_a_stop_that_is_meant_can_be_known(cli):
    cli.write("train.py", STOPPING)
    cli.write("meant.toml", '[[known]]\nop = "1"\nreason = "a straight-through gate"\n')
    results = cli.results("locate", "train.py", "--config", "meant.toml", code=0, extras=True)
    assert [result["known"] for result in results if result["verdict"] == "fail"] == ["a straight-through gate"]
    assert "gradaudit-culprits" not in files(cli)


@pytest.mark.slow
@needs_torch
def test_a_budget_that_covers_nothing_is_no_pass(cli):
    cli.write("train.py", STOPPING)
    assert "the budget ran out" in cli("locate", "train.py", "--budget", 1e-9, code=2, extras=True).stdout


@pytest.mark.slow
@needs_torch
def test_ctrl_c_reports_what_there_is(cli):
    cli.write("train.py", STOPPING)
    process = cli.start("locate", "train.py", "--", "slow", extras=True)
    try:
        while "auditing" not in files(cli) and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(signal.SIGINT)
        stdout, stderr = process.communicate(timeout=50)
    finally:
        process.kill()
    assert (process.returncode, stderr.strip()) == (130, "")
    assert "the audit was interrupted" in stdout
    assert files(cli) == {"train.py", "auditing"}


@pytest.mark.slow
def test_a_script_with_no_step_to_audit(cli):
    assert "no such file" in cli.refusal("locate", "train.py")
    cli.write("train.py", "total = 1 + 1")
    assert "without a backward pass" in cli.refusal("locate", "train.py")
    assert "positive number" in cli.refusal("locate", "train.py", "--budget", -1)
    cli.write("train.py", "raise SystemExit('no data')")
    assert "no data" in cli.refusal("locate", "train.py")
    cli.write("train.py", "def f(:\n")
    assert "SyntaxError" in cli("locate", "train.py", code=2).stderr


def test_a_scripts_error_shows_its_own_lines(cli):
    cli.write("data.py", "def load():\n    return {}['[red]rows']\n")
    cli.write("train.py", "import data\n\ndata.load()\n")
    lines = cli("locate", "train.py", code=2).stderr.splitlines()
    assert lines[:2] == ["  train.py:3: data.load()", "  data.py:2: return {}['[red]rows']"]
    assert "KeyError" in lines[2]


@pytest.mark.slow
def test_keras_fit(cli):
    cli.write(
        "train.py",
        """
        import keras, numpy as np, tensorflow as tf

        @tf.custom_gradient
        def cube(x):
            return x**3, lambda dy: 2.9 * x * x * dy

        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.layers.Dense(2), keras.layers.Lambda(cube, name="cubed")])
        model.compile("adam", "mse")
        model.fit(np.random.randn(8, 3), np.random.randn(8, 1), batch_size=4, verbose=0)
        open("trained", "w").close()
        """,
    )
    done = cli("locate", "train.py", code=1)
    assert re.findall("^Culprit .*", done.stdout, re.MULTILINE) == ["Culprit 1 of 1: cubed: cube"]
    assert "Warning" not in done.stderr
    assert printed_command(done.stdout)[0] == "locate", "importing this script would train"
    assert "trained" not in files(cli)


@pytest.mark.slow
def test_a_jitted_jax_step(cli):
    pytest.importorskip("jax")
    cli.write(
        "train.py",
        """
        import jax, jax.numpy as jnp

        cube = jax.custom_vjp(lambda x: x**3)
        cube.defvjp(lambda x: (x**3, x), lambda x, dy: (2.9 * x * x * dy,))

        @jax.jit
        def step(w, x):
            loss, gradient = jax.value_and_grad(lambda w: cube(x @ w).mean())(w)
            return w - gradient

        step(jnp.array([0.5, -1.0]), jnp.array([[1.0, 2.0], [3.0, 0.2]]))
        open("trained", "w").close()
        """,
    )
    results = cli.results("locate", "train.py", code=1, extras=True)
    assert [result["source"] for result in results if result["verdict"] == "fail"] == ["train.py:5"]
    assert "trained" not in files(cli)
