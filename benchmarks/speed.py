"""Time gradaudit beside a framework's own checker, in one process: python benchmarks/speed.py [tensorflow|torch|jax]"""

import importlib
import itertools
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

import gradaudit

Tool = Callable[[Callable[..., Any], list[np.ndarray]], Any]
SHAPES = {
    100: {"conv": [(1, 4, 4, 3), (2, 2, 3, 2)], "softmax": [(8, 12)], "selu": [(4, 5, 5)]},
    4000: {"conv": [(2, 16, 16, 8), (3, 3, 8, 8)], "softmax": [(64, 64)], "selu": [(16, 16, 16)]},
}
TURNS = 15
SLOW = ("tf.test.compute_gradient", "compute_gradient", "gradcheck")  # at the larger size, these get one turn


def tensorflow(tf: Any) -> tuple[dict[str, Any], dict[str, Tool], str]:
    functions = {"conv": lambda x, w: tf.nn.conv2d(x, w, 1, "SAME"), "softmax": tf.nn.softmax, "selu": tf.nn.selu}
    return functions, {"tf.test.compute_gradient": tf.test.compute_gradient}, "float32"


def torch(torch: Any) -> tuple[dict[str, Any], dict[str, Tool], str]:
    def gradcheck(fast: bool) -> Tool:
        return lambda fn, xs: torch.autograd.gradcheck(
            fn, [torch.tensor(x, requires_grad=True) for x in xs], fast_mode=fast
        )

    functions = {
        "conv": lambda x, w: torch.conv2d(x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1), padding=1),
        "softmax": lambda x: x.softmax(-1),
        "selu": torch.selu,
    }
    return functions, {"gradcheck": gradcheck(False), "gradcheck, fast mode": gradcheck(True)}, "float64"


def jax(jax: Any) -> tuple[dict[str, Any], dict[str, Tool], str]:
    check_grads = importlib.import_module("jax.test_util").check_grads
    jax.config.update("jax_enable_x64", True)
    layout = ("NHWC", "HWIO", "NHWC")
    functions = {
        "conv": lambda x, w: jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", dimension_numbers=layout),
        "softmax": jax.nn.softmax,
        "selu": jax.nn.selu,
    }
    return functions, {"check_grads": lambda fn, xs: check_grads(fn, xs, 1, ["rev"], eps=1e-6)}, "float64"


def solver(jax: Any) -> None:
    """An ODE solve as people write it, with a loop that JAX compiles anew at each call, beside its jitted form."""

    def solve(y: Any, a: Any) -> Any:
        def step(y: Any, _: None) -> tuple[Any, None]:
            middle = y + 0.01 * jax.numpy.tanh(a @ y)
            return y + 0.02 * jax.numpy.tanh(a @ middle), None

        return jax.lax.scan(step, y, length=50)[0]

    rng = np.random.default_rng(0)
    xs = [rng.standard_normal(shape).astype("float32") for shape in [(8,), (8, 8)]]
    for execution in ("eager", "jit"):
        times = []
        for fn in (solve, jax.jit(solve)):
            jax.clear_caches()
            times.append(gradaudit.assert_gradients(fn, *xs, backend="jax", execution=execution).seconds)
        plain, jitted = times
        label = f"an ODE solve under execution={execution}, as written against jitted by its author"
        print(f"{label}: {plain / jitted:.3g}x as long ({plain:.1f} s against {jitted:.1f} s)")


def main(name: str) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    setups = {"tensorflow": tensorflow, "torch": torch, "jax": jax}
    functions, peers, dtype = setups[name](importlib.import_module(name))
    rng = np.random.default_rng(0)

    def seconds(tools: dict[str, Tool], size: int) -> dict[str, float]:
        """The geometric mean over the functions of the median time. The tools take turns, and so share the noise."""
        times: dict[str, dict[str, list[float]]] = {label: {function: [] for function in functions} for label in tools}
        for (function, shapes), turn in itertools.product(SHAPES[size].items(), range(TURNS)):
            xs = [rng.standard_normal(shape).astype(dtype) for shape in shapes]
            for label, tool in tools.items():
                if turn == TURNS // 2 or size == min(SHAPES) or label not in SLOW:
                    start = time.perf_counter()
                    tool(functions[function], xs)
                    times[label][function].append(time.perf_counter() - start)
        return {label: statistics.geometric_mean(map(statistics.median, times[label].values())) for label in tools}

    def verdict(method: str | None) -> Tool:
        return lambda fn, xs: gradaudit.assert_gradients(fn, *xs, backend=name, method=method)

    for size in SHAPES:
        ours = {"check": verdict(None)}
        if size == min(SHAPES):  # a larger case is probed anyway
            ours["check by probe"] = verdict("probe")
        if name == "tensorflow":
            ours["compute_gradient"] = gradaudit.compute_gradient
        taken = seconds(ours | peers, size)
        for peer, label in itertools.product(peers, ours):
            times = f"{taken[label] * 1e3:.1f} ms against {taken[peer] * 1e3:.1f} ms"
            print(f"{size} elements, {label} against {peer}: {taken[peer] / taken[label]:.3g}x as fast ({times})")
    if name == "jax":
        solver(importlib.import_module(name))


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "tensorflow")
