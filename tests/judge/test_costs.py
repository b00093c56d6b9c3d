"""What a verdict costs, in calls and in bytes, and that no saving lets a fault through."""

import tracemalloc
from collections import Counter
from functools import partial

import numpy as np
import pytest

from gradaudit.judge import rule
from gradaudit.judge.differences import Differences, magnitudes
from gradaudit.judge.sparse import central_columns
from gradaudit.model.options import Options
from gradaudit.support import arrays
from tests.helpers import REAL_DTYPES, SMALLEST_FAULT
from tests.judge.by_hand import Kernel, elementwise, judge

SINE = elementwise(np.sin, np.cos)
LARGE = arrays.LONG + 7


def point(size):
    return np.random.default_rng(0).uniform(-1, 1, size)


def rounded_once(kernel):
    """As a half-precision kernel computes: in float32."""

    def wide(array):
        return array.astype(np.promote_types(array.dtype, np.float32))

    return Kernel(lambda x: kernel.forward(wide(x)), lambda dy, x: kernel.backward(wide(dy), wide(x)))


def off_at(kernel, entries, factor):
    def backward(dy, x):
        dx = kernel.backward(dy, x)
        dx[entries] *= factor
        return dx

    return kernel._replace(backward=backward)


def counted(kernel, x, dtype):
    """The result, and how many forward calls it took."""
    calls = []
    result = judge(kernel._replace(forward=lambda x: calls.append(1) or kernel.forward(x)), x, dtype).result
    return result, len(calls)


def counted_by_dtype(kernel, x, dtype):
    """The result, and how many calls of each pass it took in each dtype."""
    calls = Counter()

    def counting(part):
        return lambda *arrays: calls.update([(part, arrays[-1].dtype.name)]) or getattr(kernel, part)(*arrays)

    return judge(Kernel(counting("forward"), counting("backward")), x, dtype).result, calls


def mixed(matrix, claimed=None):
    """A sine and then a matrix, with a backward pass that may have another."""
    claimed = matrix if claimed is None else claimed
    return Kernel(lambda x: matrix @ np.sin(x), lambda dy, x: dy @ claimed * np.cos(x))


def with_mean(size):
    """All its columns have the last output in common."""
    return np.vstack([np.eye(size), np.full(size, 1 / size)])


@pytest.mark.parametrize(("matrix", "each"), [(with_mean, 2.2), (np.eye, 0.1)])
def test_a_smooth_float64_jacobian_takes_two_calls_for_each_group_of_columns(matrix, each):
    (few, short), (many, long) = (counted(mixed(matrix(size)), abs(point(size)), "float64") for size in (100, 200))
    assert (few.verdict, many.verdict, many.method) == ("pass", "pass", "jacobian")
    assert long - short <= each * 100


@pytest.mark.parametrize("fault", ["missing", "swapped"])
def test_a_wrong_claim_of_zeros_leaves_its_whole_group_in_doubt(fault):
    matrix = np.eye(8)
    if fault == "missing":
        matrix[2, 5] = 1e-6
    else:
        matrix[[2, 5]] = matrix[[5, 2]]
    x = np.full(8, 0.5)  # every slope is the same, so only the steps tell the columns apart
    oracle = Differences(partial(map, mixed(matrix).forward), x, np.finfo(float).eps, magnitudes(x))
    right, wrong = (
        central_columns(oracle, slice(0, 8), m * np.cos(x), oracle.central_step) for m in (matrix, np.eye(8))
    )
    np.testing.assert_allclose(right.value, matrix * np.cos(x), 0, 1e-10)
    assert np.isfinite(right.bar).all() and np.isinf(wrong.bar).all()
    result = judge(mixed(matrix, np.eye(8)), x).result
    assert result.verdict == "fail" and result.worst.index in ([2], [5])


def test_two_calls_confirm_an_entry_only_where_it_is_right_and_has_no_kink():
    x = np.array([0.5, 0.0])
    oracle = Differences(partial(map, lambda x: np.maximum(np.sin(x), 0)), x, np.finfo(float).eps, magnitudes(x))
    assert oracle.confirm(0, np.ones(2), np.cos(0.5)).value == pytest.approx(np.cos(0.5), rel=1e-9)
    assert oracle.confirm(0, np.ones(2), np.cos(0.5) * (1 + 1e-6)) is None
    assert oracle.confirm(1, np.ones(2), 0.5) is None


@pytest.mark.parametrize("size", [1000, LARGE])
@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float32"])
def test_a_smooth_probe_of_a_narrow_dtype_takes_two_calls_and_two_passes_of_its_witness(dtype, size):
    result, calls = counted_by_dtype(rounded_once(SINE), point(size), dtype)
    assert (result.verdict, result.judged) == ("pass", size)
    # Beside the two, one call gives the value, and in a small case two look for a narrower type inside.
    assert calls["forward", "float64"] == (3 if size == LARGE else 5)
    assert calls["backward", "float64"] == 2 + (dtype == "float16")  # where `upstream-scale` needs one


NARROWED = {
    "input to float32": lambda x: np.sin(x.astype("float32")).astype(x.dtype),
    "input to float16": lambda x: np.sin(x.astype("float16").astype(x.dtype)),
    "output to float32": lambda x: np.sin(x).astype("float32").astype(x.dtype),
}


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@pytest.mark.parametrize("name", NARROWED)
def test_a_large_case_still_finds_a_narrower_type_inside(name, dtype):
    kernel = rounded_once(SINE._replace(forward=NARROWED[name]))
    sound = judge(kernel, point(LARGE), dtype).result
    assert sound.verdict == "pass" and f"computes in {name.split()[-1]} inside" in sound.reason
    assert judge(kernel.scaled(0), point(LARGE), dtype).result.verdict == "fail"


def test_a_loss_whose_curvatures_add_up_takes_two_calls_and_shows_its_kink_and_its_fault():
    def loss(slope):
        def forward(x):
            return np.square(x).mean(keepdims=True) + slope * abs(x[:1]) / x.size

        return Kernel(forward, lambda dy, x: dy * (2 * x + slope * np.sign(x) * (np.arange(x.size) == 0)) / x.size)

    x = np.append(0, 0.5 + abs(point(16 * LARGE)) / 2)
    result, calls = counted_by_dtype(rounded_once(loss(0)), x, "bfloat16")
    assert (result.verdict, calls["forward", "float64"]) == ("pass", 3)
    assert judge(rounded_once(off_at(loss(0), [7], 1.3)), x, "bfloat16").result.worst.index == [7]
    assert judge(rounded_once(loss(1000)), x, "bfloat16").result.gradients["x"].counts["kink"] == 1


def with_terms_that_cancel(error=0.0):
    """The slope of entry 7 is 2**-9, as the difference of two terms that the backward pass rounds."""
    first, second = np.ones(LARGE), np.zeros(LARGE)
    first[7], second[7] = 0.4140625, 0.412109375

    def backward(dy, x):
        dx = dy * first.astype(x.dtype) - dy * second.astype(x.dtype)
        dx[7] += error * dy[7] * (x.dtype != float)
        return dx

    return Kernel(lambda x: x * (first - second).astype(x.dtype), backward)


def test_the_noise_in_a_few_entries_of_a_large_case_is_measured_without_the_witness(monkeypatch):
    def witness_passes():
        result, calls = counted_by_dtype(with_terms_that_cancel(), point(LARGE), "bfloat16")
        assert result.verdict == "pass"
        return calls["backward", "float64"]

    assert witness_passes() == 2
    monkeypatch.setattr(rule, "_FEW", 0)
    assert witness_passes() > 2


def test_that_noise_hides_no_steady_error_in_the_same_entry():
    result = judge(with_terms_that_cancel(error=0.04), point(LARGE), "bfloat16").result
    assert (result.verdict, result.worst.index) == ("fail", [7])


@pytest.mark.parametrize("size", [1000, LARGE])
@pytest.mark.parametrize(("dtype", "factor"), [("bfloat16", 1.2), ("float16", 1.02), ("float32", 1 + 1e-5)])
def test_two_calls_hide_no_wrong_entry(dtype, factor, size):
    result = judge(rounded_once(off_at(SINE, [size // 3], factor)), point(size), dtype).result
    assert (result.verdict, result.worst.index) == ("fail", [size // 3])


@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
def test_an_output_that_bends_or_curves_within_two_calls_is_measured_with_more(dtype):
    x = point(1000)
    x[5] = 0
    result = judge(elementwise(abs, np.sign), x, dtype).result  # whose slope is the mean of its two sides
    assert (result.verdict, result.gradients["x"].counts) == ("pass", {"right": 999, "kink": 1})
    wave = rounded_once(elementwise(lambda x: np.sin(64 * x), lambda x: 64 * np.cos(64 * x)))
    assert judge(wave, x, dtype).result.verdict == "pass"


def test_a_last_entry_that_is_too_small_for_the_sum_is_looked_at_alone():
    x = point(LARGE)
    x[-1], growth = -12, rounded_once(elementwise(np.exp, np.exp))
    result = judge(growth, x, "bfloat16").result
    assert (result.verdict, result.judged) == ("pass", LARGE)
    assert judge(off_at(growth, [-1], 0), x, "bfloat16").result.worst.index == [LARGE - 1]


@pytest.mark.parametrize("size", [10, 1000])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_kernel_may_write_into_its_input_and_return_the_same_buffer_each_time(dtype, size):
    buffers = {}

    def forward(x):
        np.sin(x, out=x)
        return np.positive(x, out=buffers.setdefault(x.dtype, np.empty_like(x)))

    kernel = SINE._replace(forward=forward)
    result = judge(kernel, point(size), dtype, options=Options(allow=("overwrites-input",))).result
    assert (result.verdict, result.judged) == ("pass", result.entries)
    assert judge(kernel.scaled(1.001), point(size), dtype).result.cause == "wrong-gradient"


@pytest.mark.parametrize(("entries", "fault"), [(slice(None), 1e-10), ([37], 1e-9)])
def test_two_calls_a_column_lose_no_digits_of_the_verdict(entries, fault):
    assert judge(off_at(SINE, entries, 1 + fault), point(100)).result.verdict == "fail"


@pytest.mark.parametrize("dtype", REAL_DTYPES)
def test_long_vectors_keep_the_resolution_of_short_ones(dtype):
    x = point(LARGE)
    sound = judge(rounded_once(SINE), x, dtype).result
    assert (sound.verdict, sound.judged) == ("pass", LARGE)
    assert judge(rounded_once(SINE.scaled(1 + SMALLEST_FAULT[dtype])), x, dtype).result.verdict == "fail"


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_lone_wrong_entry_is_named_in_a_number_of_calls_that_does_not_grow(dtype):
    counts = []
    for size in (arrays.LONG, 4 * arrays.LONG):
        result, calls = counted(off_at(rounded_once(SINE), [size // 3], 0), point(size), dtype)
        assert (result.verdict, result.worst.index) == ("fail", [size // 3])
        counts.append(calls)
    assert counts[1] <= counts[0] + 6


def test_a_long_loss_is_spared_the_short_steps_and_keeps_its_resolution():
    loss = Kernel(lambda x: 1000 + np.sin(x).mean(keepdims=True), lambda dy, x: dy * np.cos(x) / x.size)
    result, calls = counted(loss, point(LARGE), "float64")
    assert result.verdict == "pass" and calls < 90
    assert judge(off_at(loss, [7], 1.01), point(LARGE)).result.worst.index == [7]


def test_a_bar_far_below_what_a_sum_allows_needs_no_ladder_and_hides_no_fault():
    loss = Kernel(lambda x: 0.15 + np.sin(x).mean(keepdims=True), lambda dy, x: dy * np.cos(x) / x.size)
    result, calls = counted(rounded_once(loss), x := point(LARGE), "bfloat16")
    assert (result.verdict, result.judged) == ("pass", LARGE) and calls < 25  # a ladder takes 16 more
    assert judge(rounded_once(off_at(loss, [7], 1.3)), x, "bfloat16").result.worst.index == [7]
    assert judge(rounded_once(loss.scaled(1 + SMALLEST_FAULT["bfloat16"])), x, "bfloat16").result.verdict == "fail"


def test_two_wrong_entries_do_not_put_the_blame_between_them():
    result = judge(off_at(SINE, [1000, 60_000], 0), point(LARGE)).result
    assert result.verdict == "fail" and result.worst.index in ([1000], [60_000])


def test_a_large_half_precision_case_takes_under_120_bytes_an_element():
    x = point(2**19)
    judge(rounded_once(SINE), x[:1000], "bfloat16")  # whose imports would count
    tracemalloc.start()
    try:
        assert judge(rounded_once(SINE), x, "bfloat16").result.verdict == "pass"
        assert tracemalloc.get_traced_memory()[1] < 120 * x.size
    finally:
        tracemalloc.stop()


def test_work_in_pieces_gives_what_work_on_the_whole_does():
    rows, vector = point((2, LARGE)).astype("float32"), point(LARGE)
    wide = rows.astype(float)
    np.testing.assert_array_equal(arrays.piecewise(np.multiply, rows, vector), wide * vector)
    np.testing.assert_allclose(arrays.dot(rows, vector), wide @ vector, 1e-12)
    assert arrays.peak(abs, rows) == (abs(wide).max(), np.unravel_index(abs(wide).argmax(), wide.shape))


@pytest.mark.parametrize(("factor", "kind"), [(1, "float32"), (1e50, "float64"), (1e-50, "float64")])
def test_only_magnitudes_that_float32_holds_are_kept_in_it(factor, kind):
    values = point(LARGE) * factor
    found = magnitudes(values)
    assert found.dtype == kind
    assert (found > abs(values) / 2).all() and np.isfinite(found).all()
