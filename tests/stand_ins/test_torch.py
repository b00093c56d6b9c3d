import inspect
import warnings

import pytest

import gradaudit
from gradaudit import gradcheck, gradgradcheck

torch = pytest.importorskip("torch")
GradcheckError = torch.autograd.gradcheck.__globals__["GradcheckError"]
pytestmark = pytest.mark.filterwarnings("error:gradaudit")


def leaf(*shape, dtype=torch.float64):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0)).to(dtype).requires_grad_()


def sine(backward=lambda x, dy: dy * x.cos(), tangent=lambda x, dx: dx * x.cos()):
    class Sine(torch.autograd.Function):
        generate_vmap_rule = True

        @staticmethod
        def forward(x):
            return x.sin()

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs), ctx.save_for_forward(*inputs)

        @staticmethod
        def backward(ctx, dy):
            return backward(*ctx.saved_tensors, dy)

        @staticmethod
        def jvp(ctx, dx):
            return tangent(*ctx.saved_tensors, dx)

    return Sine.apply


def scaled(factor):
    return sine(lambda x, dy: factor * dy * x.cos())


@pytest.mark.parametrize("name", ["gradcheck", "gradgradcheck"])
def test_the_arguments_are_pytorchs(name):
    ours, stock = (inspect.signature(getattr(home, name)).parameters for home in (gradaudit, torch.autograd))
    assert [(p.name, p.kind) for p in ours.values()] == [(p.name, p.kind) for p in stock.values()]
    assert {key for key in ours if ours[key].default != stock[key].default} == {"eps", "atol", "rtol"}


@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16, torch.complex128])
def test_a_verdict_and_a_diagnosis_in_any_dtype(dtype):
    x = leaf(5, dtype=dtype)
    assert gradcheck(torch.sin, x) is True
    with pytest.raises(GradcheckError, match=r"0\.5 times"):
        gradcheck(lambda x: 0.5 * x.sin() + 0.5 * x.sin().detach(), (x,))
    assert gradcheck(scaled(0.5), [x], raise_exception=False) is False


def test_only_what_requires_a_gradient_is_differentiated():
    def function(x, constant, power):
        return x**power * constant.detach(), x.argmax(), x.detach()

    assert gradcheck(function, (leaf(3), leaf(3).detach(), 2))
    assert not gradcheck(function, (leaf(3), leaf(3), 2), raise_exception=False)
    assert not gradcheck(torch.detach, leaf(3), raise_exception=False)
    with pytest.raises(ValueError, match="no input requires a gradient"):
        gradcheck(torch.sin, leaf(3).detach())


def test_an_input_that_the_function_reaches_by_itself_is_differentiated():
    layer, x = torch.nn.Linear(2, 2).double(), leaf(2).detach()
    assert gradcheck(lambda *_: sine()(layer(x)), tuple(layer.parameters()))
    assert not gradcheck(lambda *_: scaled(0.5)(layer(x)), layer.weight, raise_exception=False)
    plain = leaf(2)
    assert gradcheck(lambda _: sine()(plain), plain)
    assert not gradcheck(lambda _: scaled(0.5)(plain), plain, raise_exception=False)


def test_an_input_that_is_no_leaf():
    inner = 2 * leaf(2)
    assert gradcheck(sine(), inner)
    with pytest.warns(UserWarning, match="left to the stock checker"):
        assert not gradcheck(lambda _: scaled(0.5)(inner), inner, raise_exception=False)


def test_a_tolerance_can_only_loosen():
    assert gradcheck(torch.sin, leaf(4, dtype=torch.float16), atol=1e-12, rtol=0)
    assert not gradcheck(scaled(1.0001), leaf(4), raise_exception=False)
    for loose in ({"rtol": 1e-3}, {"atol": 1e-3}):
        with pytest.warns(UserWarning, match="passes only by the caller's tolerance") as caught:
            assert gradcheck(scaled(1.0001), leaf(4), **loose)
        assert caught[0].filename == __file__
        assert not gradcheck(scaled(1.1), leaf(4), raise_exception=False, **loose)


@pytest.mark.parametrize(("size", "dtype"), [(3, torch.float64), (3, torch.float32), (300, torch.float64)])
def test_a_tolerance_holds_for_each_entry(size, dtype):
    x = torch.linspace(-2, 8, size, dtype=dtype, requires_grad=True)
    lossy = lambda x: torch.where(x < -1.99, x.detach(), x).exp()  # noqa: E731
    with pytest.raises(GradcheckError, match=r"(?s)Jacobian mismatch.*theoretical 0, numerical 0\.135"):
        gradcheck(lossy, x, rtol=1e-3)
    with pytest.warns(UserWarning, match="passes only by the caller's tolerance"):
        assert gradcheck(lambda x: 1.0005 * x.exp() - 0.0005 * x.exp().detach(), x, rtol=1e-3)


def test_nondet_tol_allows_for_noise_and_for_nothing_else():
    noisy = sine(lambda x, dy: dy * (x.cos() + 1e-7 * torch.randn_like(x)))
    with pytest.raises(GradcheckError, match="Backward is not reentrant"):
        gradcheck(noisy, leaf(4))
    with pytest.warns(UserWarning, match="passes only by the caller's tolerance"):
        assert gradcheck(noisy, leaf(4), nondet_tol=1e-5)
    assert not gradcheck(scaled(1.01), leaf(4), nondet_tol=0.1, raise_exception=False)


def test_inputs_that_are_more_than_their_values_are_left_to_stock():
    class Mine(torch.Tensor):
        pass

    for x in (leaf(2).detach().as_subclass(Mine), leaf(2, dtype=torch.complex128).detach().conj()):
        with pytest.warns(UserWarning, match="more than its values"):
            assert gradcheck(torch.sin, x.requires_grad_(), fast_mode=True)


def test_the_callers_own_upstream_gradient_is_judged():
    capped = sine(lambda x, dy: dy.masked_fill(abs(dy - 7) < 0.5, 0) * x.cos())
    assert gradgradcheck(capped, leaf(2))
    assert not gradgradcheck(capped, leaf(2), torch.full((2,), 7.0).double().requires_grad_(), raise_exception=False)


def test_forward_mode_when_asked():
    wrong = sine(tangent=lambda x, dx: dx)
    assert gradcheck(wrong, leaf(3))
    assert gradcheck(sine(), leaf(3), check_forward_ad=True, check_batched_forward_grad=True)
    with pytest.raises(GradcheckError, match="forward mode"):
        gradcheck(wrong, leaf(3), check_forward_ad=True)


def test_second_order():
    assert gradgradcheck(sine(), leaf(3, dtype=torch.float32), check_fwd_over_rev=True, check_batched_grad=True)
    with pytest.raises(GradcheckError, match="reverse-reverse mode"):
        gradgradcheck(sine(lambda x, dy: dy * x.detach().cos()), leaf(3))


def test_batched_gradients():
    unbatchable = sine(lambda x, dy: torch.zeros_like(x).add_(dy * x.cos()))
    assert gradcheck(sine(), leaf(3), check_batched_grad=True)
    assert gradcheck(unbatchable, leaf(3))
    with pytest.raises(GradcheckError, match="under vmap, the derivative raised"):
        gradcheck(unbatchable, leaf(3), check_batched_grad=True)


def test_a_wrong_batching_rule():
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda x: 2 * x)
        setup_context = staticmethod(lambda ctx, inputs, output: None)
        backward = staticmethod(lambda ctx, dy: Double.apply(dy))
        vmap = staticmethod(lambda info, dims, x: (2 * x.flip(0), dims[0]))

    with pytest.raises(GradcheckError, match="under vmap, the derivative is off by"):
        gradcheck(Double.apply, leaf(3), check_batched_grad=True)


@pytest.mark.parametrize("layout", [torch.sparse_coo, torch.sparse_csr])
def test_the_zeros_of_a_sparse_input_count_unless_it_is_masked(layout):
    with warnings.catch_warnings(action="ignore"):
        x = torch.tensor([[1.0, 0], [0, 2]]).double().to_sparse(layout=layout).requires_grad_()
    assert gradcheck(lambda x: x.to_dense(masked_grad=False).sin(), x)
    assert gradcheck(lambda x: x.to_dense(masked_grad=True).sin(), x, masked=True)
    on_the_diagonal = sine(lambda x, dy: dy * x.cos() * torch.eye(2))
    assert gradcheck(lambda x: on_the_diagonal(x.to_dense()), x, masked=True)
    assert not gradcheck(lambda x: on_the_diagonal(x.to_dense()), x, raise_exception=False)


def test_what_the_function_raises_arrives_as_it_is():
    with pytest.raises(ZeroDivisionError):
        gradcheck(lambda x: 1 / 0, leaf(2))
    with pytest.warns(UserWarning, match="left to the stock checker"), pytest.raises(ZeroDivisionError):
        gradcheck(sine(lambda x, dy: 1 / 0), leaf(2))


def test_where_we_cannot_judge_the_stock_checker_decides():
    at_a_kink = torch.zeros(2, dtype=torch.float64, requires_grad=True)
    with pytest.warns(UserWarning, match="left to the stock checker: inconclusive"):
        assert gradcheck(torch.abs, at_a_kink)
        assert not gradcheck(torch.relu, at_a_kink, raise_exception=False)
