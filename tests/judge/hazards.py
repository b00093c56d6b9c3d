"""A smooth function with a fault in a few entries, beside an unrelated awkward point in others."""

import numpy as np

from tests.judge.by_hand import Kernel, elementwise
from tests.judge.kernels import like, relu, sine, softmax, sqrt, tanh, versine


def _maximum_backward(dy, x):
    return dy * (x == x.max()) / like(x, np.sum(x == x.max()))


def _centred(x):
    return x * x - like(x, np.mean((x * x).astype(float)))


def _centred_backward(dy, x):
    return 2 * x * (dy - like(x, np.mean(dy.astype(float))))


def _centred_tangent(dx, x):
    return 2 * (x * dx - like(x, np.mean((x * dx).astype(float))))


maximum = Kernel(lambda x: x.max(keepdims=True), _maximum_backward, lambda dx, x: dx[x == x.max()].mean(keepdims=True))
SMOOTH = {"sine": sine, "centred squares": Kernel(_centred, _centred_backward, _centred_tangent)}

# A sound kernel, and the awkward values that it gets.
HAZARDS = {
    "none": (sine, [0.3, 1.9]),
    "zeros": (relu, [0] * 12 + [2, -1]),
    "an edge": (elementwise(lambda x: x * np.sqrt(x), lambda x: 1.5 * np.sqrt(x)), [0, 2.5, 0]),
    "an infinite slope": (sqrt, [0, 0, 0, 4]),
    "two edges": (elementwise(np.arcsin, lambda x: 1 / np.sqrt(1 - x * x)), [-1, 0.1, 1]),
    "a tie": (maximum, [1.75, 1.75, 0.125, 1.75]),
    "tails": (tanh, np.linspace(3.5, 7, 10)),
    "jumps": (elementwise(lambda x: x % 1, np.ones_like), [2, 2.25, -3, 0]),
    "an odd jump": (elementwise(lambda x: x + (x > 1.6484375), np.ones_like), [1.6484375, 2.1]),
    "masked logits": (softmax, [-np.inf, 0.2, 1.7, -np.inf]),
    "a steep entry": (elementwise(np.log, lambda x: 1 / x), [2**-11, 3]),
    "cancellation": (versine, [1e-3, 4e-3, 2e-2]),
    "a NaN output": (sqrt, [-2, 3, -0.5]),
    "an overflow": (elementwise(np.exp, np.exp), [1000, 0.2]),
    "a huge output": (elementwise(np.exp, np.exp), [60, 0.2]),
}
# A loss that holds one of these is NaN, infinite or too large to feel its other terms.
SPOIL_A_LOSS = ("a NaN output", "an overflow", "a huge output")
FAULTS = {"doubled": 2, "lost": 0, "negated": -1, "nan": np.nan}


def beside(smooth, hazard, size, as_loss, factor, places):
    """The kernel, which multiplies the gradient at `places` by `factor`, and its input."""
    other, values = HAZARDS[hazard]
    weights = np.resize([1.25, -0.75, 0.5, -1], size)
    fault = np.ones(size)
    fault[places] = factor

    def forward(x):
        y = np.concatenate([smooth.forward(x[:size]) * like(x, weights), other.forward(x[size:])])
        return y.astype(float).sum(keepdims=True) if as_loss else y

    def backward(dy, x):
        dy = np.broadcast_to(dy, size + other.forward(x[size:]).size)
        own = smooth.backward(dy[:size] * like(x, weights), x[:size]) * like(x, fault)
        return np.concatenate([own, other.backward(dy[size:], x[size:])])

    def tangent(dx, x):
        own = smooth.tangent(np.where(dx[:size] == 0, 0, dx[:size] * like(x, fault)), x[:size]) * like(x, weights)
        dy = np.concatenate([own, other.tangent(dx[size:], x[size:])])
        return dy.astype(float).sum(keepdims=True) if as_loss else dy

    x = np.concatenate([np.random.default_rng(size).uniform(0.3, 1.2, size), values])
    return Kernel(forward, backward, tangent), x
