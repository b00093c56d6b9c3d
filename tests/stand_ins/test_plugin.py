"""A suite that was written for the stock checkers, run by pytest itself."""

import subprocess
import sys

import pytest

from tests.helpers import environment

SUITE = """
    import jax.numpy as jnp
    import numpy as np
    import tensorflow as tf
    import torch
    from conftest import gradcheck
    from jax.test_util import check_grads

    def leaf(dtype):
        return torch.tensor([0.5, -1.25], dtype=dtype, requires_grad=True)

    def test_half():
        assert gradcheck(torch.sin, leaf(torch.bfloat16))
        assert torch.autograd.gradgradcheck(torch.sin, leaf(torch.bfloat16))

    def test_small_fault():
        assert gradcheck(lambda x: x + 1e-4 * x.detach(), leaf(torch.float64))

    def test_kink():
        assert gradcheck(torch.abs, 0 * leaf(torch.float64))

    def test_jax():
        check_grads(jnp.sin, (jnp.ones(2, "bfloat16"),), 1, ["rev"])

    def test_tensorflow():
        theoretical, numerical = tf.test.compute_gradient(tf.sin, [tf.constant([50.5], tf.bfloat16)])
        np.testing.assert_allclose(np.float32(theoretical), np.float32(numerical), 0.02)

    def lrn_error(factor):
        with tf.Graph().as_default(), tf.compat.v1.Session():
            x = tf.constant(np.linspace(0, 1, 12), tf.float16, [1, 2, 2, 3])
            tap = tf.custom_gradient(lambda x: (tf.identity(x), lambda dy: factor * dy))
            y = tf.nn.local_response_normalization(tap(x), depth_radius=1, bias=1.0, alpha=0.5, beta=0.75)
            return tf.compat.v1.test.compute_gradient_error(x, [1, 2, 2, 3], y, [1, 2, 2, 3])

    def test_lrn():
        assert lrn_error(1) < 1e-2

    def test_lrn_halved():
        assert lrn_error(0.5) < 1.0
"""


def run(cli, *flags):
    command = [sys.executable, "-m", "pytest", "-q", "-rf", *flags]
    return subprocess.run(command, cwd=cli.folder, env=environment(True), capture_output=True, text=True).stdout


def failed(screen):
    return [line.split("::")[1].split()[0] for line in screen.splitlines() if line.startswith("FAILED")]


@pytest.mark.slow
def test_a_suite_runs_through_us_unedited(cli):
    pytest.importorskip("torch"), pytest.importorskip("jax")
    cli.write("conftest.py", "from torch.autograd import gradcheck")
    cli.write("test_suite.py", SUITE)
    screen = run(cli, "--gradaudit", "-n", "1")
    assert failed(screen) == ["test_small_fault", "test_lrn_halved"], screen
    assert "0.5 times the true one" in screen
    assert "torch.autograd.gradcheck: 2 judged, 1 left to the stock checker" in screen
    assert "tf.compat.v1.test.compute_gradient_error: 2 judged, 0 left" in screen
    assert "test_kink: abs is left to the stock checker: inconclusive" in screen
    assert "Stood in for 8 calls" in screen


@pytest.mark.slow
def test_it_is_off_unless_asked_for_and_imports_no_framework(cli):
    pytest.importorskip("torch")
    suite = """
        import sys

        def test_stock():
            assert not {"torch", "jax", "tensorflow", "numpy"} & set(sys.modules)
            import torch
            assert not hasattr(torch.autograd.gradcheck, "__wrapped__")
    """
    cli.write("test_suite.py", suite)
    screen = run(cli, "-p", "no:hypothesispytest", "-p", "no:jaxtyping")  # which import numpy themselves
    assert "1 passed" in screen and "gradaudit" not in screen
