"""Worker processes on this machine. A crash or a hang costs one case and one worker."""

import itertools
import multiprocessing
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from pebble import ProcessExpired, ProcessPool

from gradaudit.errors import UsageError
from gradaudit.runners import worker
from gradaudit.runners.base import In, Lost, Out, Runner

_WORKER_MEMORY = 2 * 2**30
_DEFAULT_MAX_JOBS = 16
_TAIL_LINES = 12


class PoolOptions(NamedTuple):
    frameworks: list[str]  # to import ahead of the first task
    max_tasks: int  # after which a worker is replaced
    logs: bool


def default_jobs() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min(cores, psutil.virtual_memory().available // _WORKER_MEMORY, _DEFAULT_MAX_JOBS))


class Pool(Runner):
    def __init__(self, options: PoolOptions, jobs: int | None, folder: Path | None = None, mirror: Path | None = None):
        self._jobs, self._logs, self._owns_process = jobs or default_jobs(), options.logs, mirror is None
        method = os.environ.get("GRADAUDIT_START_METHOD") or ("forkserver" if sys.platform == "linux" else "spawn")
        if method not in ("forkserver", "spawn"):
            raise UsageError(f"GRADAUDIT_START_METHOD must be forkserver or spawn, not '{method}'")
        context: Any = multiprocessing.get_context(method)
        if method == "forkserver":
            os.environ.update(GRADAUDIT_PRELOAD=" ".join(options.frameworks), GRADAUDIT_LOGS="1" * options.logs)
            _start_fork_server()
        arguments = (options.frameworks, options.logs, str(folder or Path.cwd()), mirror and str(mirror))
        self._pool = ProcessPool(self._jobs, options.max_tasks, worker.start, arguments, context)
        self._folder = tempfile.TemporaryDirectory(prefix="gradaudit-", ignore_cleanup_errors=True)
        self._numbers = itertools.count()
        self._closed = False

    def map(self, task: Callable[[In], Out], items: Iterable[In], timeout: float) -> Iterator[tuple[In, Out | Lost]]:
        waiting = iter(items)
        running: dict[Future[Any], tuple[In, Path]] = {}
        while True:
            for item in itertools.islice(waiting, 3 * self._jobs - len(running)):
                log = Path(self._folder.name, str(next(self._numbers)))
                future = self._pool.schedule(worker.perform, (task, item, str(log)), timeout=timeout)
                running[future] = item, log
            if not running:
                return
            if self._closed:
                raise UsageError("the workers were stopped")
            # In short waits, because on Windows a signal cannot interrupt one.
            for done in wait(running, 0.2, FIRST_COMPLETED).done:
                item, log = running.pop(done)
                yield item, self._answer(done, log, timeout)

    def close(self) -> None:
        self._closed = True
        self._pool.stop()
        self._pool.join()
        if self._owns_process:
            # The fork server, which may be seconds from the end of its imports, and whatever a kernel started.
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.Error):
                    if "resource_tracker" not in " ".join(child.cmdline()):
                        child.kill()
        self._folder.cleanup()

    def _answer(self, future: Future[Any], log: Path, timeout: float) -> Any:
        output = log.read_text(errors="replace") if log.exists() else ""
        log.unlink(missing_ok=True)
        if self._logs:
            sys.stderr.write(output)
        try:
            answer = future.result()
        except TimeoutError:
            return Lost("timeout", f"no answer within {timeout:g} s{_tail(output)}", timeout)
        except ProcessExpired as error:
            return Lost("crash", f"the worker {_ending(error.exitcode)}{_tail(output)}")
        except BrokenProcessPool:
            raise UsageError("the workers could not start; run with --logs to see why") from None
        if isinstance(answer, UsageError):
            raise answer
        return answer


def _start_fork_server() -> None:
    from multiprocessing import forkserver, resource_tracker  # POSIX only

    forkserver.set_forkserver_preload(["gradaudit.runners.preload"])
    resource_tracker.ensure_running()
    # The server inherits the mask. A Ctrl-C, which reaches it too, would otherwise end its imports in a traceback.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        forkserver.ensure_running()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _ending(code: int) -> str:
    with suppress(ValueError):
        return f"died of {signal.Signals(-code).name}"
    return f"exited with code {code}"


def _tail(output: str) -> str:
    """The last of what the worker wrote, and of its Python stack only the user's own frames."""
    written, _, stack = output.partition("Fatal Python error")
    ours = str(Path(__file__).parents[1])
    frames = [line.strip() for line in stack.splitlines() if line.startswith('  File "')]
    users = [
        line for line in frames if not any(part in line for part in ("site-packages", ours, sys.base_prefix, '"<'))
    ]
    lines = [line[:300] for line in written.splitlines() if line.strip()][-_TAIL_LINES:] + users[:2]
    return "; its output ends:\n" + "\n".join(lines) if lines else ""
