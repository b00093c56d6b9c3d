"""Right verdicts on an RMSNorm, beside each framework's own checker: python benchmarks/verdicts.py [BACKEND ...]"""

import importlib
import os
import sys
import warnings
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

import gradaudit

SEEDS = range(5)
FAULTS = ["missing term", "mean for sum", "cotangent's sign lost"]
DTYPES = {"float64": np.float64, "float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
# tf.test.compute_gradient has no threshold of its own. The float16 one is what TensorFlow's LRN test allows.
TF_THRESHOLDS = {"float64": 1e-4, "float32": 1e-2, "float16": 1.0, "bfloat16": 1.0}

Checker = Callable[[Callable[..., Any], list[np.ndarray]], Any]  # returns a true value to accept
Setup = tuple[Callable[[str | None], Callable[..., Any]], dict[str, Checker]]


def passes(mean: Callable[..., Any], fault: str | None) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """The forward and backward pass, in terms that all three frameworks share."""

    def forward(x: Any, gain: Any) -> Any:
        return x * (mean(x * x, -1) + 1e-3) ** -0.5 * gain

    def backward(x: Any, gain: Any, dy: Any) -> tuple[Any, Any]:
        inv = (mean(x * x, -1) + 1e-3) ** -0.5
        term = x * inv * inv * mean(dy * gain * x, -1) * (0 if fault == "missing term" else 1)
        dgain = mean((abs(dy) if fault == "cotangent's sign lost" else dy) * x * inv, 0)[0]
        return inv * (dy * gain - term), dgain * (1 if fault == "mean for sum" else x.shape[0])

    return forward, backward


def tensorflow(tf: Any) -> Setup:
    def build(fault: str | None) -> Any:
        forward, backward = passes(lambda x, axis: tf.reduce_mean(x, axis, keepdims=True), fault)
        return tf.custom_gradient(lambda x, gain: (forward(x, gain), lambda dy: backward(x, gain, dy)))

    def stock(fn: Any, xs: list[np.ndarray]) -> bool:
        pairs = zip(*tf.test.compute_gradient(fn, xs), strict=True)
        return all(abs(a.astype(float) - b.astype(float)).max() < TF_THRESHOLDS[xs[0].dtype.name] for a, b in pairs)

    return build, {"tf.test.compute_gradient": stock}


def torch(torch: Any) -> Setup:
    def build(fault: str | None) -> Any:
        forward, backward = passes(lambda x, axis: x.mean(axis, keepdim=True), fault)

        class Norm(torch.autograd.Function):
            @staticmethod
            def forward(ctx: Any, x: Any, gain: Any) -> Any:
                ctx.save_for_backward(x, gain)
                return forward(x, gain)

            @staticmethod
            def backward(ctx: Any, dy: Any) -> Any:
                return backward(*ctx.saved_tensors, dy)

        return Norm.apply

    def gradcheck(fast: bool) -> Checker:
        def run(fn: Any, xs: list[np.ndarray]) -> bool:
            leaves = [torch.tensor(x.astype(float), dtype=getattr(torch, x.dtype.name), requires_grad=True) for x in xs]
            return torch.autograd.gradcheck(fn, leaves, fast_mode=fast, raise_exception=False)

        return run

    return build, {"gradcheck": gradcheck(False), "gradcheck, fast mode": gradcheck(True)}


def jax(jax: Any) -> Setup:
    check_grads = importlib.import_module("jax.test_util").check_grads
    jax.config.update("jax_enable_x64", True)

    def build(fault: str | None) -> Any:
        forward, backward = passes(lambda x, axis: x.mean(axis, keepdims=True), fault)
        norm = jax.custom_vjp(forward)
        norm.defvjp(lambda x, gain: (forward(x, gain), (x, gain)), lambda saved, dy: backward(*saved, dy))
        return norm

    def stock(fn: Any, xs: list[np.ndarray]) -> bool:
        try:
            check_grads(lambda *a: fn(*map(jax.numpy.asarray, a)), list(map(jax.numpy.asarray, xs)), 1, ["rev"])
        except AssertionError:
            return False
        return True

    return build, {"check_grads": stock}


def ours(backend: str) -> Checker:
    def run(fn: Any, xs: list[np.ndarray]) -> bool:
        verdict = gradaudit.check(fn, *xs, backend=backend).verdict
        assert verdict in ("pass", "fail"), verdict
        return verdict == "pass"

    return run


def score(checker: Checker, build: Callable[[str | None], Any], dtype: Any) -> str:
    """A fault counts as caught only on inputs where the correct kernel is accepted."""
    accepted = caught = 0
    for seed in SEEDS:
        rng = np.random.default_rng(seed)
        xs = [rng.standard_normal(shape).astype(dtype) for shape in [(4, 8), (8,)]]
        if checker(build(None), xs):
            accepted += 1
            caught += sum(not checker(build(fault), xs) for fault in FAULTS)
    return f"{accepted}/{len(SEEDS)}, {caught}/{len(SEEDS) * len(FAULTS)}"


def main(names: list[str]) -> None:
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    warnings.simplefilter("ignore")
    setups = {"tensorflow": tensorflow, "torch": torch, "jax": jax}
    print(f"| correct accepted, faults caught | {' | '.join(DTYPES)} |")
    for name in names or setups:
        build, checkers = setups[name](importlib.import_module(name))
        for label, checker in {f"gradaudit on {name}": ours(name), **checkers}.items():
            print(f"| {label} | {' | '.join(score(checker, build, dtype) for dtype in DTYPES.values())} |")


if __name__ == "__main__":
    main(sys.argv[1:])
