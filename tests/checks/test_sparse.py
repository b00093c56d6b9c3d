"""Sparse inputs, whose stored values are differentiated."""

import numpy as np
import pytest
import tensorflow as tf

from gradaudit import check

DENSE = np.float32([[0.5, 0, -1.25], [0, 2, 0]])


def tensorflow():
    return tf.sparse.from_dense(DENSE), lambda x: tf.sin(tf.sparse.to_dense(x)), tf.stop_gradient


def pytorch(layout):
    torch = pytest.importorskip("torch")
    return torch.tensor(DENSE).to_sparse(layout=getattr(torch, layout)), lambda x: x.to_dense().sin(), torch.detach


def bcoo():
    jax, sparse = pytest.importorskip("jax"), pytest.importorskip("jax.experimental.sparse")
    return sparse.BCOO.fromdense(DENSE), lambda x: jax.numpy.sin(x.todense()), jax.lax.stop_gradient


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("make", [tensorflow, lambda: pytorch("sparse_coo"), lambda: pytorch("sparse_csr"), bcoo])
def test_a_sparse_input(make):
    x, function, stop = make()
    (gradient,) = check(function, x).gradients.values()
    assert (gradient.verdict, gradient.counts) == ("pass", {"right": 18})
    assert check(function, x, mode="reverse-reverse").verdict == "pass"
    assert "factor" in check(lambda x: function(x) + stop(function(x)), x).diagnosis.patterns
