"""Normalisation."""

import numpy as np

from gradaudit.arguments import Args
from gradaudit.definition import op
from gradaudit.draw import Draw


def _lrn(x: np.ndarray, depth_radius: int, bias: float, alpha: float, beta: float) -> np.ndarray:
    squares = x * x
    sums = squares.copy()
    for offset in range(1, depth_radius + 1):
        sums[..., offset:] += squares[..., :-offset]
        sums[..., :-offset] += squares[..., offset:]
    return x / (bias + alpha * sums) ** beta


@op(
    "tensorflow:nn.local_response_normalization",
    reference=_lrn,  # there is no float64 kernel to take differences of
    dtypes=["float16", "bfloat16", "float32"],
    fixed=[{"n": 4, "h": 4, "w": 4, "depth": 4, "x": 0, "depth_radius": 2, "bias": 1, "alpha": 0, "beta": 1}],
    tags=["core"],
)
def lrn(draw: Draw) -> Args:
    n, h, w = (draw.int(name, 1, 4) for name in "nhw")
    depth = draw.int("depth", 2, 5)
    # cuDNN needs a radius of at most 7 and a beta of at least 0.01.
    return Args(
        draw.tensor("x", (n, h, w, depth), low=0, high=1),
        depth_radius=draw.int("depth_radius", 1, min(7, depth - 1)),
        bias=draw.float("bias", 1, 2),
        alpha=draw.float("alpha", 0, 2),
        beta=draw.float("beta", 0.01, 2.01),
    )
