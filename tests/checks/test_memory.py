"""Running out of memory. Every allocation here is far beyond any machine's address space, and is refused at once."""

import ast

import numpy as np
import pytest

import gradaudit
from gradaudit import Args, Invalid, assert_gradients, check, compute_gradient
from gradaudit.reports import fault_groups
from tests.frameworks import dialects
from tests.helpers import ROOT, audit, normal

X = normal(3).astype("float32")
HUGE = 2**58  # float32 elements: 1 EiB


def exhaust():
    np.empty(HUGE, "float32")


@pytest.fixture(params=["numpy", "tensorflow", "torch", "jax"])
def hungry(request):
    """A framework, an allocation that it cannot make, and how the size is told."""
    module = pytest.importorskip(request.param)
    return {
        "numpy": lambda: (dialects.TensorFlow(), exhaust, "1 EiB"),
        "tensorflow": lambda: (dialects.TensorFlow(), lambda: module.ones([HUGE]), f"shape [{HUGE}]"),
        "torch": lambda: (dialects.Torch(), lambda: module.empty(HUGE), "1 EiB"),
        "jax": lambda: (dialects.Jax(), lambda: module.numpy.ones(HUGE, "float32").block_until_ready(), "1 EiB"),
    }[request.param]()


@pytest.fixture
def tf():
    return dialects.TensorFlow()


def is_clear(result, size="1 EiB"):
    reason = result.reason
    assert result.verdict == "error" and reason.startswith("memory ran out"), result
    return size in reason and "smaller inputs" in reason and "test_memory.py:" in reason


@pytest.mark.parametrize("where", ["forward", "backward", "oracle", "step", "witness"])
def test_a_lack_of_memory_is_an_error_wherever_it_comes(hungry, where):
    fw, allocate, size = hungry
    point = normal(300 if where == "witness" else 3).astype("float32")  # only a probe needs a witness

    def forward(x):
        is_wide = "64" in str(x.dtype)
        # Reading a value keeps JAX from tracing it, which would give an oracle that never runs this code.
        has_moved = where in ("oracle", "step") and bool(x[0] != point[0])
        if where == "forward" or (is_wide and (where == "oracle" or has_moved)):
            allocate()
        return fw.sin(x)

    def backward(x, dy):
        if where == "backward" or (where == "witness" and "64" in str(x.dtype)):
            allocate()
        return dy * fw.cos(x)

    result = check(fw.with_backward(forward, backward), point, backend=fw.name)
    assert is_clear(result, size)
    assert where == "forward" or f"the inputs have {point.size} elements" in result.reason


@pytest.mark.parametrize("declared", ["reference", "gradient", "baseline"])
def test_a_definition_that_runs_out_is_not_called_broken(tf, declared):
    assert is_clear(check(tf.sin, X, **{declared: lambda *args: exhaust()}))


def test_an_error_raised_from_the_allocators_counts(tf):
    def fn(x):
        try:
            exhaust()
        except MemoryError as error:
            raise NotImplementedError("no workspace") from error

    assert is_clear(check(fn, X))


def test_pytest_and_compute_gradient_say_the_same(tf):
    def fn(x):
        return exhaust() if x.dtype == "float64" else tf.sin(x)

    with pytest.raises(AssertionError, match="memory ran out when 1 EiB more was needed"):
        assert_gradients(fn, X)
    with pytest.raises(MemoryError, match=r"memory ran out when 1 EiB .* gradaudit\.check"):
        compute_gradient(fn, [X])


def test_inputs_that_our_own_code_cannot_hold_are_an_error(tf):
    view = np.broadcast_to(np.float32(1), [HUGE])  # it takes no memory until it is copied to float64
    [result] = audit(gradaudit.op(tf.sin)(lambda d: Args(view)), "float32", cases=1)
    assert result.verdict == "error" and result.reason.startswith("memory ran out when 2 EiB more was needed")


def test_a_sweep_gives_an_error_for_a_sampler_and_for_an_invalid_input(tf):
    def draw(d):
        return Args(d.tensor("x", [3]), False)

    def fn(x, is_greedy):
        return exhaust() if is_greedy else tf.sin(x)

    [result] = audit(gradaudit.op(fn)(lambda d: exhaust()), "float32", cases=1)
    assert result.verdict == "error" and "memory ran out when 1 EiB" in result.reason
    invalid = Invalid("greedy", lambda d: Args(d.tensor("x", [3]), True), ValueError)
    [result] = audit(gradaudit.op(fn, invalid=[invalid])(draw), "float32", "rejects", cases=1)
    assert is_clear(result)
    assert fault_groups.standings([result]) == {"Out of memory": [result.op]}


@pytest.mark.parametrize(
    ("factor", "verdict", "losses"),
    [(1, "pass", ["so this was not tried", "were not all tried"]), (2, "fail", ["the failure was not diagnosed"])],
)
def test_a_verdict_outlasts_a_lack_of_memory_in_what_follows_it(tf, factor, verdict, losses):
    def starved(allowed):
        calls.clear()

        def backward(x, dy):
            calls.append(x)
            return exhaust() if len(calls) > allowed else factor * dy * tf.cos(x)

        return check(tf.with_backward(tf.sin, backward), X.astype("float64"))

    calls, said = [], ""
    assert starved(np.inf).verdict == verdict
    allowed = len(calls)
    while not all(loss in said for loss in losses):
        result = starved(allowed := allowed - 1)
        assert result.verdict == verdict
        assert result.warnings and all("memory ran out" in notice.message for notice in result.warnings)
        said += str(result.warnings)


def test_no_handler_in_the_checks_swallows_a_lack_of_memory():
    def is_blind(node):
        if isinstance(node, ast.Call):
            return ast.unparse(node) == "suppress(Exception)"
        is_broad = isinstance(node, ast.ExceptHandler) and ast.unparse(node).startswith("except Exception")
        return is_broad and "ran_out(" not in ast.unparse(node)

    paths = [*ROOT.glob("gradaudit/checks/**/*.py"), *ROOT.glob("gradaudit/judge/**/*.py")]
    trees = {
        path: ast.parse(path.read_text(encoding="utf-8"))
        for path in paths
        if "Exception" in path.read_text(encoding="utf-8")
    }
    blind = [f"{path}:{node.lineno}" for path, tree in trees.items() for node in ast.walk(tree) if is_blind(node)]
    assert not blind, "write `except survivable():` there"
