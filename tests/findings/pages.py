"""Each reproduction in docs/findings gives the wrong value that it says, and differences give the right one."""

import re

import numpy as np
import pytest

from tests.helpers import ROOT

ENTRY = re.compile(r"### ([^\n]*)\n\n```python\n(.*?)```\n\nGives `(.*?)`, should be `(.*?)`", re.DOTALL)


class Page:
    def __init__(self, framework):
        self.text = (ROOT / f"docs/findings/{framework}.md").read_text(encoding="utf-8")
        self.preamble = re.search(r"```python\n(.*?)```", self.text, re.DOTALL)[1]
        found = ENTRY.findall(self.text)
        self.each = pytest.mark.parametrize(("title", "code", "gives", "right"), found, ids=[f[0] for f in found])

    def reproduce(self, code, gives, right, as_array):
        names = {}
        if gives.endswith("Error"):
            with pytest.raises(Exception) as raised:
                exec(self.preamble + code, names)
            # Python sometimes wraps an error that C++ code left pending.
            error = raised.value.__context__ if raised.type is SystemError else raised.value
            assert type(error).__name__ == gives, repr(raised.value)
            return
        exec(self.preamble + code, names)
        if gives == "None":
            assert names["got"] is None and number(right).any()
            return
        got = as_array(names["got"])
        np.testing.assert_allclose(got, number(gives), 1e-3, 1e-6)
        assert got.shape != number(right).shape or not np.allclose(got, number(right), 0.05, 1e-3)

    def confirm(self, code, right, closed_form, **helpers):
        """`helpers` take the place of those that differentiate."""
        names = {"got": closed_form}
        exec(self.preamble, names)
        if closed_form is None:
            exec(code, names := names | helpers)
        np.testing.assert_allclose(np.asarray(names["got"]), number(right), 5e-3, 5e-4, strict=False)


def number(text):
    return np.asarray(eval(text, {"nan": np.nan, "inf": np.inf}))


def slope(f, x, direction, step):
    def central(h):
        return (f(x + h * direction) - f(x - h * direction)) / (2 * h)

    return (4 * central(step / 2) - central(step)) / 3


def differences(total, x, step):
    """The gradient of a real function of a numpy array."""
    found = np.zeros_like(x)
    for index in np.ndindex(*x.shape):
        for part in (1, 1j) if np.iscomplexobj(x) else (1,):
            direction = np.zeros_like(x)
            direction[index] = part
            found[index] += part * slope(lambda point: float(total(point)), x, direction, step)
    return found
