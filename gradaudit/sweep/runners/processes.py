"""How worker processes begin and end."""

import ctypes
import multiprocessing
import os
import signal
import sys
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psutil

from gradaudit.support.errors import UsageError

_SET_CHILD_SUBREAPER = 36  # an option of Linux's prctl


class Launcher:
    """The multiprocessing context of one pebble pool, which remembers what pebble makes with it.

    By itself pebble frees its locks first, and then asks one worker after another to leave. A worker that is still
    starting finds the locks gone and prints a traceback, and each one that handles SIGTERM is given 3 s.
    """

    def __init__(self, context: Any) -> None:
        self._context = context
        self._locks: list[Any] = []  # a lock lasts as long as something refers to it
        self._workers: list[weakref.ref[Any]] = []  # weak, so that a replaced worker's pipes are closed
        self.Pipe, self.get_start_method = context.Pipe, context.get_start_method

    def RLock(self) -> Any:
        self._locks.append(self._context.RLock())
        return self._locks[-1]

    def Process(self, **arguments: Any) -> Any:
        process = self._context.Process(**arguments)
        self._workers = [weakref.ref(process), *(worker for worker in self._workers if worker())]
        return process

    def kill_workers(self) -> None:
        for reference in self._workers:
            if (process := reference()) and process.pid:
                process.kill()
                kill_group(process.pid)


class Descendants:
    """The processes that start below this one from now on. A shell may have left it others, as for `> >(tee log)`."""

    def __init__(self) -> None:
        self._earlier = set(psutil.Process().children())
        if sys.platform == "linux":
            # Orphans then become our children, and can be found.
            ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))

    def kill(self) -> None:
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                is_earlier = not self._earlier.isdisjoint([child, *child.parents()])
                if not is_earlier and "resource_tracker" not in " ".join(child.cmdline()):
                    child.kill()


def kill_group(worker: int) -> None:
    """End whatever a worker has started."""
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(worker, signal.SIGKILL)


def start_context(frameworks: Iterable[str], logs: bool) -> Any:
    """The multiprocessing context that workers start in. A fork server begins its imports at once."""
    method = os.environ.get("GRADAUDIT_START_METHOD") or ("forkserver" if sys.platform == "linux" else "spawn")
    if method not in ("forkserver", "spawn"):
        raise UsageError(f"GRADAUDIT_START_METHOD must be forkserver or spawn, not '{method}'")
    if method == "forkserver":
        os.environ.update(GRADAUDIT_PRELOAD=" ".join(frameworks), GRADAUDIT_LOGS="1" * logs)
        _start_fork_server()
    return multiprocessing.get_context(method)


@contextmanager
def shielded() -> Iterator[None]:
    """Hold back Ctrl-C. A process that starts meanwhile never gets it, so its imports cannot end in a traceback."""
    if sys.platform == "win32":  # which has no signal masks
        yield
        return
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _start_fork_server() -> None:
    from multiprocessing import forkserver, resource_tracker  # POSIX only

    forkserver.set_forkserver_preload(["gradaudit.sweep.runners.preload"])
    resource_tracker.ensure_running()
    with shielded():
        forkserver.ensure_running()
