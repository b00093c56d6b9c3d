"""The ops of PyTorch's own op database, on its own samples.

`database.toml` has their names and dtypes, so that listing them imports nothing. `python -m` on this module writes it.
"""

import importlib
import textwrap
import tomllib
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from gradaudit import frameworks
from gradaudit.model import dtypes, names
from gradaudit.model.arguments import Args
from gradaudit.ops.catalogue.lazy import torch
from gradaudit.ops.definition import Op
from gradaudit.ops.draw import Draw
from gradaudit.support import trees
from gradaudit.support.errors import UsageError, describe
from gradaudit.support.seeds import SEED_RANGE

_INDEX = Path(__file__).with_suffix(".toml")
_MODULE = "torch.testing._internal.common_methods_invocations"
_TAKEN = {"softmax": "softmax.database", "matmul": "matmul.database"}  # by ops with samplers of our own
_LARGEST = 2**16  # elements; a few samples of one op have millions


@cache
def _entries() -> dict[str, Any] | str:
    """By name, or why there are none."""
    try:
        # The import would forbid all later changes to `torch.backends`.
        with getattr(torch.backends, "__allow_nonbracketed_mutation")():
            found = importlib.import_module(_MODULE).op_db
        for entry in found:
            _ = entry.sample_inputs, entry.gradcheck_wrapper, entry.op
        return {entry.full_name: entry for entry in found if entry.supports_autograd}
    except Exception as error:  # it is private, so anything may have become of it
        if isinstance(error, ModuleNotFoundError) and not (error.name or "torch").startswith("torch"):
            return f"PyTorch's op database needs a package; run: pip install {error.name}"
        return f"the op database of PyTorch {torch.version.__version__} is missing or has changed: {describe(error)}"


def _absence(name: str) -> str | None:
    if isinstance(entries := _entries(), str):
        return entries
    return None if name in entries else f"no such entry is in the op database of PyTorch {torch.version.__version__}"


def _entry(name: str) -> Any:
    if isinstance(entries := _entries(), str) or name not in entries:
        raise UsageError(_absence(name))
    return entries[name]


def _call(name: str, finish: Callable[[Any], Any], /, *args: Any, **kwargs: Any) -> Any:
    entry = _entry(name)
    return finish(entry.gradcheck_wrapper(entry.op, *args, **kwargs))


def _samples(name: str, dtype: str, seed: int) -> list[Any]:
    """Those that have something to differentiate."""
    frameworks.load("torch").context.seed(seed)
    with torch.device("cpu"), warnings.catch_warnings(action="ignore"):
        made = list(_entry(name).sample_inputs("cpu", getattr(torch, dtype), requires_grad=True, set_seed=False))

    def size(sample: Any) -> int:
        leaves = trees.flatten([sample.input, sample.args, sample.kwargs])[0]
        return sum(leaf.numel() for _, leaf in leaves if torch.is_tensor(leaf) and leaf.requires_grad)

    return [sample for sample in made if 0 < size(sample) <= _LARGEST]


def _gives_nothing(name: str, sample: Any) -> bool:
    """Whether its outputs are empty, so that there is nothing to judge. Only one with a zero in it is tried."""
    leaves = [leaf for _, leaf in trees.flatten([sample.input, sample.args, sample.kwargs])[0]]
    if not any(0 in leaf.shape if torch.is_tensor(leaf) else type(leaf) is int and leaf == 0 for leaf in leaves):
        return False
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            copied = sample.transform(lambda item: item.clone() if torch.is_tensor(item) else item)
            returned = _call(name, sample.output_process_fn_grad, copied.input, *copied.args, **copied.kwargs)
    except Exception:  # the check itself says what is wrong
        return False
    return not any(leaf.numel() for _, leaf in trees.flatten(returned)[0] if torch.is_tensor(leaf))


def _sampler(name: str, draw: Draw) -> Args:
    samples = _samples(name, draw.dtype, int(draw.rng("values").integers(SEED_RANGE)))
    numbers = [number for number, sample in enumerate(samples) if not _gives_nothing(name, sample)]
    number = draw.choice("sample", numbers or range(len(samples)))
    if number not in range(len(samples)):
        raise UsageError(f"'sample' takes 0 to {len(samples) - 1} in {draw.dtype}")
    sample = samples[number]
    positional = {"input": sample.input} | {f"arg{at}": item for at, item in enumerate(sample.args, 1)}
    args = [_drawn(draw, key, item) for key, item in positional.items()]
    kwargs = {key: _drawn(draw, key, item) for key, item in sample.kwargs.items()}
    return Args(sample.output_process_fn_grad, *args, **kwargs)


def _drawn(draw: Draw, name: str, argument: Any) -> Any:
    """A plain argument counts as a draw, so that reports show it, and pins and known failures can name it."""
    leaves, rebuild = trees.flatten(argument)
    if not any(torch.is_tensor(leaf) for _, leaf in leaves):
        is_plain = all(isinstance(leaf, int | float | str | None) for _, leaf in leaves)
        return draw.choice(name, [argument]) if is_plain else argument
    return rebuild([_tensor(draw, name + path, leaf) if torch.is_tensor(leaf) else leaf for path, leaf in leaves])


def _tensor(draw: Draw, name: str, tensor: Any) -> Any:
    backend = frameworks.load("torch")
    stored, remake = backend.can.sparse(tensor) or (tensor, None)
    values = backend.array(stored)
    # A real tensor of the precision under test follows it, and one of another precision keeps that.
    kind = "real" if values.dtype.name == dtypes.real(draw.dtype) else values.dtype.name
    made = draw.given(name, values, wrt=tensor.requires_grad, dtype=kind if tensor.is_floating_point() else None)
    return replace(made, remake=remake, strides=None if remake else backend.training.strides(tensor))


def index() -> str:
    """What `database.toml` would say of the installed PyTorch."""
    by_dtypes, entries = defaultdict(list), _entries()
    assert not isinstance(entries, str), entries
    for name, entry in sorted(entries.items()):
        offered = [kind for kind in names.DTYPES if getattr(torch, kind) in entry.supported_backward_dtypes("cpu")]
        # These samples read the storage around their tensor, which is no argument.
        if name != "as_strided.partial_views" and (usable := [kind for kind in offered if _samples(name, kind, 0)]):
            by_dtypes[" ".join(usable)].append(name)
    wrap = partial(textwrap.fill, width=120, break_on_hyphens=False)
    tables = [f'"{kinds}" = """\n{wrap(" ".join(ops))}\n"""\n' for kinds, ops in sorted(by_dtypes.items())]
    return "\n".join(["# Written by database.py: the ops for each set of dtypes with a gradient on a CPU.", *tables])


OPS = [
    Op(
        f"torch.{_TAKEN.get(name, name).removeprefix('torch.')}",
        partial(_call, name),
        partial(_sampler, name),
        tuple(kinds.split()),
        absence=partial(_absence, name),
    )
    for kinds, listed in tomllib.loads(_INDEX.read_text(encoding="utf-8")).items()
    for name in listed.split()
]

if __name__ == "__main__":
    _INDEX.write_text(index(), encoding="utf-8")
