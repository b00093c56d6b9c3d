"""The stand-ins for the stock checkers, on a GPU."""

import pytest

from gradaudit import check_grads, gradcheck, gradgradcheck
from tests.helpers import normal

pytestmark = pytest.mark.gpu


def test_gradcheck_judges_the_path_for_cuda(torch):
    x = torch.tensor(normal(3, 4), device="cuda", requires_grad=True)
    assert gradcheck(torch.sin, x, check_forward_ad=True) and gradgradcheck(torch.sin, x)
    assert gradcheck(lambda x: x.softmax(-1), x.half())
    with pytest.raises(RuntimeError, match="Jacobian mismatch"):
        gradcheck(lambda x: x * x.detach() if x.is_cuda else x * x, x)


def test_check_grads_judges_arrays_on_a_gpu(jax):
    x = jax.numpy.asarray(normal(16, 16), "float32")
    check_grads(lambda x: jax.numpy.tanh(x @ x), (x,), order=2)
    with pytest.raises(AssertionError):
        check_grads(lambda x: x * jax.lax.stop_gradient(x), (x,), order=1)
