"""Python imports this as it starts, in every process of a job that is being compared: its folder is on PYTHONPATH."""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path


def _run(name: str, folders: list[str]) -> None:
    if (spec := importlib.machinery.PathFinder.find_spec(name, folders)) and spec.loader:
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


_here = Path(__file__).parent
sys.path[:] = [folder for folder in sys.path if Path(folder) != _here]
_run("sitecustomize", sys.path)  # the one that this hides
if sys.version_info >= (3, 11):  # noqa: UP036  # a launcher may run on any Python
    _run("gradaudit", [str(_here.parents[3])])  # the job's own environment need not have it
    importlib.import_module("gradaudit.steps.comparing.inside").start()
