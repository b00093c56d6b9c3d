"""Arguments and results as people really write them."""

import sys
from collections import OrderedDict, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest

from gradaudit import check
from gradaudit.checks.subject.layout import Layout, Slot
from gradaudit.model.case import Source
from gradaudit.ops import loading
from gradaudit.support.errors import is_hand_written
from tests.frameworks.dialects import Torch
from tests.frameworks.test_contract import f  # noqa: F401
from tests.helpers import audit, normal

X = normal(2, 3)


class Attributes(dict):
    def __init__(self, w):
        super().__init__(w=w)
        self.__dict__ = self


class Dotted(dict):
    __getattr__ = dict.__getitem__


@dataclass
class Output:
    y: object
    note: str


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize(
    ("params", "read"),
    [
        (Attributes(X), lambda p: p.w),
        (Dotted(w=X), lambda p: p.w),
        (OrderedDict(w=X), lambda p: p.popitem(last=False)[1]),
        (defaultdict(int, w=X), lambda p: p["w"] + p["absent"]),
    ],
    ids=["attributes", "dotted", "ordered", "default"],
)
def test_a_subclass_of_dict_goes_in_and_a_dataclass_with_a_string_comes_out(f, params, read):  # noqa: F811
    def verdict(stop):
        return check(lambda p: (Output((w := read(p)) * stop(w), "ok"), "mean"), params, backend=f.name).verdict

    assert (verdict(lambda w: w), verdict(f.stop)) == ("pass", "fail")


def test_a_reference_may_return_the_same_dataclass(f):  # noqa: F811
    def wrapped(sine):
        return lambda x: Output(sine(x), "ok")

    assert check(wrapped(f.sin), X, reference=wrapped(np.sin), mode="value", backend=f.name).verdict == "pass"


def test_numpys_numbers_serve_as_pythons(torch):
    numbers = {"wrt": np.int64(0), "outputs": np.array([0]), "seed": np.int32(1), "rtol": np.float32(0.01)}
    result = check(lambda a, b: (a * b.detach(), a.detach()), torch.tensor(X), X, **numbers)
    assert (result.verdict, list(result.gradients)) == ("pass", ["a"])
    with pytest.raises(ValueError, match="wrt takes the positions or names"):
        check(torch.sin, X, wrt=0.5)


def test_a_lazy_module_takes_any_dtype_and_its_errors_are_verdicts(torch):
    result = check(torch.nn.Sequential(torch.nn.LazyLinear(2), torch.nn.LazyLinear(1)), torch.tensor(X))
    assert (result.verdict, len(result.gradients)) == ("pass", 5)
    assert check(torch.nn.LazyConv2d(1, 3), X).verdict == "error"
    assert check(lambda x: sys.exit(0), torch.tensor(X)).verdict == "error"


def test_threads_may_check_one_module(torch):
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Tanh())
    before = [(weight, weight.detach().clone()) for weight in model.parameters()]
    with ThreadPoolExecutor(4) as pool:
        assert set(pool.map(lambda dtype: check(model, X, dtype=dtype).verdict, ["half", "double"] * 3)) == {"pass"}
    assert all(
        now is old and torch.equal(now, copy) for now, (old, copy) in zip(model.parameters(), before, strict=True)
    )


def test_a_function_takes_its_names_from_forward_and_a_result_prints_well(torch):
    class Scale(torch.autograd.Function):
        forward = staticmethod(lambda ctx, hidden, shift: hidden + shift)
        backward = staticmethod(lambda ctx, dy: (dy / 3**0.5, dy))

    class Modern(Scale):
        forward = staticmethod(lambda hidden, shift: hidden + shift)
        setup_context = staticmethod(lambda ctx, inputs, output: None)

    for function in (Scale, Modern):
        lines = str(check(function.apply, torch.tensor(X), X)).splitlines()
        assert lines[0] == "fail: apply in float64, reverse mode" and lines[1].startswith("hidden[")
        assert "one over the square root of 3, and 3 is the size of axis 1 of hidden" in lines[4]
        assert len(lines) < 10
    assert {check(Scale.apply, torch.tensor(X), X, wrt=name).verdict for name in ("shift", 1)} == {"pass"}
    with pytest.raises(ValueError, match="unknown input 'x1'"):
        check(Scale.apply, torch.tensor(X), X, wrt="x1")


def test_a_function_without_a_definition_keeps_its_draws_under_those_names(torch):
    op = loading.find(Source("examples.torch_swiglu:SwiGLU.apply", ((2,), (2,))))
    (result,) = audit(op, "float32", cases=1, pins={"x1": 0})
    assert (result.shapes, result.case.pins) == ({"gate": [2], "up": [2]}, {"x1": 0})


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_the_map_of_a_large_tensor_shows_where_it_is_wrong(torch, dtype):
    def backward(x, dy):
        dx = dy * x.cos()
        dx[150:, 384:] *= 2
        return dx

    heat = check(
        Torch().with_backward(torch.sin, backward), normal(300, 512) / 4, dtype=dtype, backend="torch"
    ).diagnosis.heat_map
    wrong = np.array(heat.wrong)
    rows, columns = np.indices(wrong.shape)
    assert heat.spans == [300, 512] and wrong.size >= 90
    assert np.array_equal(wrong, (rows >= len(wrong) / 2) & (columns >= 0.75 * wrong.shape[1]))
    assert None not in np.ravel(heat.numerical)


def test_a_complex_input_behind_an_odd_number_of_real_ones_is_aligned():
    layout = Layout([Slot("x", (5,), "float64"), Slot("z", (2,), "complex128")])
    assert layout.unpack(np.zeros(layout.size), copy=False)[1].ctypes.data % 16 == 0


@pytest.mark.parametrize("folder", ["site-packages", "dist-packages"])
def test_an_installed_framework_is_not_hand_written(folder):
    assert not is_hand_written(f"/opt/lib/{folder}/torch/nn/functional.py")
    assert is_hand_written(f"/opt/lib/{folder}/kernels/norm.py")
