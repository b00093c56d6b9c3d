import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import gradaudit
from tests.helpers import environment, normal, tapped, times


def test_the_public_names():
    assert all(callable(getattr(gradaudit, name)) for name in gradaudit.__all__)


def test_python_floats_are_options_beside_a_tensor_and_inputs_without_one():
    assert list(gradaudit.check(tf.nn.leaky_relu, normal(3), 0.25).shapes) == ["features"]
    assert gradaudit.check(tf.sin, [0.5, 1.0]).verdict == "pass"


@pytest.mark.parametrize("dtype", ["FP16", " half ", np.float16, tf.float16, np.dtype("float16")])
def test_a_dtype_may_be_spelt_any_usual_way(dtype):
    assert gradaudit.check(tf.sin, normal(2), dtype=dtype).dtype == "float16"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "flaot16"}, "did you mean 'float16'"),
        ({"mode": "value"}, "needs reference"),
        ({"wrt": "y"}, "did you mean 'x'"),
        ({"wrt": 3}, "position 3"),
        ({"tolerance": float("nan")}, "finite"),
        ({"tf32": "no"}, "True or False"),
        ({"device": 0}, "device takes a name"),
        ({"device": "/TPU:0"}, "tpu devices are not supported"),
        ({"device": "/job:worker/device:GPU:0"}, "unknown device"),
    ],
)
def test_bad_arguments_raise_value_error(options, message):
    with pytest.raises(ValueError, match=message):
        gradaudit.check(tf.sin, normal(2), **options)


def test_assert_gradients_raises_with_the_diagnosis():
    assert gradaudit.assert_gradients(tf.sin, normal(3)).verdict == "pass"
    with pytest.raises(AssertionError, match=r"(?s)x\[\d\].*sign flipped"):
        gradaudit.assert_gradients(tapped(tf.sin, times(-1)), normal(3))


def test_assert_gradients_does_not_let_an_unjudged_result_pass():
    with pytest.raises(AssertionError, match="inconclusive"):
        gradaudit.assert_gradients(tf.abs, np.zeros(1))
    assert gradaudit.assert_gradients(tf.abs, np.zeros(1), allow_inconclusive=True).verdict == "inconclusive"
    with pytest.raises(AssertionError, match="unsupported"):
        gradaudit.assert_gradients(tf.signal.rfft3d, normal(2, 2, 2), allow_inconclusive=True)


@pytest.mark.slow
def test_parametrize_turns_definitions_into_tests(cli):
    cli.write(
        "test_mine.py",
        """
        import tensorflow as tf
        import gradaudit

        def sampler(draw):
            return gradaudit.Args(draw.tensor("x", (3,), 1, 2))

        good = gradaudit.op(tf.sin, name="good")(sampler)
        bad = gradaudit.op(lambda x: x * tf.stop_gradient(x), name="bad")(sampler)

        @gradaudit.parametrize(good, bad, "rfft3d", dtypes="fp32", modes=["reverse"], cases=2)
        def test_ops(case):
            case.assert_passes()
        """,
    )
    command = [sys.executable, "-m", "pytest", "-q"]
    done = subprocess.run(command, cwd=cli.folder, env=environment(), capture_output=True, text=True)
    assert "2 failed, 2 passed, 2 skipped" in done.stdout
    assert "test_ops[bad/float32/reverse/eager/0/1]" in done.stdout
    assert "0.5 times the true one" in done.stdout


def test_parametrize_takes_any_iterable_and_any_integer():
    mark = gradaudit.parametrize("lrn", dtypes=(d for d in ["fp16"]), modes={"reverse"}, cases=np.int64(2))
    assert mark.kwargs["ids"] == ["lrn/float16/reverse/eager/0/0", "lrn/float16/reverse/eager/0/1"]


@pytest.mark.parametrize(
    ("fn", "inputs"),
    [
        (tf.matmul, [normal(2, 3).astype("float32"), normal(3, 4).astype("float32")]),
        (lambda z: z * z, [normal(3) + 1j * normal(3, seed=1)]),
        (lambda x: tf.gather(x, [1, 1]), [normal(3, 2)]),
        (tf.square, [1.0]),
        (tf.square, [[normal(3), normal(3, seed=1)]]),
        (tf.square, [(tf.constant([1.0, 2.0]), tf.Variable([3.0, 4.0]))]),
        (tf.multiply, [[[normal(2)], [[1.0, 2]]], [np.float64(1), np.float64(2)]]),
        (tf.sin, [np.zeros((0, 2))]),
        (tf.nn.softmax, [normal(30, 20).astype("float32")]),
        (lambda x: tf.sin(x) * float(x[0, 0] * 0 + 2), [normal(30, 20)]),  # cannot be traced
    ],
)
def test_compute_gradient_has_the_layout_of_tensorflows(fn, inputs):
    theirs = tf.test.compute_gradient(fn, inputs)
    theoretical, numerical = gradaudit.compute_gradient(fn, inputs)
    for ours, truth, stock in zip(theoretical, numerical, theirs[0], strict=True):
        assert (ours.shape, truth.shape, ours.dtype) == (stock.shape, stock.shape, stock.dtype)
        np.testing.assert_allclose(ours, stock, atol=1e-7)
        np.testing.assert_allclose(truth, stock, atol=1e-6)


@pytest.mark.parametrize("size", [5, 600])
def test_compute_gradient_is_accurate_in_half_precision(size):
    x = normal(size).astype("float16")
    _, (numerical,) = gradaudit.compute_gradient(tf.sin, [x])
    np.testing.assert_allclose(numerical, np.diag(np.cos(x.astype(float))), atol=1e-8)


def test_compute_gradient_keeps_a_list_that_is_no_tensor():
    theoretical, _ = gradaudit.compute_gradient(lambda parts: tf.concat(parts, 0), [[normal(2), normal(3)]])
    assert [matrix.shape for matrix in theoretical] == [(5, 2), (5, 3)]


def test_compute_gradient_takes_delta():
    _, (numerical,) = gradaudit.compute_gradient(lambda x: x**3, [np.array([2.0])], delta=0.5)
    assert numerical[0, 0] == 12.25
    with pytest.raises(ValueError, match="list or tuple"):
        gradaudit.compute_gradient(tf.sin, normal(2))
