"""Sound kernels that are hard to judge."""

import numpy as np

from tests.judge.by_hand import Kernel, elementwise


def _softmax(x):
    e = np.exp(x - x.max())
    return e / e.sum()


def _softmax_backward(dy, x):
    y = _softmax(x)
    return y * (dy - (dy * y).sum())


def _median_backward(dy, x):
    return dy * (np.arange(x.size) == np.argsort(x, kind="stable")[x.size // 2])


softmax = Kernel(_softmax, _softmax_backward, _softmax_backward)
median = Kernel(lambda x: np.sort(x)[x.size // 2], _median_backward)
sine = elementwise(np.sin, np.cos)
wave = elementwise(lambda x: np.sin(x * x.dtype.type(50)), lambda x: 50 * np.cos(x * x.dtype.type(50)))
sqrt = elementwise(np.sqrt, lambda x: 0.5 / np.sqrt(x))
relu = elementwise(lambda x: np.maximum(x, 0), lambda x: x > 0)
tanh = elementwise(np.tanh, lambda x: 1 - np.tanh(x) ** 2)
tanhshrink = elementwise(lambda x: x - np.tanh(x), lambda x: 1 - (1 - np.tanh(x) ** 2))
versine = elementwise(lambda x: 1 - np.cos(x), np.sin)


def like(x, constant):
    """The constant, rounded as the kernel rounds it."""
    return np.asarray(constant, x.dtype)


def linear(weights):
    """With the weights that `weights(x)` computes in x's dtype."""
    return Kernel(lambda x: x * weights(x), lambda dy, x: dy * weights(x))


def tile(copies):
    """Its backward pass is a running sum."""
    return Kernel(lambda x: np.tile(x, (copies, 1)), lambda dy, x: np.cumsum(dy, 0)[-1])


def computing_in(dtype, kernel):
    """`kernel`, casting whatever it is given."""
    return Kernel(
        lambda x: kernel.forward(x.astype(dtype)), lambda dy, x: kernel.backward(dy.astype(dtype), x.astype(dtype))
    )
