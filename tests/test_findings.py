"""Each reproduction in docs/findings.md gives the wrong value that it says, and differences give the right one."""

import re

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import ROOT

PAGE = (ROOT / "docs/findings.md").read_text(encoding="utf-8")
PREAMBLE = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
ENTRY = re.compile(r"### ([^\n]*)\n\n```python\n(.*?)```\n\nGives `(.*?)`, should be `(.*?)`", re.DOTALL)
FINDINGS = ENTRY.findall(PAGE)
each_finding = pytest.mark.parametrize(("title", "code", "gives", "right"), FINDINGS, ids=[f[0] for f in FINDINGS])
pytestmark = pytest.mark.skipif(not tf.__version__.startswith("2.22."), reason="the page describes TensorFlow 2.22")

# Where the function's own differences say nothing: a staircase has a rule, and this slope is lost in float32.
CLOSED_FORMS = {"Fake quantisation in forward mode": [1], "`numpy.sinc` near 0 in float32": -(np.pi**2) / 3}
STEP = 2**-6


def number(text):
    return np.asarray(eval(text, {"nan": np.nan, "inf": np.inf}))


def slope(f, x, direction, step=STEP):
    def central(h):
        return (f(x + h * direction) - f(x - h * direction)) / (2 * h)

    return (4 * central(step / 2) - central(step)) / 3


def grad_by_differences(f, x, dtype=None):
    x = tf.constant(x, tf.float64 if dtype else None)

    def total(x):
        return tf.reduce_sum(tf.cast(tf.math.real(f(x)), tf.float64))

    found = np.zeros(x.shape, complex if x.dtype.is_complex else float)
    for index in np.ndindex(*x.shape):
        for part in (1, 1j) if x.dtype.is_complex else (1,):
            direction = np.zeros(x.shape, x.dtype.as_numpy_dtype)
            direction[index] = part
            found[index] += part * slope(total, x, direction).numpy()
    return tf.constant(found, x.dtype)


def test_only_distinct_defects_are_counted():
    sections = {part.partition("\n")[0]: len(ENTRY.findall(part)) for part in PAGE.split("\n## ")}
    same, deliberate, precision = map(
        sections.pop, ["The same causes again", "Deliberate in TensorFlow's source", "Limits of precision"]
    )
    assert f"{same} share another's cause, {deliberate} are deliberate, and {precision} are limits" in PAGE
    for page in (PAGE, (ROOT / "README.md").read_text(encoding="utf-8")):
        assert f"{sum(sections.values())} distinct defects" in page
    assert PAGE.count("\n### ") == len(FINDINGS)


@each_finding
def test_the_reproduction(title, code, gives, right):
    names = {}
    if gives.endswith("Error"):
        with pytest.raises(Exception) as raised:
            exec(PREAMBLE + code, names)
        # Python sometimes wraps an error that C++ code left pending.
        error = raised.value.__context__ if raised.type is SystemError else raised.value
        assert type(error).__name__ == gives, repr(raised.value)
        return
    exec(PREAMBLE + code, names)
    if gives == "None":
        assert names["got"] is None and number(right).any()
        return
    got = tf.convert_to_tensor(names["got"]).numpy()
    np.testing.assert_allclose(got, number(gives), 1e-3, 1e-6)
    assert got.shape != number(right).shape or not np.allclose(got, number(right), 0.05, 1e-3)


@each_finding
def test_the_right_value(title, code, gives, right):
    names = {"got": CLOSED_FORMS.get(title)}
    exec(PREAMBLE, names)
    names.update(grad=grad_by_differences, jvp=lambda f, x: slope(f, x, tf.ones_like(x), 2 * STEP))
    if names["got"] is None:
        exec(code, names)
    np.testing.assert_allclose(np.asarray(names["got"]), number(right), 5e-3, 5e-4, strict=False)
