"""What the pytest plugin puts in the place of TensorFlow's checkers."""

import numpy as np
import pytest
import tensorflow as tf

import gradaudit
from gradaudit.stand_ins.tensorflow import compute_gradient, compute_gradient_error, compute_gradient_v1
from tests.helpers import normal, tapped, times

v1 = tf.compat.v1
pytestmark = pytest.mark.filterwarnings("error:gradaudit")


@pytest.fixture
def session():
    with tf.Graph().as_default(), v1.Session() as made:
        yield made


def layer(x):
    return tf.tanh(x @ tf.constant(normal(3, 2), x.dtype))


@pytest.mark.parametrize("checker", [compute_gradient, gradaudit.compute_gradient])
def test_graph_mode_gives_tensorflows_matrices(session, checker):
    def function(x, gain):
        return tf.gather(layer(x * gain), [1, 1, 0])

    given = [tf.constant(normal(2, 3)), normal(3, seed=1)]
    for ours, theirs in zip(checker(function, given), tf.test.compute_gradient(function, given, 1e-5), strict=True):
        for pair in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(*pair, atol=1e-8)


def test_a_wrong_gradient_fails_in_either_mode_whatever_the_bound(request):
    for _ in ("eager", "graph"):
        with pytest.raises(AssertionError, match=r"1\.02 times the true one") as caught:
            compute_gradient(tapped(layer, times(1.02)), [normal(2, 3).astype("float32")])
        assert "rtol" not in str(caught.value)
        request.getfixturevalue("session")


@pytest.mark.parametrize("dtype", [tf.float32, tf.complex128])
def test_placeholders_feeds_and_variables_give_tensorflows_matrices(session, dtype):
    x, shift, weight = v1.placeholder(dtype, [None, 3]), v1.placeholder(dtype, []), tf.Variable(tf.ones(3, dtype))
    y = tf.sin(x * weight + shift)[:, :2]
    found = []
    for checker in (compute_gradient_v1, v1.test.compute_gradient):
        np.random.seed(0)
        found.append(checker(x, [2, 3], y, [2, 2], init_targets=[weight.initializer], extra_feed_dict={shift: 0.5}))
    np.testing.assert_allclose(*found, atol=2e-4)
    np.testing.assert_allclose(*found[0], atol=1e-6)


def test_each_tensor_of_a_list_moves_alone(session):
    a, b, starts = tf.constant([2.0]), tf.constant([3.0]), [np.array([5.0]), np.array([7.0])]
    found = compute_gradient_v1([a, b], [[1], [1]], a * b, [1], x_init_value=starts)
    np.testing.assert_allclose(np.ravel(found), [3, 3, 2, 2])


def test_a_y_that_is_a_gradient_itself(session):
    x = tf.constant(normal(4), tf.float16)
    (sound,), (wrong,) = (tf.gradients(tf.nn.elu(each) ** 2, each) for each in (x, tapped(tf.identity, times(0.5))(x)))
    assert compute_gradient_error(x, [4], sound, [4], x_init_value=normal(4)) < 1e-2
    with pytest.raises(AssertionError, match="times the true one"):
        compute_gradient_error(x, [4], wrong, [4], x_init_value=normal(4))


BODIES = {
    "plain": layer,
    "function": tf.function(layer, autograph=False),
    "loop": lambda x: tf.while_loop(lambda i, y: i < 2, lambda i, y: (i + 1, tf.sin(y)), (0, layer(x)))[1],
    "float32 kernel": lambda x: tf.nn.local_response_normalization(layer(x)[None, None], 1),
}


@pytest.mark.parametrize("body", BODIES)
def test_in_half_precision_the_error_is_the_kernels(session, body):
    x = tf.constant(normal(2, 3), tf.float16)
    y = BODIES[body](x)
    given = x, [2, 3], y, y.shape.as_list(), normal(2, 3).astype("float16")
    assert compute_gradient_error(*given) < 2e-3 < 0.05 < v1.test.compute_gradient_error(*given)


def test_what_we_cannot_judge_is_left_to_tensorflow(session):
    x = tf.zeros([0, 2])
    with pytest.warns(UserWarning, match="left to the stock checker"):
        assert compute_gradient_error(x, [0, 2], tf.nn.relu(x), [0, 2]) == 0
