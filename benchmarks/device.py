"""A large check with its vectors in numpy, and in the framework's tensors: python benchmarks/device.py [ELEMENTS]

It runs on a GPU where there is one.
"""

import importlib
import math
import sys
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np

import gradaudit
from gradaudit import frameworks


def measure(name: str, sine: Any, x: np.ndarray, is_kept: bool) -> str:
    backend, brought = frameworks.load(name), 0
    device, can = "gpu" if backend.context.count("gpu") else "cpu", backend.can

    def counted(tensor: Any, get: Any = backend.array) -> np.ndarray:
        nonlocal brought
        brought += math.prod(tensor.shape)
        return get(tensor)

    with (
        patch.object(backend.context, "keeps_vectors", lambda size: is_kept),
        patch.object(backend, "can", replace(can, library=lambda: replace(can.library(), get=counted))),
        patch.object(backend, "array", counted),
    ):
        result = gradaudit.assert_gradients(sine, x, dtype="bfloat16", backend=name, device=device)
    return f"{result.seconds:.1f} s on the {device}, and {brought / x.size:.2%} of one tensor brought to numpy"


if __name__ == "__main__":
    point = np.random.default_rng(0).standard_normal((int(float((sys.argv[1:] or [2e6])[0])) // 1000, 1000))
    for framework, module in (("torch", "torch"), ("jax", "jax.numpy")):
        function = importlib.import_module(module).sin
        gradaudit.check(function, point[0, :3], backend=framework)  # which makes the imports
        for kept in (False, True):
            print(
                f"{framework}, in {'its own tensors' if kept else 'numpy'}: {measure(framework, function, point, kept)}"
            )
