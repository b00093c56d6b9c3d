"""The built-in ops and the presets that run them."""

import numpy as np
import pytest
import tensorflow as tf

from gradaudit import check
from gradaudit.ops.catalogue.tensorflow.resampler import resample
from gradaudit.ops.catalogue.tensorflow.rrelu import randomized_leaky_relu
from tests.helpers import ROOT, audit, strict_json, verdicts

CONFIGS = ROOT / "configs"


@pytest.mark.slow
def test_the_ci_preset_passes(cli):
    results = cli.results("run", "--config", CONFIGS / "ci.toml", "--cases", 2, code=0)
    unsupported = {(result["op"], result["mode"]) for result in results if result["verdict"] != "pass"}
    assert unsupported == {("rfft3d", "reverse")}


@pytest.mark.slow
def test_the_nightly_preset_runs_every_mode_and_execution(cli):
    flags = ["--config", CONFIGS / "nightly.toml", "--dtype", "float32", "--cases", 1]
    results = cli.results("run", "fake_quant", "selu", *flags, code=0)
    assert len(results) == (7 + 6) * 4
    assert {(r["op"], r["mode"]) for r in results if r["verdict"] != "pass"} == {
        ("fake_quant", mode) for mode in ("forward", "reverse-reverse", "forward-reverse", "forward-forward")
    }


def test_the_example_definitions_pass_and_one_that_lacks_a_dtype_blocks_no_other(cli):
    flags = [CONFIGS / "examples.toml", "--strict", "--cases", 3]
    assert len({result["op"] for result in cli.results("run", *flags, code=0)}) == 4
    screen = cli("run", *flags, "--dtype", "float16", code=0).stdout
    assert screen.startswith("Verified: my_softplus, my_leaky_relu, my_gather\n")
    assert "left out: 'my_cholesky' does not declare float16" in screen


@pytest.mark.slow
def test_the_tensorflow_preset_fails_only_where_it_is_known_to(cli):
    flags = ["--config", CONFIGS / "tensorflow.toml", "--dtype", "float32,complex64", "--cases", 1]
    results = cli.results("run", *flags, code=0)
    assert len({result["op"] for result in results if result["known"]}) >= 15
    assert sum(result["verdict"] == "inconclusive" for result in results) < 0.02 * len(results)


@pytest.mark.slow
def test_coverage_is_measured_by_running(cli):
    core = strict_json(cli("coverage", "--tag", "core", "--format", "json", code=0).stdout)
    assert 20 <= core["covered"] == core["total"] - len(core["missing"])
    assert core["run_by"]["LRN"] == ["lrn"]
    assert "CudnnRNN" in core["missing"]
    assert (core["reasons"]["CudnnRNN"], core["reasons"]["Tan"]) == ("GPU only", "none of the chosen ops reaches it")


@pytest.mark.slow
@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_other_frameworks_pass_and_stand_beside_tensorflow(cli, framework):
    pytest.importorskip(framework)
    flags = ["--dtype", "float32,complex64", "--cases", 1, "--strict"]
    flags += ["--set", "training=False"] if framework == "torch" else []  # rrelu's defect has the next test
    screen = cli(
        "run", "softmax", f"{framework}.*", "--tag", f"core,{framework}.common", *flags, extras=True, code=0
    ).stdout
    rows = [line.split()[0] for line in screen.partition("─\n")[2].splitlines()[:4]]
    assert rows == ["softmax", f"{framework}.softmax"] * 2


def test_pytorchs_rrelu_is_rightly_failed_under_checkpointing():
    pytest.importorskip("torch")
    # Several cases, since fresh memory may happen to hold the slopes of the pass before.
    results = audit("torch.rrelu", "float32", cases=8, pins={"training": True})
    assert {result.diagnosis.patterns[0] for result in results if result.verdict == "fail"} == {"checkpoint"}


@pytest.mark.parametrize("execution", ["eager", "jit"])
def test_fake_quant_follows_the_straight_through_rule(execution):
    results = audit("fake_quant", "float32", execution=execution, cases=8)
    assert {(result.verdict, result.oracle) for result in results} == {("pass", "rule")}


@pytest.mark.parametrize("slopes", ["midpoint", "seed", "generator"])
def test_rrelu_passes_with_each_source_of_slopes(slopes):
    for mode, execution in [("value", "jit"), ("reverse", "dynamic"), ("rejects", "eager")]:
        assert verdicts(audit("rrelu", "float16", mode, execution, cases=1, pins={"slopes": slopes, "x": -1})) == {
            "pass"
        }


def test_rrelu_has_the_right_slopes():
    x = -tf.ones([2000])
    assert randomized_leaky_relu(tf.constant([2.0, -2.0]), 0.25, 0.75).numpy().tolist() == [2, -1]
    slopes = -randomized_leaky_relu(x, 0.25, 0.75, training=True, seed=1).numpy()
    assert 0.25 <= slopes.min() < 0.26 < 0.74 < slopes.max() < 0.75


def test_the_resampler_takes_x_then_y_and_fades_outside():
    data = np.array([[1.0, 2.0], [3.0, 4.0]]).reshape(1, 2, 2, 1)
    warp = np.array([[[1, 0], [0.5, 0.5], [-0.75, 0], [0.5, 2.5]]])
    assert resample(tf.constant(data), tf.constant(warp)).numpy().ravel().tolist() == [2, 2.5, 0.25, 0]
    result = check(resample, data, warp + 0.1, dtype="float16")
    assert (result.verdict, result.oracle) == ("pass", "float64")
