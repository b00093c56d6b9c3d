"""Functions in plain numpy, with a backward pass written by hand."""

import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
from scipy.optimize import rosen, rosen_der, rosen_hess_prod

import gradaudit
from gradaudit import check
from tests.helpers import ROOT, audit, environment, normal, verdicts

X = normal(5)
PAIR = """
    import numpy as np

    def softplus(x):
        return np.logaddexp(0, x)

    def right(dy, x):
        return dy / (1 + np.exp(-x))

    def wrong(dy, x):
        return dy / (1 + np.exp(x))
"""


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("size", [5, 3000])
def test_an_objective_and_its_hessian_vector_product(size, dtype):
    x = normal(size)
    for factor, verdict in ((1, "pass"), (1.001, "fail")):
        first = check(rosen, x, backward=lambda dy, x, k=factor: k * dy * rosen_der(x), dtype=dtype)
        second = check(rosen_der, x, backward=lambda v, x, k=factor: k * rosen_hess_prod(x, v), dtype=dtype)
        assert (first.verdict, second.verdict, first.backend) == (verdict, verdict, "numpy")


def affine(x, params, labels, scale):
    y = scale * (x @ params["w"] + params["b"])
    return y[np.arange(len(x)), labels], {"norm": (y * y).sum(), "name": "affine"}


def affine_backward(dy, x, params, labels, scale):
    upstream = 2 * dy[1]["norm"] * scale * (x @ params["w"] + params["b"])
    upstream[np.arange(len(x)), labels] += dy[0]
    upstream *= scale
    return upstream @ params["w"].T, {"w": x.T @ upstream, "b": upstream.sum(0)}


AFFINE = normal(4, 3), {"w": normal(3, 2, seed=1), "b": normal(2, seed=2)}, np.array([0, 1, 1, 0]), 0.5


@pytest.mark.parametrize("rest", [(), (None, None)])
@pytest.mark.parametrize("options", [{}, {"outputs": 0}, {"wrt": "params['w']"}])
def test_nested_inputs_and_outputs_with_or_without_places_for_the_constants(rest, options):
    assert check(affine, *AFFINE, backward=lambda *a: (*affine_backward(*a), *rest), **options).verdict == "pass"


def test_the_wrong_input_is_named():
    def backward(*given):
        dx, params = affine_backward(*given)
        return dx, params | {"b": params["b"] / 4}

    found = {name: gradient.verdict for name, gradient in check(affine, *AFFINE, backward=backward).gradients.items()}
    assert found == {"x": "pass", "params['b']": "fail", "params['w']": "pass"}


def test_a_pair_may_share_a_cache_and_write_into_its_arguments():
    cache = {}

    def forward(x):
        x *= 2
        cache["y"] = np.tanh(x)
        return cache["y"]

    def backward(dy, x):
        dy *= 2 - 2 * cache["y"] ** 2
        return dy

    x = X.copy()
    assert check(forward, x, backward=backward).verdict == "pass"
    assert np.array_equal(x, X)


def test_complex_numbers_take_the_conjugate():
    z = X + 1j * normal(5, seed=1)
    assert check(np.exp, z, backward=lambda dy, z: dy * np.exp(z).conj()).verdict == "pass"
    assert "conjugate" in check(np.exp, z, backward=lambda dy, z: dy * np.exp(z)).diagnosis.patterns


@pytest.mark.parametrize(
    ("backward", "words"),
    [
        (lambda dy, x: None, "theoretical None"),
        (lambda dy, x: dy[:2], "has shape [2], not [5]"),
        (lambda dy, x: (dy, dy), "must return 1 gradient(s), and it returned 2"),
    ],
)
def test_a_malformed_gradient_fails(backward, words):
    result = check(np.sin, X, backward=backward)
    assert result.verdict == "fail"
    assert words in result.reason


@pytest.mark.parametrize("options", [{"mode": "forward"}, {"mode": "reverse-reverse"}, {"execution": "jit"}])
def test_what_the_pair_does_not_give_is_unsupported(options):
    assert check(np.sin, X, backward=lambda dy, x: dy * np.cos(x), **options).verdict == "unsupported"


@pytest.mark.parametrize("fn", [rosen, lambda x: x * np.exp(x), lambda x: x.copy().sum()])
@pytest.mark.parametrize("options", [{}, {"gradient": lambda dy, x: dy * rosen_der(x)}, {"backend": "numpy"}])
def test_without_a_backward_pass_it_is_an_error_that_asks_for_one(fn, options):
    with pytest.raises(ValueError, match="backward="):
        check(fn, X, **options)


def test_code_that_autodiff_can_follow_keeps_its_failure():
    assert check(lambda x: x * x, X, gradient=lambda dy, x: dy * x).verdict == "fail"


def test_a_framework_takes_no_backward_pass():
    with pytest.raises(ValueError, match="backward is for functions in plain numpy"):
        check(lambda x: x * x, X, backward=lambda dy, x: 2 * dy * x, backend="tensorflow")
    with pytest.raises(ValueError, match="no step to record"):
        gradaudit.locate(np.sum, X, backend="numpy")


def test_a_definition():
    @gradaudit.op(np.power, backward=lambda dy, x, n: dy * n * x ** (n - 1), reference=lambda x, n: x**n)
    def power(draw):
        return gradaudit.Args(draw.tensor("x", [3, 4]), draw.int("n", 1, 4))

    assert power.dtypes == ("float32", "float64")
    assert verdicts([*audit(power, "float32"), *audit(power, "float64", "value")]) == {"pass"}


@pytest.mark.slow
def test_a_toml_file_and_a_flag(cli):
    cli.write("pair.py", PAIR)
    cli.write("ops.toml", '[ops.soft]\ntarget = "pair:softplus"\nbackward = "pair:right"\ninputs.x.shape = [4]')
    results = cli.results("run", "ops.toml", "--cases", 2, code=0)
    assert {(r["backend"], r["dtype"], r["verdict"]) for r in results} == {
        ("numpy", dtype, "pass") for dtype in ("float32", "float64")
    }
    flags = ["pair:softplus", "--shape", 4, "--cases", 1]
    screen = cli("run", *flags, "--backward", "pair:wrong", code=1).stdout
    assert "theoretical" in cli(*shlex.split(re.search(r"gradaudit (replay .*)", screen)[1]), code=1).stdout
    assert "--backward" in cli.results("run", *flags, "--dtype", "float32", code=2)[0]["reason"]
    assert "'lrn' runs in tensorflow" in cli("run", "lrn", "--backward", "pair:right", code=2).stderr


@pytest.mark.slow
def test_the_examples_in_the_manual_pass_and_import_no_framework():
    page = (ROOT / "docs/frameworks.md").read_text(encoding="utf-8").partition("## Plain numpy")[2]
    code = re.search(r"```python\n(.*?)```", page, re.DOTALL)[1]
    code += "import sys; assert not {'tensorflow', 'keras', 'torch', 'jax'} & set(sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], env=environment(True), capture_output=True, text=True)
    assert (done.returncode, re.findall(r"(?m)^(\w+): rosen", done.stdout)) == (0, ["pass", "pass"]), done.stderr
