"""Placement and a lost device, on two logical CPUs. They must be asked for before JAX starts, so in new processes.

A guard that forbids every transfer stands in for an illegal memory access: from then on, all use of the device fails.
"""

import subprocess
import sys

import pytest

from tests.helpers import environment

pytest.importorskip("jax")
TWO_CPUS = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
OPS = """
import jax
import gradaudit

def double(x):
    return x + x

def poison(x):
    y = double(x)
    jax.config.update("jax_transfer_guard", "disallow_explicit")
    return y

def wrong_until_small(x):
    return poison(x) if len(x) == 1 else x + jax.lax.stop_gradient(x)

def sampler(draw):
    return gradaudit.Args(draw.tensor("x", (draw.int("n", 2, 2),)))

def shrinkable(draw):
    return gradaudit.Args(draw.tensor("x", (min(draw.int("n", 1, 1000), 2),)))

guilty = gradaudit.op(poison, name="guilty")(sampler)
innocent = gradaudit.op(double, name="innocent")(sampler)
shrunk = gradaudit.op(wrong_until_small, name="shrunk")(shrinkable)
"""
CHECKS = """
import numpy as np
from ops import *

def where(fn, *inputs, **options):
    try:
        result = gradaudit.check(fn, *inputs, backend="jax", **options)
    except ValueError as error:
        return str(error)
    return f"{result.verdict} {result.device}" + f" {result.reason}" * (result.verdict != "pass")

first, second = jax.devices("cpu")
x = np.ones(2, "float32")
near, far, free = jax.device_put(x, first), jax.device_put(x, second), jax.numpy.asarray(x)
print(where(double, far), where(double, near), where(double, far, device="cpu"), where(double, x, device=second))
print(where(lambda x, y: x + y, free, far), where(lambda x: x + far, x))
with jax.default_device(second):
    print(where(double, free), where(double, near))
print(where(lambda x, y: x + y, near, far))
mesh = jax.sharding.Mesh([first, second], "rows")
print(where(double, jax.device_put(x, jax.NamedSharding(mesh, jax.P("rows")))))
twice = jax.custom_vjp(double)
twice.defvjp(lambda x: (double(x), None), lambda _, dy: (double(dy),))
print(*(result.device for result in gradaudit.locate(lambda w: twice(w).sum(), far).results))
print(where(poison, far))
print(where(double, far))
"""


@pytest.mark.slow
def test_check_runs_where_jax_would_and_reports_a_lost_device(cli):
    cli.write("ops.py", OPS)
    env = environment(extras=True) | TWO_CPUS | {"JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", CHECKS], cwd=cli.folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    *lines, crash, afterwards = done.stdout.splitlines()
    assert [line.partition(";")[0] for line in lines] == [
        "pass cpu:1 pass cpu pass cpu pass cpu:1",
        "pass cpu:1 pass cpu:1",
        "pass cpu:1 pass cpu",
        "x is on cpu:0 and y is on cpu:1",
        "pass cpu",
        "cpu:1 cpu:1",
    ]
    assert crash.startswith("crash cpu:1 the op left cpu:1 unusable: ") and "Disallowed" in crash
    assert afterwards.startswith("cpu:1 does not work in this process")


@pytest.mark.slow
def test_a_case_that_loses_its_device_is_a_crash_and_costs_no_other(cli):
    cli.write("ops.py", OPS)
    flags = ["--device", "cpu:1", "--dtype", "float64", "--mode", "reverse", "--cases", 1, "--jobs", 1]
    guilty, innocent, shrunk = cli.results("run", "ops.py", *flags, env=TWO_CPUS, extras=True, code=1)
    assert (guilty["verdict"], guilty["params"], guilty["shapes"]) == ("crash", {"n": 2}, {"x": [2]})
    assert "Disallowed" in guilty["reason"]
    assert (innocent["verdict"], innocent["device"]) == ("pass", "cpu:1")
    assert shrunk["verdict"] == "fail" and shrunk["diagnosis"]["smallest"]["n"] > 1


COLLECTIVES = """
import jax, numpy as np, gradaudit
from jax.sharding import AxisType

def summed(is_faulty):
    # Each device uses the sum, so its backward pass adds up their gradients.
    @jax.custom_vjp
    def total(x):
        return jax.lax.psum(x, "i")
    total.defvjp(lambda x: (total(x), None), lambda _, dy: (jax.lax.psum(dy, "i") * (1 + is_faulty),))
    return lambda x: x * total(jax.numpy.sin(x))

x = np.random.default_rng(0).normal(size=(2, 3)).astype("float32")
for kind in (AxisType.Auto, AxisType.Explicit):
    mesh = jax.make_mesh((2,), ("i",), axis_types=(kind,))
    rows = jax.device_put(x, jax.NamedSharding(mesh, jax.P("i")))
    for is_faulty in (False, True):
        mapped = jax.shard_map(summed(is_faulty), mesh=mesh, in_specs=jax.P("i"), out_specs=jax.P("i"), check_vma=False)
        print(gradaudit.check(jax.jit(mapped), rows).verdict)
for is_faulty in (False, True):
    print(gradaudit.check(jax.pmap(summed(is_faulty), "i"), x, backend="jax").verdict)
"""


@pytest.mark.slow
def test_sharded_arrays_and_collectives_are_judged():
    env = environment(extras=True) | TWO_CPUS | {"JAX_PLATFORMS": "cpu"}
    done = subprocess.run([sys.executable, "-c", COLLECTIVES], env=env, capture_output=True, text=True)
    assert done.stdout.split() == ["pass", "fail"] * 3, done.stderr
