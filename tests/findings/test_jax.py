import numpy as np
import pytest

from tests.findings.pages import Page, differences

jax = pytest.importorskip("jax")
PAGE = Page("jax")
pytestmark = pytest.mark.skipif(not jax.__version__.startswith("0.10."), reason="the page describes JAX 0.10")


def grad(f, x, dtype=None):
    return differences(lambda x: f(jax.numpy.asarray(x)).real.sum(), np.asarray(x), 2**-12)


@PAGE.each
def test_the_reproduction(title, code, gives, right):
    PAGE.reproduce(code, gives, right, np.asarray)


@PAGE.each
def test_the_right_value(title, code, gives, right):
    with jax.enable_x64():
        PAGE.confirm(code, right, None, grad=grad)
