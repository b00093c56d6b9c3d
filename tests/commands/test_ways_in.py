"""Users' own code, by every route, with a correct and a faulty op each time."""

import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pytest

from tests.helpers import ROOT, environment

KERNELS = """
    import tensorflow as tf

    def good(x):
        print("noise that must stay out of the JSON")
        return x * x

    def bad(x):
        return x * tf.stop_gradient(x)
"""
DEFINITIONS = """
    import gradaudit

    def sampler(draw):
        return gradaudit.Args(draw.tensor("x", (draw.int("n", 1, 4),), 1, 2))

    right = gradaudit.op(good, name="right")(sampler)
    wrong = gradaudit.op(bad, name="wrong")(sampler)
"""
QUICK = ["--dtype", "float32", "--cases", 1, "--jobs", 1]


def outcome(results):
    return {result["op"]: result["verdict"] for result in results}


@pytest.mark.slow
def test_files_packages_callables_toml_layers_and_entry_points(cli):
    """In one sweep, since each process has to import TensorFlow."""
    cli.write("my ops/kernels.py", KERNELS)
    cli.write("my ops/défs.py", "    from kernels import bad, good\n" + DEFINITIONS)
    cli.write("src/pkg/__init__.py", "")
    cli.write("src/pkg/fused.py", KERNELS)
    cli.write("src/pkg/audits.py", "    from .fused import bad, good\n" + DEFINITIONS.replace('name="', 'name="pkg_'))
    cli.write("loose.py", KERNELS)
    cli.write("site/plugin.py", KERNELS + DEFINITIONS.replace('name="', 'name="plugin_'))
    cli.write("site/plugin-1.dist-info/METADATA", "Name: plugin\nVersion: 1\n")
    cli.write("site/plugin-1.dist-info/entry_points.txt", "[gradaudit.ops]\nmine = plugin\n")
    table = '[ops."toml_{0}_é"]\r\ntarget = "kernels:{0}"\r\ninputs.x = {{ shape = [2], range = [1, 2] }}\r\n'
    (cli.folder / "my ops/ops.toml").write_bytes((table.format("good") + table.format("bad")).encode("utf-8-sig"))
    cli.write(
        "layers.py",
        """
        import keras, tensorflow as tf, gradaudit

        def sampler(draw):
            return gradaudit.Args(draw.tensor("x", (2, 3)))

        dense = gradaudit.op(keras.layers.Dense(2), name="dense")(sampler)
        blind = gradaudit.op(keras.layers.Dense(2, activation=tf.stop_gradient), name="blind")(sampler)
        """,
    )
    specs = ["my ops/défs.py", "src/pkg/audits.py::pkg_right", "src/pkg/audits.py::pkg_wrong", "my ops/ops.toml"]
    specs += ["loose:good", "loose:bad", "plugin_*", "layers.py", "--shape", "4,8"]
    results = cli.results("run", *specs, *QUICK, env={"PYTHONPATH": str(cli.folder / "site")}, code=1)
    assert outcome(results) == {
        **dict.fromkeys(["right", "pkg_right", "toml_good_é", "good", "plugin_right", "dense"], "pass"),
        **dict.fromkeys(["wrong", "pkg_wrong", "toml_bad_é", "bad", "plugin_wrong", "blind"], "fail"),
    }
    assert {result["op"]: result["shapes"] for result in results}["good"] == {"x": [4, 8]}


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_another_framework_is_audited_without_tensorflow(cli, framework):
    pytest.importorskip(framework)
    for absent in {"tensorflow", "keras", "torch", "jax"} - {framework}:
        cli.write(f"blocked/{absent}.py", f"open('imported {absent}', 'w').close(); raise ImportError")
    stop = "torch.Tensor.detach" if framework == "torch" else "jax.lax.stop_gradient"
    kernels = KERNELS.replace("tensorflow as tf", framework).replace("tf.stop_gradient", stop)
    cli.write("mine.py", kernels + DEFINITIONS)
    cli.write("ops.toml", '[ops.in_toml]\ntarget = "mine:bad"\ninputs.x = { shape = [2], range = [1, 2] }')
    example = ROOT / "examples" / ("torch_swiglu.py" if framework == "torch" else "jax_affine.py")
    specs = ["mine.py", "mine:good", "--shape", 3, "ops.toml", example, f"{framework}.softmax"]
    results = cli.results("run", *specs, *QUICK, env={"PYTHONPATH": str(cli.folder / "blocked")}, code=1)
    assert {result["backend"] for result in results} == {framework}
    assert [op for op, verdict in outcome(results).items() if verdict != "pass"] == ["wrong", "in_toml"]
    assert not list(cli.folder.glob("imported *"))


def test_a_missing_extra_gives_the_install_command(cli):
    cli.write("site/sitecustomize.py", "import sys; sys.modules['torch'] = None")
    message = cli.refusal("run", "torch.softmax", env={"PYTHONPATH": str(cli.folder / "site")})
    assert 'pip install ".[torch]"' in message


def test_an_exception_in_a_users_file_shows_their_line(cli):
    cli.write("broken.py", "import gradaudit\nwidth = 1 / 0\n")
    assert re.search(r"ZeroDivisionError.*broken.py:2: width = 1 / 0", cli.refusal("run", "broken.py"))
    cli.write("typo.py", "def f(:\n")
    assert "typo.py:1" in cli.refusal("run", "typo.py")
    cli.write("empty.py", "def f(x):\n    return x\n")
    assert "defines no op" in cli.refusal("run", "empty.py")
    assert "needs one --shape" in cli.refusal("run", "empty:f")


def test_two_neighbours_of_one_name_are_refused_and_not_mixed_up(cli):
    for folder in "ab":
        cli.write(f"{folder}/kernels.py", "def good(x): return x\nbad = good")
        cli.write(f"{folder}/ops.py", "    from kernels import bad, good\n" + DEFINITIONS)
    assert "already imported" in cli.refusal("list", "a/ops.py", "b/ops.py")


@pytest.mark.slow
def test_a_failure_is_shrunk_explained_and_replayed(cli):
    cli.write(
        "it's tiled.py",
        """
        import tensorflow as tf
        import gradaudit

        @tf.custom_gradient
        def kernel(x):
            return tf.exp(x), lambda dy: dy * tf.exp(x) * tf.cast(tf.range(x.shape[1]) < 4, x.dtype)

        @gradaudit.op(kernel, dtypes=["float32"])
        def tiled(draw):
            return gradaudit.Args(draw.tensor("x", (draw.int("rows", 1, 4), draw.int("cols", 1, 8)), -1, 1))
        """,
    )
    screen = cli("run", "it's tiled.py", "--seed", 3, "--jobs", 1, "--out", "r.json", code=1).stdout
    assert "fails only when cols >= 5" in screen
    assert re.search(r"smallest +rows=1 cols=5", screen)
    assert "only in its tail, from index 4" in " ".join(screen.split())
    assert ". right   + wrong" in screen

    first = next(result for result in cli.read("r.json")["results"] if result["verdict"] == "fail")
    line = next(line for line in screen.splitlines() if "gradaudit replay" in line)
    (again,) = cli.results(*shlex.split(line)[1:], code=1)
    assert (again["id"], again["worst"], again["params"]) == (first["id"], first["worst"], first["params"])

    replayed = " ".join(cli("replay", "r.json", "--save", "case.npz", "-v", code=1).stdout.split())
    assert first["id"] in replayed
    assert re.search(r"entries \d+ right, \d+ wrong", replayed)
    assert "careful differences confirm it, and no principle excuses it" in replayed
    with np.load(cli.folder / "case.npz", allow_pickle=False) as saved:
        np.testing.assert_allclose(saved["numerical/x"], np.diag(np.exp(saved["input/x"].ravel())), atol=1e-9)
        assert abs(saved["theoretical/x"] - saved["numerical/x"]).max() == first["max_error"]


@pytest.mark.slow
def test_a_failure_that_does_not_repeat_says_so(cli):
    cli.write(
        "flaky.py",
        """
        import os
        import tensorflow as tf

        def flaky(x):
            is_first_case = os.path.getsize("r.json.partial") == 0
            return x * (tf.stop_gradient(x) if is_first_case else x)
        """,
    )
    (result,) = cli.results("run", "flaky:flaky", "--shape", 3, *QUICK, "--out", "r.json", code=1)
    assert result["diagnosis"]["patterns"] == ["factor", "unrepeatable"]


@pytest.mark.slow
def test_the_tutorial(cli):
    page = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
    source = cli.write("examples/rms_norm.py", (ROOT / "examples/rms_norm.py").read_text())
    first, replay, last = (shlex.split(line)[1:] for line in re.findall(r"^\$ (gradaudit .*)", page, re.MULTILINE))
    screen = cli(*first, code=1).stdout
    for words in ("fails only when rows >= 2", "a mean in place of a sum?", " ".join(replay[:-2])):
        assert words in " ".join(screen.split())
        assert words in " ".join(page.split())
    cli(*replay, code=1)
    before, after = (re.search(rf"^{sign} +(dgain.*)", page, re.MULTILINE)[1] for sign in ("-", r"\+"))
    source.write_text(source.read_text().replace(before, after))
    cli(*last, "--cases", 2, code=0)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("g++"), reason="no C++ compiler")
def test_a_compiled_op(cli):
    shutil.copytree(ROOT / "examples/cpp_op", cli.folder, dirs_exist_ok=True)
    unoptimised = environment() | {"CXXFLAGS": "-O0"}
    subprocess.run([sys.executable, "build.py"], cwd=cli.folder, env=unoptimised, check=True, capture_output=True)
    results = cli.results("run", "audit.py", "--cases", 3, code=0)
    assert {(result["verdict"], result["oracle"]) for result in results} == {("pass", "float32")}
    definition = cli.folder / "audit.py"
    definition.write_text(definition.read_text().replace("inputs[0], dy)", "inputs[0], 1.03 * dy)"))
    assert {result["verdict"] for result in cli.results("run", "audit.py", "--cases", 3, code=1)} == {"fail"}
