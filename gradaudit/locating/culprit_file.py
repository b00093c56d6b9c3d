"""A culprit's tensors as a file, and the command that checks it alone on them."""

import ast
import itertools
import os
import re
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from gradaudit.frameworks.interface.backend import Backend
from gradaudit.frameworks.recording import nesting
from gradaudit.frameworks.recording.units import Unit
from gradaudit.frameworks.recording.values import is_value
from gradaudit.locating.parts import Part
from gradaudit.model.arguments import Args, Tensor
from gradaudit.ops import inputs
from gradaudit.support.errors import is_users
from gradaudit.support.seeds import stable_seed

_LONGEST_STEM = 100


class Saved(NamedTuple):
    path: str
    spec: str | None  # an op for `gradaudit run`, if the file holds all that a call of it needs


def save(
    backend: Backend, unit: Unit, folder: Path, taken: Collection[str], write: Callable[[Path, str, bytes], Path]
) -> Saved:
    part = Part.of(unit, is_cut=True) or Part.of(unit, is_cut=False)
    judged = part.inputs if part else {}

    def tensor(name: str, leaf: Any) -> Tensor:
        if not is_value(leaf):
            return Tensor.of(name, backend.array(leaf), None)
        return Tensor.of(name, leaf.held, None, wrt=leaf in judged.values(), strides=leaf.strides)

    given = {
        name: nesting.mapped(item, lambda leaf: is_value(leaf) or backend.is_tensor(leaf), tensor, name)
        for name, item in unit.arguments(unit.args, unit.kwargs).items()
    }
    args = Args(*list(given.values())[: len(unit.args)], **{name: given[name] for name in unit.kwargs})
    others = [tensor(name, value) for name, value in judged.items() if value not in unit.inputs.values()]
    content, is_whole = inputs.npz(args, others, part.upstream() if part else {})
    stem = re.sub(r"[^\w.-]+", "-", unit.op).strip("-.")
    stem = stem if 0 < len(stem) <= _LONGEST_STEM else f"{stem[:_LONGEST_STEM]}-{stable_seed(ascii(unit.op)):x}"
    return Saved(
        str(write(folder, _free_name(folder, f"{stem}.npz", taken), content)), _spec(unit) if is_whole else None
    )


def _free_name(folder: Path, name: str, taken: Collection[str]) -> str:
    """One that no other culprit has, in any letter case, and that is no file but one of an earlier audit."""
    names = (f"{Path(name).stem}-{number}.npz" if number > 1 else name for number in itertools.count(1))
    others = {Path(path).name.lower() for path in taken}
    return next(
        it
        for it in names
        if it.lower() not in others and (inputs.is_ours(folder / it) or not os.path.lexists(folder / it))
    )


def _spec(unit: Unit) -> str | None:
    if not unit.callee.spec:
        return None
    module, _, name = unit.callee.spec.partition(":")
    file = getattr(sys.modules.get(module), "__file__", None) or ""
    if module == "__main__" and not _has_guard(file):  # importing it would train
        return None
    return f"{os.path.relpath(file)}::{name}" if is_users(file) else unit.callee.spec


def _has_guard(file: str) -> bool:
    with suppress(OSError, SyntaxError):
        tests = [node.test for node in ast.parse(Path(file).read_bytes()).body if isinstance(node, ast.If)]
        return any("__name__" in ast.unparse(test) for test in tests)
    return False
