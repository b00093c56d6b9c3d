import inspect
import subprocess
import sys

import numpy as np
import pytest

from gradaudit import check_grads
from tests.helpers import environment

jax = pytest.importorskip("jax")
jnp = jax.numpy
X = np.float32([0.5, -1.25])
pytestmark = pytest.mark.filterwarnings("error:gradaudit")


def sine(slope):
    function = jax.custom_jvp(lambda x: jnp.sin(x))
    function.defjvps(lambda dx, y, x: dx * slope(x))
    return function


def test_the_arguments_are_jaxs():
    from jax import test_util

    ours, stock = (inspect.signature(f).parameters.values() for f in (check_grads, test_util.check_grads))
    assert [(p.name, p.default) for p in ours] == [(p.name, p.default) for p in stock]


def test_a_verdict_and_a_diagnosis_in_half_precision():
    x = jnp.asarray(X, "bfloat16")
    assert check_grads(sine(jnp.cos), (x,), 1) is None
    with pytest.raises(AssertionError, match=r"0\.(5|49)\d* times"):
        check_grads(sine(lambda x: 0.5 * jnp.cos(x)), (x,), 1)


def test_trees_and_plain_numbers_are_inputs():
    check_grads(lambda tree, scale: tree["x"] * scale, ({"x": X}, 2.0), 1, ["rev"])
    with pytest.raises(AssertionError, match="scale"):
        check_grads(lambda tree, scale: tree["x"] * jax.lax.stop_gradient(scale), ({"x": X}, 2.0), 1, ["rev"])


@pytest.mark.slow
def test_a_fault_of_the_third_order():
    function = sine(lambda x: jnp.cos(x) + (x - jax.lax.stop_gradient(x)) ** 2)
    check_grads(function, (X,), 2, ["rev"])
    check_grads(jnp.sin, (X,), 3, ["rev"])
    with pytest.raises(AssertionError, match="reverse-reverse-reverse mode"):
        check_grads(function, (X,), 3, ["rev"])


def test_a_tolerance_can_only_loosen():
    check_grads(jnp.sin, (X,), 1, ["fwd"], atol=1e-30, rtol=1e-30)
    with pytest.warns(UserWarning, match="passes only by the caller's tolerance"):
        check_grads(sine(lambda x: 1.001 * jnp.cos(x)), (X,), 1, ["fwd"], rtol=0.01)


def test_tolerances_by_dtype_pass_no_wrong_gradient():
    with pytest.warns(UserWarning, match="left to the stock checker"), pytest.raises(AssertionError):
        check_grads(sine(jnp.sin), (X,), 1, ["fwd"], atol={np.float32: 1e-3})


def test_a_mode_that_the_function_lacks_raises_as_in_jax():
    function = jax.custom_vjp(lambda x: x)
    function.defvjp(lambda x: (x, None), lambda _, dy: (dy,))
    check_grads(function, (X,), 1, ["rev"])
    with pytest.warns(UserWarning, match="left to the stock checker"), pytest.raises(TypeError, match="forward-mode"):
        check_grads(function, (X,), 1)


def test_what_we_do_not_take_is_left_to_jax():
    with pytest.warns(UserWarning, match="left to the stock checker"):
        check_grads(jnp.sin, (X,), 1, modes=())


@pytest.mark.slow
def test_a_sharded_array(cli):
    script = """
        import warnings
        import jax, jax.numpy as jnp, numpy as np
        from gradaudit import check_grads

        jax.config.update("jax_num_cpu_devices", 2)
        halves = jax.sharding.NamedSharding(jax.sharding.Mesh(jax.devices(), "i"), jax.sharding.PartitionSpec("i"))
        x = jax.device_put(np.float32([0.5, 1, 2, 3]), halves)
        check_grads(jnp.sin, (x,), 1)
        print("sound")
        check_grads(lambda x: x * jax.lax.stop_gradient(x), (x,), 1)
    """
    command = [sys.executable, cli.write("sharded.py", script)]
    done = subprocess.run(command, env=environment(True), capture_output=True, text=True)
    assert done.stdout == "sound\n" and "left to the stock checker" not in done.stderr
    assert "Not equal to tolerance" in done.stderr
