"""Worker processes on this machine. A crash or a hang costs one case and one worker."""

import atexit
import itertools
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pebble import ProcessExpired, ProcessPool

from gradaudit.model.causes import Cause
from gradaudit.support.errors import UsageError
from gradaudit.sweep.runners import processes, worker
from gradaudit.sweep.runners.base import SETUP_SECONDS, In, Lost, Out, Runner
from gradaudit.sweep.runners.capacity import default_jobs
from gradaudit.sweep.runners.traces import Traces, ending

_ATTEMPTS = 3  # for a task whose whole pool broke down
_GRACE_SECONDS = 2  # for the answer of a worker that has gone to arrive


class PoolOptions(NamedTuple):
    frameworks: list[str]  # to import ahead of the first task
    max_tasks: int  # after which a worker is replaced
    logs: bool
    device: str = "cpu"


@dataclass
class _Job:
    item: Any
    traces: Traces
    pool: Any = None
    attempts: int = 0
    abandoned_at: float | None = None


class Pool(Runner):
    def __init__(self, options: PoolOptions, jobs: int | None, folder: Path | None = None, mirror: Path | None = None):
        self._jobs, self._options = jobs or default_jobs(device=options.device), options
        self._descendants = None if mirror else processes.Descendants()  # a Dask worker has children of its own
        if self._descendants:
            atexit.register(self._descendants.kill)  # for a signal that comes before there is a pool to close
        self._context = processes.start_context(options.frameworks, options.logs)
        self._home = (str(folder or Path.cwd()), mirror and str(mirror))
        self._start_pool()
        self._lock = threading.Lock()  # the threads of a Dask worker share a pool
        self._folder = tempfile.TemporaryDirectory(prefix="gradaudit-", ignore_cleanup_errors=True)
        self._numbers = itertools.count()
        self._closed = False

    def map(self, task: Callable[[In], Out], items: Iterable[In], timeout: float) -> Iterator[tuple[In, Out | Lost]]:
        waiting = iter(items)
        running: dict[Future[Any], _Job] = {}
        next_round = time.monotonic() + 1
        while True:
            for item in itertools.islice(waiting, 3 * self._jobs - len(running)):
                name = Path(self._folder.name, str(next(self._numbers)))
                job = _Job(item, Traces(name, name.with_suffix(".state")))
                running[self._schedule(task, job, timeout)] = job
            if not running:
                return
            if self._closed:
                raise UsageError("the workers were stopped")
            # In short waits, because on Windows a signal cannot interrupt one.
            finished = wait(running, 0.2, FIRST_COMPLETED).done
            if time.monotonic() > next_round:
                next_round = time.monotonic() + 1
                finished |= {future for future, job in running.items() if not job.pool.active or _is_abandoned(job)}
            for future in finished:
                job = running.pop(future)
                if _needs_another_worker(future, job):
                    running[self._schedule(task, job, timeout)] = job
                else:
                    yield job.item, self._answer(future, job.traces, timeout)

    def close(self) -> None:
        self._closed = True
        self._stop_pool()
        if self._descendants:
            # The fork server, which may be seconds from the end of its imports, and whatever a kernel started.
            self._descendants.kill()
        self._folder.cleanup()

    def _start_pool(self) -> None:
        seats = self._context.Array("i", self._jobs)
        arguments = (self._options.frameworks, self._options.logs, self._options.device, *self._home, seats)
        self._launcher = processes.Launcher(self._context)
        self._pool = ProcessPool(self._jobs, self._options.max_tasks, worker.start, arguments, self._launcher)
        if self._context.get_start_method() == "spawn":
            # Asking starts the workers, and the thread that replaces them. A fork server would make this a long wait.
            with processes.shielded():
                _ = self._pool.active

    def _stop_pool(self) -> None:
        self._pool.stop()
        self._launcher.kill_workers()
        self._pool.join()

    def _schedule(self, task: Callable[[In], Out], job: _Job, timeout: float) -> Future[Any]:
        with self._lock:
            while not self._closed and job.attempts < _ATTEMPTS:
                job.attempts += 1
                # pebble gives up for good when a worker dies between tasks, as when the system runs out of memory.
                if not self._pool.active:
                    self._stop_pool()
                    self._start_pool()
                job.pool, job.abandoned_at = self._pool, None
                job.traces.remove()
                with suppress(RuntimeError):  # it has only just given up
                    # The worker times the task itself. This limit is for loading the user's code before that.
                    arguments = (task, job.item, job.traces, timeout)
                    return self._pool.schedule(worker.perform, arguments, timeout=timeout + SETUP_SECONDS)
        raise UsageError("the workers could not start; run with --logs to see why")

    def _answer(self, future: Future[Any], traces: Traces, timeout: float) -> Any:
        if self._options.logs:
            traces.echo()
        try:
            answer = Lost(Cause.CRASHED, "the worker exited in mid-case") if future.cancel() else future.result()
        except TimeoutError:
            answer = Lost(Cause.TIMED_OUT, f"no answer within {timeout + SETUP_SECONDS:g} s", timeout + SETUP_SECONDS)
        except ProcessExpired as error:
            answer = Lost(Cause.CRASHED, f"the worker {ending(error.exitcode)}")
        if isinstance(answer, Lost) and answer.cause.verdict != "error":
            if traces.has_timed_out():
                answer = Lost(Cause.TIMED_OUT, f"no answer within {timeout:g} s", timeout)
            answer.reason += traces.last_words()
            if pid := traces.worker():
                processes.kill_group(pid)
        traces.remove()
        if isinstance(answer, UsageError):
            raise answer
        return answer


def _needs_another_worker(future: Future[Any], job: _Job) -> bool:
    """Whether the task went unanswered through no fault of its own."""
    if future.done() and not future.exception():
        return False
    if job.traces.was_declined():
        job.attempts -= 1
        return True
    return isinstance(future.exception(), BrokenProcessPool) if future.done() else not job.pool.active


def _is_abandoned(job: _Job) -> bool:
    """pebble takes an exit with code 0 for a worker's retirement, and would wait for the answer."""
    if job.abandoned_at is None and job.traces.has_lost_its_worker():
        job.abandoned_at = time.monotonic()
    return job.abandoned_at is not None and time.monotonic() > job.abandoned_at + _GRACE_SECONDS
