"""A recorder rests on private hooks. One that a new release has silenced would find no fault in any step."""

from functools import cache
from importlib import import_module

import numpy as np

from gradaudit import frameworks
from gradaudit.frameworks.interface.releases import untested
from gradaudit.support.errors import describe, survivable


@cache
def require_hooks(name: str) -> None:
    planted = import_module(f"{frameworks.__name__}.{name}.planted")
    recorder = frameworks.recorder(name)
    try:
        with recorder.backend.context.session("cpu", tf32=False):
            root = recorder.record(planted.step, [np.array([0.5, 1], np.float32)]).root
    except survivable() as error:
        raise untested(name, f"recording a tiny step raised {describe(error)}") from error
    seen = {unit.callee.kind for unit in root.children if all(y.upstream is not None for y in unit.outputs.values())}
    missed = sorted(planted.UNITS - seen) + ["stop"] * (not root.stop_lines)
    if missed:
        raise untested(name, f"locate cannot see a {missed[0]} that was planted in a tiny step")
