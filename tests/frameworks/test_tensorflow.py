import operator
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

from gradaudit import check
from tests.helpers import environment, normal, tapped, times, with_backward

X = normal(3, 2)


def test_indexed_slices_with_repeated_rows():
    indices = np.array([2, 0, 2])
    assert check(tf.gather, X, indices).verdict == "pass"
    lose_repeat = with_backward(
        lambda x: tf.gather(x, indices), lambda x, dy: tf.IndexedSlices(dy[:2], indices[:2], tf.shape(x))
    )
    assert check(lose_repeat, X).worst.index[0] == 2


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda x, dy: dy[None], "has shape [1, 3, 2], not [3, 2]"),
        (lambda x, dy: tf.reduce_sum(dy), "has shape [], not [3, 2]"),
        (lambda x, dy: tf.cast(dy, tf.float32), "has dtype float32, not float64"),
        (lambda x, dy: None, "theoretical None"),
        (lambda x, dy: dy * tf.ones([], tf.float32), "the backward pass raised"),
        (lambda x, dy: operator.setitem(dy, 0, 1), "the backward pass raised"),
        (lambda x, dy: (dy, dy), "the backward pass raised"),
    ],
)
def test_a_malformed_gradient_fails(backward, message):
    result = check(with_backward(tf.identity, backward), X)
    assert result.verdict == "fail"
    assert message in result.reason


def test_a_gradient_may_be_a_numpy_array():
    assert check(with_backward(tf.identity, lambda x, dy: dy.numpy()), X).verdict == "pass"


def test_empty_tensors():
    assert check(tf.sin, np.zeros((0, 3))).verdict == "inconclusive"
    assert check(lambda x, e: tf.concat([x, e], 0), X, np.zeros((0, 2))).verdict == "pass"
    assert check(lambda x: x[:0], X).cause == "nothing-judged"
    assert check(with_backward(lambda x: x[:0], lambda x, dy: tf.ones_like(x)), X).verdict == "fail"
    assert check(with_backward(tf.identity, lambda x, dy: tf.zeros([0], x.dtype)), np.zeros((0, 3))).verdict == "fail"


def test_nothing_to_differentiate_is_inconclusive():
    assert check(tf.argmax, X).verdict == check(tf.identity, np.arange(3)).verdict == "inconclusive"


def test_a_variable_that_the_function_reads_directly_is_no_empty_pass():
    variable = tf.Variable([1.0, 2.0])
    assert check(tf.square, variable).verdict == "pass"
    assert check(lambda _: tapped(tf.square, times(1))(variable), variable).verdict == "pass"
    assert check(lambda _: tapped(tf.square, times(2))(variable), variable).verdict == "fail"
    assert check(lambda _: tf.square(variable.numpy()), variable).verdict == "fail"
    snapshot = variable.read_value()
    result = check(lambda _: tf.square(snapshot), variable)
    assert result.verdict == "inconclusive"
    assert "ignores the argument" in result.reason


@pytest.mark.slow
def test_placement_follows_the_caller_and_is_strict_and_verified():
    """Logical devices have to be set up before the first op, so this needs a new process."""
    script = """
import numpy as np, tensorflow as tf, gradaudit
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
seen = set()
def sine(x):
    y = tf.sin(x)
    if tf.executing_eagerly():
        seen.add(y.device[-5:])
    return y
def strays(x):
    with tf.device("CPU:0"):
        return tf.sin(x)
for execution in ("eager", "graph", "jit"):
    print(gradaudit.check(sine, np.ones(2), device="cpu:1", execution=execution).verdict)
result = gradaudit.check(strays, np.ones(2), device="cpu:1")
print(seen, result.verdict, result.reason, tf.config.get_soft_device_placement())

def where(*inputs, fn=tf.multiply, **options):
    try:
        result = gradaudit.check(fn, *inputs, **options)
    except ValueError as error:
        return error
    return f"{result.verdict} {result.device}"
with tf.device("CPU:0"):
    near = tf.sin([1.0, 2.0])
with tf.device("CPU:1"):
    far, weight, layer = tf.sin([1.0, 2.0]), tf.Variable([3.0, 4.0]), tf.keras.layers.Dense(1)
    layer.build((1, 2))
    print("scope", where(near, near))
print("inputs", where(far, far), where(near, near), where(far, far, device="cpu"))
print("weights", where(np.ones((1, 2)), fn=layer), where(np.ones(2, "float32"), fn=lambda x: x * weight))
spelt = tf.config.list_logical_devices("CPU")[1], tf.DeviceSpec(device_type="CPU", device_index=1), far.device
print("objects", *{where(near, near, device=device) for device in spelt})
print(where(near, far))
seen.clear()
gradaudit.compute_gradient(sine, [[far, far]])
print(seen)
"""
    done = subprocess.run([sys.executable, "-c", script], env=environment(), capture_output=True, text=True, check=True)
    assert done.stdout.splitlines() == [
        *["pass"] * 3,
        "{'CPU:1'} error the work ran on cpu:0, not on cpu:1 True",
        "scope pass cpu:1",
        "inputs pass cpu:1 pass cpu pass cpu",
        "weights pass cpu:1 pass cpu:1",
        "objects pass cpu:1",
        "x is on cpu:0 and y is on cpu:1; put them on one device, or have check move them with device=",
        "{'CPU:1'}",
    ]
