"""Faulty functions under random arguments, beside the real stock checkers: what they reject, so do we."""

import numpy as np
import pytest

import gradaudit

pytestmark = pytest.mark.filterwarnings("ignore")
TOLERANCES = [{}, {"rtol": 1e-3}, {"atol": 1e-4}, {"atol": 1e-3, "rtol": 1e-2}, {"rtol": 0.1}]
# Each gives the true value or gradient `g` at `x` an error of about `size`.
FAULTS = {
    "factor": lambda xp, x, g, size: g * (1 + size),
    "offset": lambda xp, x, g, size: g + size,
    "ripple": lambda xp, x, g, size: g * (1 + size * xp.sin(50 * x)),
    "smallest lost": lambda xp, x, g, size: xp.where(abs(g) == abs(g).min(), 0 * g, g),
    "nan": lambda xp, x, g, size: xp.where(x == x.max(), g * np.nan, g),
}
FUNCTIONS = {"exp": lambda xp, x: xp.exp(x), "sinh": lambda xp, x: xp.cosh(x), "sin": lambda xp, x: xp.cos(x)}


def complaint(checker, *args, **kwargs):
    try:
        checker(*args, **kwargs)
    except Exception as error:
        return error
    return None


def assert_no_greener(stock, ours, *args, **kwargs):
    """Returns whether the stock checker rejected the call."""
    if (theirs := complaint(stock, *args, **kwargs)) is not None:
        error = complaint(ours, *args, **kwargs)
        assert type(error) is type(theirs), (error, theirs)
        assert str(error).strip("('").split()[:3] == str(theirs).strip("('").split()[:3]
    return theirs is not None


def drawn(rng):
    name, fault = (str(rng.choice(list(each))) for each in (FUNCTIONS, FAULTS))
    x = rng.uniform(-3, 8, rng.choice([1, 4, 9]))
    return name, FAULTS[fault], 10 ** rng.uniform(-4, 0), x, dict(rng.choice(TOLERANCES))


def torch_op(torch, name, slope=None, backward=None, tangent=None, materialize=True):
    slope = slope or (lambda x: FUNCTIONS[name](torch, x))

    class Op(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, shift):
            ctx.save_for_backward(x), ctx.save_for_forward(x), ctx.set_materialize_grads(materialize)
            return getattr(torch, name)(x) + shift

        @staticmethod
        def backward(ctx, dy):
            (x,) = ctx.saved_tensors
            return (backward(x, dy, slope(x)) if backward else dy * slope(x)), dy

        @staticmethod
        def jvp(ctx, dx, dshift):
            (x,) = ctx.saved_tensors
            return tangent(dx, dshift, slope(x)) if tangent else dx * slope(x) + dshift

    return Op.apply


@pytest.mark.slow
@pytest.mark.parametrize("checker", ["gradcheck", "gradgradcheck"])
def test_pytorch(checker):
    torch, rng, rejected = pytest.importorskip("torch"), np.random.default_rng(0), 0
    torch.manual_seed(0)
    for _ in range(40):
        name, fault, size, x, arguments = drawn(rng)

        def slope(x, name=name, fault=fault, size=size):
            true = FUNCTIONS[name](torch, x)
            wrong = fault(torch, x, true, size)
            return wrong if checker == "gradcheck" else wrong + (true - wrong).detach().nan_to_num()

        arguments |= {"nondet_tol": float(rng.choice([0, 0.1])), "fast_mode": bool(rng.integers(2))}
        arguments |= {"check_forward_ad": bool(rng.integers(2))} if checker == "gradcheck" else {}
        inputs = tuple(torch.tensor(each, requires_grad=True) for each in (x, 0 * x))
        pair = getattr(torch.autograd, checker), getattr(gradaudit, checker)
        rejected += assert_no_greener(*pair, torch_op(torch, name, slope), inputs, **arguments)
    assert rejected >= 10


BESIDE_THE_JACOBIAN = {
    "no zero for a zero": {"backward": lambda x, dy, g: dy * g + 1e-300},
    "raises on None": {"backward": lambda x, dy, g: dy * g, "materialize": False},
    "refuses None": {"backward": lambda x, dy, g: g.mul(dy) if dy is not None else g @ g[1:], "materialize": False},
    "None taken for ones": {"backward": lambda x, dy, g: g if dy is None else dy * g, "materialize": False},
    "last digits vary": {"backward": lambda x, dy, g: dy * g * (1 + 1e-15 * np.random.randint(-2, 3))},
    "sparse": {"backward": lambda x, dy, g: (dy * g).to_sparse()},
    "no tangent taken for ones": {
        "backward": lambda x, dy, g: None if dy is None else dy * g,
        "tangent": lambda dx, dshift, g: (g if dx is None else dx * g) + (0 if dshift is None else dshift),
        "materialize": False,
    },
}


@pytest.mark.parametrize("fault", BESIDE_THE_JACOBIAN)
def test_pytorchs_checks_beside_the_jacobian(fault):
    torch = pytest.importorskip("torch")
    np.random.seed(0)
    inputs = tuple(torch.linspace(0, 1, 5, dtype=torch.float64, requires_grad=True) for _ in range(2))
    op = torch_op(torch, "sin", **BESIDE_THE_JACOBIAN[fault])
    assert assert_no_greener(torch.autograd.gradcheck, gradaudit.gradcheck, op, inputs, check_forward_ad=True)


def test_a_nan_beside_sound_outputs_still_fails():
    torch = pytest.importorskip("torch")
    x = torch.tensor([-1.0, 2, 3], dtype=torch.float64, requires_grad=True)
    assert assert_no_greener(torch.autograd.gradcheck, gradaudit.gradcheck, torch.log, x)


def test_jax():
    jax, rng, rejected = pytest.importorskip("jax"), np.random.default_rng(0), 0
    from jax import test_util

    for _ in range(30):
        name, fault, size, x, arguments = drawn(rng)
        in_value = not rng.integers(4)

        def rule(primals, tangents, name=name, fault=fault, size=size, in_value=in_value):
            y, slope = getattr(jax.numpy, name)(*primals), FUNCTIONS[name](jax.numpy, *primals)
            wrong = fault(jax.numpy, *primals, y if in_value else slope, size)
            return (wrong, tangents[0] * slope) if in_value else (y, tangents[0] * wrong)

        op = jax.custom_jvp(lambda x, name=name: getattr(jax.numpy, name)(x))
        op.defjvp(rule)
        with jax.enable_x64(True):
            given = op, (np.resize(x, 4),), 1, [str(rng.choice(["fwd", "rev"]))]
            rejected += assert_no_greener(test_util.check_grads, gradaudit.check_grads, *given, **arguments)
    assert rejected >= 10
