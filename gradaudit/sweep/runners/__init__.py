"""Where work runs: in this process, in worker processes, or on a Dask cluster."""

import importlib.util

from gradaudit.ops.imports import Imports
from gradaudit.support.errors import UsageError
from gradaudit.sweep.runners.base import Runner
from gradaudit.sweep.settings import Settings


def create(settings: Settings, needs: Imports, logs: bool) -> Runner:
    if settings.in_process:
        if settings.scheduler:
            raise UsageError("--in-process and --scheduler exclude each other")
        from gradaudit.sweep.runners.local import InProcess

        return InProcess(needs.frameworks, logs)
    from gradaudit.sweep.runners.pool import Pool, PoolOptions

    # Each compilation also leaks memory mappings, of which a process may have only so many.
    max_tasks = 1000 if settings.executions == ("eager",) else 150
    options = PoolOptions(sorted(needs.frameworks), max_tasks, logs, settings.device)
    if not settings.scheduler:
        return Pool(options, settings.jobs)
    if importlib.util.find_spec("distributed") is None:
        raise UsageError('--scheduler needs Dask; in the gradaudit checkout, run: pip install ".[dask]"')
    from gradaudit.sweep.runners.cluster import Cluster

    return Cluster(settings.scheduler, options, needs.files)
