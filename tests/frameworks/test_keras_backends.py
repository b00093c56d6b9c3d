"""Keras chooses its framework once, at import, so each one gets a process."""

import json
import subprocess
import sys
from pathlib import Path

import keras
import pytest

from gradaudit import check
from tests.helpers import environment, normal

NORM = {"batchnormalization/gamma": "pass", "batchnormalization/beta": "pass"}


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["tensorflow", "jax", "torch"])
def test_a_model_is_audited_by_its_weights_names_and_left_as_it_was(framework):
    pytest.importorskip(framework)
    command = [sys.executable, Path(__file__).with_name("keras_models.py")]
    env = environment(framework != "tensorflow") | {"KERAS_BACKEND": framework}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    common = {"backend": framework, "oracle": "widened" if framework == "jax" else "float64"}
    sound = {"x": "pass", "dense/kernel": "pass", "dense/bias": "pass", **NORM}
    assert found["sound"] == found["half"] == common | {"verdict": "pass", "gradients": sound, "unchanged": True}
    faulty = {"x": "pass", "faulty/w": "fail", **NORM}
    assert found["faulty"] == common | {"verdict": "fail", "gradients": faulty, "unchanged": True}
    assert found["located"] == [{"verdict": verdict, "unchanged": True} for verdict in ("pass", "fail")]
    assert found["unbuilt"]["gradients"] == dict.fromkeys(["inputs", "kernel", "bias"], "pass")


@pytest.mark.slow
def test_a_definition_file_may_choose_the_framework_of_keras(cli):
    pytest.importorskip("torch")
    text = """
        import os
        os.environ["KERAS_BACKEND"] = "torch"
        import keras
        dense = keras.layers.Dense(2)
    """
    cli.write("layers.py", text)
    flags = ["--shape", "3,2", "--dtype", "float32", "--cases", 1]
    (result,) = cli.results("run", "layers.py::dense", *flags, code=0, extras=True, isolated=True)
    assert (result["backend"], set(result["gradients"])) == ("torch", {"inputs", "kernel", "bias"})


def test_a_layer_on_another_framework_than_the_check_is_refused(monkeypatch):
    layer = keras.layers.Dense(2)
    monkeypatch.setattr(keras.backend, "backend", lambda: "jax")
    with pytest.raises(ValueError, match="Keras runs on jax in this process, and the check on tensorflow"):
        check(layer, normal(3, 2), backend="tensorflow")
