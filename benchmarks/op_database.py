"""Count verdicts on PyTorch's own op database: python benchmarks/op_database.py [SEED] (needs `expecttest`)

The ops and their samples are not ours, so a failure here is a false alarm or a defect of PyTorch's.
"""

import random
import sys
import warnings
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils._pytree import tree_flatten, tree_unflatten

import gradaudit

SAMPLES = 3
DTYPES = (torch.float64, torch.float32, torch.bfloat16)


def verdict_on(op: Any, sample: Any, seed: int) -> gradaudit.Result | None:
    """Audit the tensors of `sample` that ask for a gradient, unless they are empty or sparse."""
    leaves, layout = tree_flatten((sample.input, sample.args, sample.kwargs))
    audited = [at for at, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor) and leaf.requires_grad]
    if not any(leaves[at].numel() for at in audited) or any(leaves[at].layout != torch.strided for at in audited):
        return None

    def call(*tensors: Any) -> Any:
        given = dict(zip(audited, tensors, strict=True))

        def leaf_at(at: int) -> Any:
            # The oracle calls in float64, and ops refuse a constant of another dtype.
            leaf = given.get(at, leaves[at])
            constant = at not in given and isinstance(leaf, torch.Tensor) and leaf.dtype == leaves[audited[0]].dtype
            return leaf.to(tensors[0].dtype) if constant else leaf

        first, args, kwargs = tree_unflatten([leaf_at(at) for at in range(len(leaves))], layout)
        return sample.output_process_fn_grad(op.gradcheck_wrapper(op.op, first, *args, **kwargs))

    return gradaudit.check(call, *(leaves[at].detach() for at in audited), seed=seed)


def results(seed: int) -> Iterator[tuple[str, gradaudit.Result]]:
    for op in op_db:
        for dtype in DTYPES:
            if not op.supports_autograd or dtype not in op.supported_backward_dtypes("cpu"):
                continue
            for reseed in (torch.manual_seed, np.random.seed, random.seed):
                reseed(seed)
            for sample in list(islice(op.sample_inputs("cpu", dtype, requires_grad=True, set_seed=False), SAMPLES)):
                if (result := verdict_on(op, sample, seed)) is not None:
                    yield f"{op.full_name} {dtype}", result


def main(seed: int) -> None:
    warnings.simplefilter("ignore")
    counts: Counter[str] = Counter()
    for name, result in results(seed):
        counts.update(["cases", result.verdict, *["warned"] * bool(result.warnings)])
        if result.verdict != "pass":
            print(f"{name}: {result.verdict}: {result.reason}", flush=True)
    print(", ".join(f"{count} {what} ({count / counts['cases']:.1%})" for what, count in counts.most_common()))


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 0)
