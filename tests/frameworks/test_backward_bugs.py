"""A backward pass that raises is a failure, unless the framework lacks what it asks for."""

import importlib

import pytest

from gradaudit import check
from tests.helpers import normal, with_backward


def identity_with(framework, backward):
    """`backward(library, x, dy)` as the gradient of the identity."""
    module = pytest.importorskip(framework)
    if framework == "tensorflow":
        return with_backward(module.identity, lambda x, dy: backward(module, x, dy))
    if framework == "jax":
        function = module.custom_vjp(lambda x: x)
        function.defvjp(lambda x: (x, x), lambda x, dy: (backward(importlib.import_module("jax.lax"), x, dy),))
        return function

    class Identity(module.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x.clone()

        @staticmethod
        def backward(ctx, dy):
            return backward(module, *ctx.saved_tensors, dy)

    return Identity.apply


BUGS = {
    "times None": lambda lib, x, dy: dy * None,
    "and without brackets": lambda lib, x, dy: dy * (x > 0 & x < 1),
    "the root of a size": lambda lib, x, dy: dy / lib.sqrt(x.shape[-1]),
    "a float index": lambda lib, x, dy: dy[x],
    "inverted floats": lambda lib, x, dy: dy * ~x,
}


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("bug", BUGS)
@pytest.mark.parametrize("framework", ["tensorflow", "torch", "jax"])
def test_a_bug_fails_at_its_line(framework, bug, dtype):
    result = check(identity_with(framework, BUGS[bug]), normal(4), dtype=dtype, backend=framework)
    assert result.verdict == "fail"
    assert "test_backward_bugs.py" in result.reason


@pytest.mark.parametrize("execution", ["graph", "jit"])
@pytest.mark.parametrize("framework", ["tensorflow", "jax"])
def test_it_fails_when_compiled(framework, execution):
    for bug in BUGS.values():
        assert check(identity_with(framework, bug), normal(4), backend=framework, execution=execution).verdict == "fail"


def test_a_kernel_that_the_framework_lacks_in_one_dtype_is_unsupported():
    function = identity_with("torch", lambda torch, x, dy: torch.fft.irfft(torch.fft.rfft(dy)))
    verdicts = [check(function, normal(4), dtype=dtype, backend="torch").verdict for dtype in ("float32", "bfloat16")]
    assert verdicts == ["pass", "unsupported"]


@pytest.mark.parametrize("framework", ["tensorflow", "torch", "jax"])
def test_a_backward_pass_that_says_it_is_not_implemented_is_unsupported(framework):
    def backward(*_):
        raise NotImplementedError("inference only")

    assert check(identity_with(framework, backward), normal(4), backend=framework).verdict == "unsupported"
