"""PyTorch's devices and switches, as far as a CPU shows them."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from operator import attrgetter

import pytest

from gradaudit import check, compute_gradient
from gradaudit.model import names
from tests.helpers import normal

torch = pytest.importorskip("torch")
from gradaudit.frameworks.torch import draws, graph  # noqa: E402
from gradaudit.frameworks.torch import switches as torch_switches  # noqa: E402

X = torch.tensor(normal(2, 3), dtype=torch.float32)
SWITCHES = [
    *(f"{level}fp32_precision" for level in ("", "cuda.matmul.", "cudnn.", "cudnn.conv.", "mkldnn.matmul.")),
    *("cuda.matmul.allow_tf32", "cudnn.allow_tf32", "cudnn.benchmark", "cuda.matmul.allow_fp16_accumulation"),
    *(f"cuda.matmul.allow_{half}_reduced_precision_reduction" for half in ("fp16", "bf16")),
]


def switches():
    """None for one that cannot be read, because the two interfaces disagree."""
    found = dict.fromkeys([*SWITCHES, "matmul"]) | {"triton": os.environ.get("TRITON_F32_DEFAULT")}
    for name in SWITCHES:
        with suppress(RuntimeError):
            found[name] = attrgetter(name)(torch.backends)
    with suppress(RuntimeError):
        found["matmul"] = torch.get_float32_matmul_precision()
    return found


@pytest.fixture
def defaults_afterwards():
    yield
    backends = torch.backends
    torch.set_float32_matmul_precision("highest")
    for level in (backends, backends.cudnn, backends.cuda.matmul, backends.mkldnn.matmul):
        level.fp32_precision = "none"
    backends.cudnn.allow_tf32, backends.cudnn.benchmark, backends.cuda.matmul.allow_fp16_accumulation = (
        True,
        False,
        False,
    )


@pytest.mark.parametrize("tf32", [False, True])
@pytest.mark.parametrize(
    "program",
    [
        "cudnn.benchmark = cuda.matmul.allow_fp16_accumulation = True",
        "cuda.matmul.allow_tf32 = True; cudnn.allow_tf32 = False",
        "torch.set_float32_matmul_precision('medium')",
        "torch.backends.fp32_precision = 'tf32'",
        "cuda.matmul.fp32_precision = 'tf32'; cudnn.conv.fp32_precision = 'ieee'",
        "cuda.matmul.allow_tf32 = True; cuda.matmul.fp32_precision = cudnn.fp32_precision = 'ieee'",
    ],
)
def test_both_tf32_interfaces_are_pinned_and_put_back(program, tf32, defaults_afterwards):
    exec(program, {"torch": torch, "cuda": torch.backends.cuda, "cudnn": torch.backends.cudnn})
    before = switches()
    with ExitStack() as undo:
        torch_switches.pin_matmul(tf32, undo)
        torch_switches.pin_cuda(tf32, undo)
        pinned = switches()
    assert switches() == before
    assert {pinned[name] for name in SWITCHES if name.endswith("allow_tf32")} == {tf32}
    newer = ("cuda.matmul.fp32_precision", "cudnn.conv.fp32_precision", "triton")
    assert {pinned[name] for name in newer} == {"tf32" if tf32 else "ieee"}
    assert {pinned[name] for name in SWITCHES[-4:]} == {False}


def test_a_cpu_multiplies_in_full_precision_whatever_the_caller_set(defaults_afterwards):
    seen = set()

    def square(x):
        seen.add(torch.get_float32_matmul_precision())
        return x @ x.T

    torch.set_float32_matmul_precision("medium")
    assert check(square, X, tf32=True).verdict == "pass"
    assert (seen, torch.get_float32_matmul_precision()) == ({"highest"}, "medium")


def test_a_device_may_be_given_as_pytorch_gives_it():
    assert check(torch.sin, X).device == check(torch.sin, X, device=torch.device("cpu")).device == "cpu"
    assert [names.device(torch.device(name)) for name in ("cuda", "cuda:1")] == ["gpu", "gpu:1"]


@pytest.mark.parametrize("kind", ["mps", "xpu", "meta"])
def test_other_kinds_of_device_are_refused(kind):
    with pytest.raises(ValueError, match=f"{kind} devices are not supported"):
        check(torch.sin, X, device=torch.device(kind))
    with torch.device(kind), pytest.raises(ValueError, match=f"scope is on {kind}"):
        check(torch.sin, normal(2))


def test_tensors_and_weights_on_another_kind_of_device_are_refused():
    with pytest.raises(ValueError, match="meta device"):
        check(torch.sin, X.to("meta"), device="cpu")
    with pytest.raises(ValueError, match="a weight of fn is on meta"):
        compute_gradient(torch.nn.Linear(3, 1, device="meta"), [X])


def test_a_scope_for_a_gpu_is_not_taken_for_the_cpu():
    with torch.device("cuda:99"), pytest.raises(ValueError, match="gpu:99 is not available"):
        check(torch.sin, normal(2))


def test_integer_and_boolean_buffers_go_where_the_inputs_do():
    class Picker(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("order", torch.tensor([2, 0, 1]))
            self.register_buffer("mask", torch.tensor([True, False, True]))

        def forward(self, x):
            seen.update(tensor.device.type for tensor in (x, self.order, self.mask, torch.ones(1)))
            return x[:, self.order] * self.mask

    seen, module = set(), Picker()
    with torch.device("meta"):
        assert check(module, X).verdict == "pass"
    assert seen == {"cpu"}


def test_compute_gradient_keeps_a_list_of_pytorchs_own_tensors():
    assert [matrix.shape for matrix in compute_gradient(torch.cat, [[X, X]])[0]] == [(12, 6), (12, 6)]


def test_a_weight_is_found_behind_nodes_that_another_thread_made():
    """Each thread counts its own nodes, and a GPU's backward pass has its own thread."""
    held = {"weight": torch.ones(3, requires_grad=True)}
    earlier = torch.ones(3, requires_grad=True) * 2

    def scaled(x):
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(lambda: x * held["weight"] * held["weight"].detach()).result().sin() + earlier.sum()

    watched = graph.watch(lambda x: [scaled(x)], [X.clone()])
    assert [id(weight) for weight in watched.free_weights] == [id(held["weight"])]


@pytest.mark.parametrize(
    "noisy",
    [
        lambda x: x + torch.randn_like(x),
        lambda x: x * torch.rand(x.shape, dtype=x.dtype),
        lambda x: x + torch.empty_like(x).uniform_(),
        lambda x: torch.native_dropout(x, 0.5, True)[0],
    ],
)
def test_a_wider_version_can_be_made_to_draw_what_the_op_does(noisy):
    def seeded(x):
        torch.manual_seed(0)
        return noisy(x)

    wide = draws.like_those_of(lambda: seeded(X))(seeded)(X.double())
    assert wide.dtype == torch.float64 and torch.allclose(wide, seeded(X).double(), atol=1e-6)
