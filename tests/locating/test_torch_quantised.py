"""Quantised models, and code whose casts take more than a dtype to see through."""

import pytest

import gradaudit
from tests.helpers import ROOT

torch = pytest.importorskip("torch")
E4M3 = torch.float8_e4m3fn


def drawn(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def storing(factor):
    class Store(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: (7 * x).to(E4M3))
        backward = staticmethod(lambda ctx, dy: factor * dy.float())

    return Store


class Stored(torch.nn.Module):
    def __init__(self, store):
        super().__init__()
        self.first, self.store = torch.nn.Linear(8, 8), store

    def forward(self, x):
        return self.store.apply(self.first(x)).float().sin()


def test_a_function_that_returns_float8_is_a_unit(tmp_path):
    torch.manual_seed(0)
    sound, wrong = (Stored(storing(factor)) for factor in (7, 1))
    report = gradaudit.locate(lambda x: sound(x).sum(), drawn(4, 8))
    assert (report.verdict, report.unaudited) == ("pass", {})
    report = gradaudit.locate(lambda x: wrong(x).sum(), drawn(4, 8), save=tmp_path)
    (culprit,) = report.culprits
    assert culprit.op.endswith("Store") and "factor" in culprit.diagnosis.patterns and report.saved


class Packed(torch.Tensor):
    """A frozen weight as levels and a scale, which refuses nearly everything."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, levels, scale):
        made = torch.Tensor._make_wrapper_subclass(cls, levels.shape, dtype=torch.float32)
        made.levels, made.scale = levels, scale
        return made

    @classmethod
    def __torch_dispatch__(cls, func, types, args, kwargs=None):
        if func is not torch.ops.aten.detach.default:
            raise NotImplementedError(func)
        return Packed(args[0].levels, args[0].scale)


def adapted(factor):
    class Frozen(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.weight = weight
            return x @ weight.levels.to(x.dtype) * weight.scale

        @staticmethod
        def backward(ctx, dy):
            return factor * dy @ ctx.weight.levels.to(dy.dtype).T * ctx.weight.scale, None

    class Adapted(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first = torch.nn.Linear(8, 8)
            self.weight = torch.nn.Parameter(Packed((4 * drawn(8, 8)).to(torch.int8), 0.1), requires_grad=False)

        def forward(self, x):
            return Frozen.apply(self.first(x), self.weight)

    return Adapted()


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.01, "fail")])
def test_a_subclass_that_wraps_a_frozen_weight_passes_through(factor, verdict, tmp_path):
    model = adapted(factor)
    report = gradaudit.locate(lambda x: model(x).sum(), drawn(4, 8), save=tmp_path)
    assert (report.verdict, report.unaudited) == (verdict, {})
    assert gradaudit.check(model, drawn(4, 8)).verdict == verdict
    assert type(model.weight) is Packed


def test_pytorchs_own_fake_quantiser():
    def layer(x, factor):
        return torch.fake_quantize_per_tensor_affine(factor * x - (factor - 1) * x.detach(), 0.02, 0, -128, 127).tanh()

    results = [gradaudit.check(layer, 2 * drawn(6, 8), factor) for factor in (1, 1.1)]
    assert [(result.verdict, result.oracle) for result in results] == [("pass", "unrounded"), ("fail", "unrounded")]


def test_code_that_insists_on_its_dtype_is_shown_that_one():
    def kernel(x, factor):
        assert x.dtype == torch.bfloat16
        return (factor * x.float().sin() - (factor - 1) * x.float().sin().detach()).to(x.dtype)

    results = [gradaudit.check(kernel, drawn(40, 8), factor, dtype="bfloat16") for factor in (1, 1.02)]
    assert [(result.verdict, result.oracle) for result in results] == [("pass", "widened"), ("fail", "widened")]


@pytest.mark.skipif(not hasattr(torch.overrides, "redispatch_function"), reason="this PyTorch hides what such calls do")
@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (1.01, "fail")])
def test_a_quantiser_inside_a_custom_op_or_a_checkpoint(factor, verdict):
    def quantised(x: torch.Tensor) -> torch.Tensor:
        return (64 * x).to(E4M3).to(x.dtype) / 64

    op = torch.library.custom_op(f"quantised::{verdict}_", quantised, mutates_args=())
    op.register_autograd(lambda ctx, dy: factor * quantised(dy))

    def recomputed(x):
        return torch.utils.checkpoint.checkpoint(lambda x: op(x).sin(), x, use_reentrant=True)

    for function in (op, recomputed):
        result = gradaudit.check(function, drawn(12))
        assert (result.verdict, result.oracle) == (verdict, "unrounded")


def test_code_that_reads_bits_falls_back():
    def kernel(x):
        x = x.float()
        return x + ((x.view(torch.int32) & 0x7FFFFFFF).view(torch.float32) - x.abs()).detach()

    result = gradaudit.check(kernel, drawn(6))
    assert (result.verdict, result.oracle) == ("pass", "float64")


def test_the_docs_page():
    faulty, fix = (
        part.partition("```")[0] for part in (ROOT / "docs/quantised.md").read_text().split("```python")[1:3]
    )
    page, names = (ROOT / "docs/quantised.md").read_text(), {}
    exec(faulty, names)
    assert names["result"].verdict == "fail" and names["result"].reason in page
    wrong = next(line for line in faulty.splitlines() if "# wrong" in line)
    exec(faulty.replace(wrong, fix.strip("\n")), names)
    assert names["result"].verdict == "pass" and names["result"].warnings[0].message in page


@pytest.mark.parametrize(("factor", "culprits"), [(1, []), (0.95, ["Round"])])
def test_a_quantiser_with_a_scale_that_has_no_gradient(factor, culprits):
    class Round(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.round())
        backward = staticmethod(lambda ctx, dy: factor * dy)

    class Quantiser(torch.nn.Module):
        def forward(self, x):
            scale = x.detach().abs().amax(-1, keepdim=True) / 7.5
            return Round.apply(x / scale).clamp(-8, 7) * scale

    model = torch.nn.Sequential(torch.nn.Linear(8, 8), Quantiser())
    report = gradaudit.locate(lambda x: model(x).square().sum(), drawn(4, 8))
    assert [culprit.op.rpartition(" ")[2] for culprit in report.culprits] == culprits
    assert (report.verdict == "pass") == (not culprits)
