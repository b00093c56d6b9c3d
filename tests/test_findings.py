"""Every reproduction in docs/findings.md gives the wrong value that the page says it does."""

import re

import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import ROOT

PAGE = (ROOT / "docs/findings.md").read_text(encoding="utf-8")
PREAMBLE = re.search(r"```python\n(.*?)```", PAGE, re.DOTALL)[1]
FINDINGS = re.findall(r"### ([^\n]*)\n\n```python\n(.*?)```\n\nGives `(.*?)`, should be `(.*?)`", PAGE, re.DOTALL)


def test_the_page_counts_its_findings():
    assert f"these {len(FINDINGS)} defects" in PAGE
    assert PAGE.count("\n### ") == len(FINDINGS)


@pytest.mark.skipif(not tf.__version__.startswith("2.22."), reason="the page describes TensorFlow 2.22")
@pytest.mark.parametrize(("title", "code", "gives", "right"), FINDINGS, ids=[finding[0] for finding in FINDINGS])
def test_the_reproduction(title, code, gives, right):
    assert gives != right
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
        assert names["got"] is None
    else:
        np.testing.assert_allclose(
            tf.convert_to_tensor(names["got"]), eval(gives, {"nan": np.nan, "inf": np.inf}), 1e-3, 1e-6
        )
