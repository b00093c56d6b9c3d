"""A Dask cluster. Each Dask worker hands its tasks to a pool of its own.

Dask by itself blames every task on a worker for a crash, and cannot stop one that hangs.
"""

import itertools
import logging
import multiprocessing
import queue
import tempfile
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import suppress
from pathlib import Path
from typing import Any

from distributed import Client, KilledWorker, WorkerPlugin, get_worker

from gradaudit.model.causes import Cause
from gradaudit.ops.imports import mirrored
from gradaudit.support.errors import UsageError
from gradaudit.sweep.runners.base import In, Lost, Out, Runner
from gradaudit.sweep.runners.pool import Pool, PoolOptions

_CONNECT_SECONDS = 10
_WORKER_SECONDS = 60
_IDLE_SECONDS = 30  # after which a pool closes, in case the command was killed and cannot say so
_MAX_BYTES = 256 * 2**20


class Cluster(Runner):
    def __init__(self, address: str, options: PoolOptions, files: set[Path]) -> None:
        if sum(file.stat().st_size for file in files) > _MAX_BYTES:
            raise UsageError("the definition files pass the limit of 256 MiB; install them on the workers instead")
        if not options.logs:
            for name in ("distributed", "distributed.client", "asyncio"):
                logging.getLogger(name).setLevel(logging.CRITICAL)
        try:
            self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            raise UsageError(f"cannot reach a Dask scheduler at {address}: {error}") from None
        self._name = f"gradaudit-{uuid.uuid4().hex}"
        try:
            self._client.wait_for_workers(1, _WORKER_SECONDS)
            self._client.register_plugin(_Host(options, {f: f.read_bytes() for f in files}, Path.cwd()), self._name)
        except Exception as error:
            self._client.close()
            raise UsageError(f"the cluster has no worker that can run gradaudit: {error}") from None

    def map(self, task: Callable[[In], Out], items: Iterable[In], timeout: float) -> Iterator[tuple[In, Out | Lost]]:
        waiting = iter(items)
        running: dict[Any, In] = {}
        finished: queue.Queue[Any] = queue.Queue()
        window = max(4 * sum(self._client.nthreads().values()), 64)
        while True:
            for item in itertools.islice(waiting, window - len(running)):
                # In a box, or Dask would look inside the item for tasks of its own.
                future = self._client.submit(_Job(self._name, task, item, timeout), pure=False)
                running[future] = item
                future.add_done_callback(finished.put)
            if not running:
                return
            future = self._wait_for(finished.get)
            try:
                answer = self._wait_for(future.result)  # it is computed again if its worker has just gone
            except KilledWorker:
                answer = Lost(Cause.BROKEN, "every Dask worker that took this case went away")
            except CancelledError:
                raise UsageError("the Dask scheduler went away, or cancelled the sweep") from None
            except UsageError:
                raise
            except Exception as error:
                raise UsageError(f"the cluster failed: {type(error).__name__}: {error}") from None
            yield running.pop(future), answer

    def _wait_for(self, get: Callable[..., Any]) -> Any:
        """Dask would wait for ever on a cluster that has lost its last worker."""
        while True:
            with suppress(queue.Empty, TimeoutError):
                return get(timeout=5)
            try:
                self._client.wait_for_workers(1, _WORKER_SECONDS)
            except Exception:
                raise UsageError(f"the cluster has had no worker for {_WORKER_SECONDS} s") from None

    def close(self) -> None:
        with suppress(Exception):  # the scheduler may be gone
            self._client.sync(self._client._unregister_worker_plugin, name=self._name, callback_timeout=1)
        with suppress(Exception):
            self._client.close(timeout=0.5)


class _Job:
    def __init__(self, host: str, task: Callable[..., Any], item: Any, timeout: float) -> None:
        self.host, self.arguments = host, (task, item, timeout)

    def __call__(self) -> Any:
        return get_worker().plugins[self.host].call(*self.arguments)


class _Host(WorkerPlugin):
    """Lives on each Dask worker, those that join later too: the user's files, and a pool that runs them."""

    def __init__(self, options: PoolOptions, files: dict[Path, bytes], cwd: Path) -> None:
        self._options, self._files, self._cwd = options, files, cwd

    def setup(self, worker: Any) -> None:
        # A nanny marks its worker as a daemon, and daemons may not have children.
        multiprocessing.current_process().daemon = False
        self._folder = tempfile.TemporaryDirectory(prefix="gradaudit-", ignore_cleanup_errors=True)
        self._root, self._jobs = Path(self._folder.name), worker.state.nthreads
        mirrored(self._root, self._cwd).mkdir(parents=True, exist_ok=True)
        for path, content in self._files.items():
            mirrored(self._root, path).parent.mkdir(parents=True, exist_ok=True)
            mirrored(self._root, path).write_bytes(content)
        self._lock = threading.Lock()
        self._pool: Pool | None = None
        self._busy = 0
        self._timer = threading.Timer(_IDLE_SECONDS, self._close_pool)

    def call(self, task: Callable[..., Any], item: Any, timeout: float) -> Any:
        with self._lock:
            self._timer.cancel()
            self._busy += 1
            pool = self._pool = self._pool or Pool(
                self._options, self._jobs, mirrored(self._root, self._cwd), self._root
            )
        try:
            return pool.call(task, item, timeout)
        finally:
            with self._lock:
                self._busy -= 1
                if not self._busy:
                    self._timer = threading.Timer(_IDLE_SECONDS, self._close_pool)
                    self._timer.daemon = True
                    self._timer.start()

    def teardown(self, worker: Any) -> None:
        self._close_pool()
        self._folder.cleanup()

    def _close_pool(self) -> None:
        with self._lock:
            pool, self._pool = self._pool, None
        if pool:
            pool.close()
