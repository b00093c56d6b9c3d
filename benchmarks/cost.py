"""What a check costs at real sizes, in PyTorch.

    python benchmarks/cost.py [memory [ELEMENTS]|passes|search|tensors|calls]

The memory rows run on a GPU where there is one.
"""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import gradaudit


def half_only(x: Any) -> Any:
    if x.dtype != torch.bfloat16:
        raise NotImplementedError("bfloat16 only")
    return x.sin()


OPS: dict[str, Callable[..., Any]] = {
    "sine": torch.sin,
    "GELU": torch.nn.functional.gelu,
    "ReLU": torch.relu,
    "softmax": lambda x: x.softmax(-1),
    "log-sum-exp": lambda x: x.logsumexp(-1),
    "SiLU in two steps": lambda x: x * x.sigmoid(),
    "SiLU with float32 inside": lambda x: torch.nn.functional.silu(x.float()).to(x.dtype),
    "sine in bfloat16 alone": half_only,
}


def memory(elements: str = "1e7") -> None:
    """Each op in a process of its own, so that the peak is its alone. Linux only."""
    for name in OPS:
        subprocess.run([sys.executable, __file__, "peak", name, elements], check=True)


def peak(name: str, elements: str) -> None:
    def so_far() -> int:
        """Not from getrusage, whose peak starts at that of the parent process."""
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024

    device = "cuda" if torch.cuda.is_available() else "cpu"
    gradaudit.check(
        OPS[name], torch.ones(3, dtype=torch.bfloat16, device=device)
    )  # the frameworks import some modules at their first use
    before = so_far()
    x = torch.randn(int(float(elements)) // 1000, 1000, dtype=torch.bfloat16, device=device)
    result = gradaudit.check(OPS[name], x)
    each = (so_far() - before) / x.numel()
    more = f", and {torch.cuda.max_memory_allocated() / x.numel():.0f} on the GPU," if x.is_cuda else ""
    print(f"{name}: {each:.0f} bytes{more} for each of {x.numel():,}; {result.verdict} in {result.seconds:.0f} s")


def seconds(work: Callable[[], Any], repeats: int = 3) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(once() for _ in range(repeats))


def passes() -> None:
    """On one thread, in float32 forward and backward passes of the op itself."""

    def rms_norm(x: Any, gain: Any) -> Any:
        return (x.float() * (x.float().square().mean(-1, keepdim=True) + 1e-6).rsqrt()).to(x.dtype) * gain

    def ratio(fn: Callable[..., Any], *shapes: tuple[int, ...]) -> float:
        leaves = [torch.randn(shape, requires_grad=True) for shape in shapes]
        halves = [leaf.detach().bfloat16() for leaf in leaves]
        whole = seconds(lambda: gradaudit.assert_gradients(fn, *halves), 1)
        return whole / seconds(lambda: torch.autograd.grad(y := fn(*leaves), leaves, torch.ones_like(y)), 5)

    torch.set_num_threads(1)
    gradaudit.check(torch.sin, torch.ones(3))
    labels = torch.randint(32000, (64,))
    rows = {
        "GELU": ratio(OPS["GELU"], (2000, 1000)),
        "cross entropy": ratio(lambda x: torch.nn.functional.cross_entropy(x, labels), (64, 32000)),
        "RMSNorm": ratio(rms_norm, (512, 4096), (4096,)),
    }
    for name, count in rows.items():
        print(f"{name}: a bfloat16 check of two million elements takes {count:.0f} passes")


def search() -> None:
    class Sine(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, x: Any, lost: Any) -> Any:
            ctx.save_for_backward(x)
            ctx.lost = lost
            return x.sin()

        @staticmethod
        def backward(ctx: Any, dy: Any) -> Any:
            dx = dy * ctx.saved_tensors[0].cos()
            dx[ctx.lost] = 0
            return dx, None

    def expect(lost: Any, dtype: str, index: list[int] | None) -> float:
        def run() -> None:
            result = gradaudit.check(lambda x: Sine.apply(x, lost), x, dtype=dtype)
            assert result.verdict == ("fail" if index else "pass"), result
            assert not index or (result.worst and result.worst.index == index), result

        return seconds(run, 2)

    x = torch.rand(1000, 1000) * 2 - 1
    for dtype in ("float16", "float32", "float64"):
        passing, failing = expect(slice(0), dtype, None), expect((617, 382), dtype, [617, 382])
        print(f"{dtype}: one wrong entry in a million takes {failing / passing:.1f}x a pass ({passing:.1f} s)")


def tensors() -> None:
    def total(weights: dict[str, Any]) -> Any:
        return sum(weight.sin().sum() for weight in weights.values())

    def timed(count: int) -> float:
        weights = {f"w{number}": torch.randn(4) for number in range(count)}
        return seconds(lambda: gradaudit.assert_gradients(total, weights), 2)

    few, many = timed(150), timed(600)
    print(f"a dict of 600 small tensors takes {many / few:.1f}x the time of 150 ({few:.1f} s)")


def calls() -> None:
    count = 0

    def sine(x: Any) -> Any:
        nonlocal count
        count += 1
        return x.sin()

    x = torch.randn(100, dtype=torch.float64, requires_grad=True)
    tools = {
        "gradcheck": torch.autograd.gradcheck,
        "check": gradaudit.assert_gradients,
        "check by probe": lambda *given: gradaudit.assert_gradients(*given, method="probe"),
    }
    for name, tool in tools.items():
        count = 0
        tool(sine, x)
        print(f"a float64 sine of 100 elements: {name} makes {count} forward calls")


if __name__ == "__main__":
    torch.manual_seed(0)
    for part in sys.argv[1:2] or ["calls", "tensors", "search", "passes", "memory"]:
        globals()[part](*sys.argv[2:])
