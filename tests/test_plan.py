import pytest

from gradaudit.support.errors import UsageError
from gradaudit.sweep import plan, selection, shrink
from gradaudit.sweep.settings import Settings
from tests.helpers import ROOT, audit


def cases(**flags):
    settings = Settings().updated(**flags)
    return plan.cases(selection.select(settings), settings)


def test_the_default_is_the_core_tag():
    assert {case.op for case in cases()} == {
        *("lrn", "fake_quant", "fake_quant_args", "fake_quant_per_channel", "softmax", "relu6", "elu", "selu"),
        *("conv2d", "depthwise_conv2d", "rrelu", "resampler", "rfft", "rfft2d", "rfft3d", "irfft", "irfft2d"),
    }


def test_all_means_what_the_op_has():
    planned = cases(ops=["conv2d"], modes=["all"], executions=["all"], dtypes=["fp32"], cases=1)
    assert len(planned) == 5 * 4
    with pytest.raises(UsageError, match="does not declare float64"):
        cases(ops=["lrn"], dtypes=["double"])


def test_an_op_that_lacks_a_dtype_is_refused_only_if_it_was_asked_for_by_itself():
    file = ROOT / "configs/examples.toml"
    assert "my_cholesky" not in {case.op for case in cases(ops=[str(file)], dtypes=["half"])}
    for ops, dtype in (([f"{file}::my_gather", f"{file}::my_cholesky"], "half"), (["xdivy", str(file)], "c64")):
        with pytest.raises(UsageError, match="does not declare"):
            cases(ops=ops, dtypes=[dtype])


def test_a_huge_sweep_is_refused():
    with pytest.raises(UsageError, match="the limit is 2,000,000"):
        cases(cases=100_000)


def test_large_cases_have_sizes_at_tile_edges():
    results = audit("softmax", "float32", large=True)
    assert {(result.verdict, result.method) for result in results} <= {("pass", "probe"), ("pass", "jacobian")}
    assert all({127, 128, 129, 255, 257, 1025, 4097} & set(result.shapes["x"]) for result in results)


def test_a_condition_is_stated_only_when_it_is_no_accident():
    def condition(fails, sizes=range(1, 17)):
        return shrink.condition([({"n": n, "m": n % 3}, fails(n)) for n in sizes])

    assert condition(lambda n: n > 4) == "fails only when n >= 5"
    assert condition(lambda n: n % 4 != 0) == "fails only when n is not a multiple of 4"
    assert condition(lambda n: n in (2, 3, 7, 12)) is None
    assert condition(lambda n: n > 4, [3, 8]) is None
