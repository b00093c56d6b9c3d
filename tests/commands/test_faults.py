"""From failures to faults, and which of them are known."""

import re
from dataclasses import replace

import pytest
import tensorflow as tf

from gradaudit.model.case import Case, Source
from gradaudit.ops import catalogue, loading
from gradaudit.sweep import config, execute, known
from tests.helpers import ROOT, audit, with_backward

PRESET = config.settings(ROOT / "configs/tensorflow.toml")


@pytest.mark.slow
def test_failures_are_grouped_into_faults_in_every_report(cli):
    flags = ["--cases", 3, "--dtype", "float32,complex64", "--out", "r.md", "--out", "r.html"]
    screen = cli("run", ROOT / "examples/rms_norm.py", "xdivy", *flags, code=1).stdout
    titles = ["rms_norm (gain), factor", "xdivy (x)", "xdivy (x, y), conjugate"]
    assert screen.startswith("Wrong: rms_norm, xdivy\n")
    assert re.findall(r"^Fault \d of 3: (.*)", screen, re.MULTILINE) == titles
    assert (screen.count("FAIL "), screen.count(" \n")) == (3, 0)
    assert re.findall(r"### Fault \d: (.*)", (cli.folder / "r.md").read_text().replace("\\", "")) == titles
    assert re.findall(r'#fault=\d">(.*?)<', (cli.folder / "r.html").read_text()) == titles


@pytest.mark.slow
def test_a_case_is_known_only_if_each_failing_input_is(cli):
    cli.write("ops.py", "import tensorflow as tf\nf = lambda a, b: tf.stop_gradient(a) * b * tf.stop_gradient(b)")
    entry = '[[known]]\nop = "f"\nreason = "about {0}"\ninput = "{0}"\npattern = "{1}"\n'
    command = ["run", "ops:f", "--shape", 3, "--shape", 3, "--dtype", "float32", "--cases", 1]
    cli.write("gradaudit.toml", entry.format("a", "Missing") + entry.format("b", "sign"))
    assert "Fault 1 of 1: f (b), factor" in cli(*command, code=1).stdout
    cli.write("gradaudit.toml", entry.format("a", "Missing") + entry.format("b", "factor"))
    assert "1 known in f: about a; about b" in cli(*command, code=0).stdout


def new_failures(op, dtype, **options):
    results = audit(op, dtype, **options)
    for result in results:
        known.mark(result, PRESET.known)
    return [result for result in results if result.verdict == "fail" and not result.known]


def planted(name, position, change):
    op = catalogue.ops()[name]
    fn = loading.resolve(op.target)
    return replace(op, target=lambda *a, **k: fn(*a[:position], change(a[position]), *a[position + 1 :], **k))


@pytest.mark.parametrize(
    ("name", "position", "dtype"),
    [
        ("zeta", 1, "float32"),
        ("betainc", 2, "float32"),
        ("projective_transform", 0, "float32"),
        ("numpy.sinc", 0, "float32"),
        ("sqrtm", 0, "complex64"),
        ("xlogy", 1, "complex64"),
    ],
)
def test_the_preset_hides_no_planted_factor(name, position, dtype):
    faulty = planted(name, position, with_backward(tf.identity, lambda x, dy: 1.2 * dy))
    assert new_failures(faulty, dtype, cases=1 if "complex" in dtype else PRESET.cases)


def test_rounding_does_not_hide_a_known_pattern():
    op, case = catalogue.ops()["sqrtm"], Case("sqrtm", Source("sqrtm"), "tensorflow", "complex64", seed=600, number=122)
    assert execute.run(case, op).diagnosis.patterns == ["conjugate"]


@pytest.mark.slow
def test_the_preset_hides_no_dropped_hessian():
    op = catalogue.ops()["softmax_cross_entropy_with_logits"]

    @tf.custom_gradient
    def loss(labels, logits):
        def backward(dy):
            slopes = -tf.nn.log_softmax(logits), tf.stop_gradient(tf.nn.softmax(logits) - labels)
            return [dy[..., None] * slope for slope in slopes]

        return tf.nn.softmax_cross_entropy_with_logits(labels, logits), backward

    options = {"mode": "reverse-reverse", "cases": 1, "pins": {"rank": 1, "n": 2}}
    assert not new_failures(op, "float64", **options)
    (result,) = new_failures(replace(op, target=loss), "float64", **options)
    assert "logits" in [fault.input for fault in result.diagnosis.faults if not fault.known]
