"""The inside of a worker process."""

import faulthandler
import gc
import importlib
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil

from gradaudit.model.case import Case
from gradaudit.model.causes import cause_of
from gradaudit.model.result import Result
from gradaudit.support.errors import UsageError, describe
from gradaudit.sweep.runners.base import In, Lost, Out
from gradaudit.sweep.runners.surroundings import output_to
from gradaudit.sweep.runners.traces import RETIRED, Traces

# Defaults that the user's own environment overrides. Frameworks read them once, at import.
_ENVIRONMENT = {
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",  # several workers share a GPU
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "OMP_WAIT_POLICY": "PASSIVE",  # an idle thread that spins takes a core from another worker
    "OPENBLAS_NUM_THREADS": "1",
}
_LONGEST_TIMEOUT = 2e6  # seconds; a longer one overflows the timers of some systems
_MEMORY_GROWTH = 768 * 2**20  # XLA never frees what it compiles, and JAX compiles even in eager execution

_memory_limit = 0
_device = "cpu"  # as the sweep names it
seat = 0  # this worker's place in its pool, which the worker that replaces it takes over


def import_frameworks(names: Iterable[str], logs: bool) -> None:
    """Import without running an op: a process that has run one cannot be forked."""
    for name, value in _ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    if not logs:
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    # An import keeps nearly all the objects that it makes, and looking for garbage among them is a quarter of its time.
    gc.disable()
    # The start-up banner ignores every log level.
    with nullcontext() if logs else output_to(os.devnull):
        for name in names:
            with suppress(Exception):  # reported when a task needs the framework
                importlib.import_module(f"gradaudit.frameworks.{name}.backend")
    # Otherwise each forked worker's collector walks, and so copies, all of them.
    gc.freeze()
    gc.enable()


def start(names: list[str], logs: bool, device: str, folder: str, mirror: str | None, seats: Any) -> None:
    global seat, _device
    # A Python handler cannot run while an op hangs, and the default action can.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform != "win32":
        os.setpgid(0, 0)  # so that what an op starts can be ended with its worker
    _die_with_parent()
    seat, _device = _take_seat(seats), device
    os.chdir(folder)
    if mirror:
        from gradaudit.ops import imports

        imports.mirror = Path(mirror)
    import_frameworks(names, logs)
    from gradaudit import frameworks

    # Before any of the user's code, whose first tensor would start every GPU.
    for name in names if device.startswith("gpu") else ():
        with suppress(Exception), nullcontext() if logs else output_to(os.devnull):
            frameworks.load(name).context.confine(device, seat)


def perform(task: Callable[[In], Out], item: Any, traces: Traces, timeout: float) -> Out | Lost | UsageError:
    """Return plain data only: a framework's exception would make the parent import that framework."""
    global _memory_limit
    from gradaudit.frameworks.interface.context import (
        Context,  # late: numpy must not be imported before the environment is set
    )

    with output_to(traces.output), traces.state.open("w") as state:
        print(os.getpid(), file=state, flush=True)
        if Context.has_lost_a_device or 0 < _memory_limit < _memory():
            # pebble can only count tasks. The pool gives this one to the next worker.
            print(RETIRED, file=state, flush=True)
            os._exit(1)
        faulthandler.enable(state, all_threads=False)
        try:
            item = _prepared(item)
            # This watchdog needs no GIL, and says where the task was stuck.
            faulthandler.dump_traceback_later(min(timeout, _LONGEST_TIMEOUT), exit=True, file=state)
            return task(item)
        except UsageError as error:
            return UsageError(str(error))
        except BaseException as error:
            return Lost(cause_of(error), describe(error))
        finally:
            faulthandler.cancel_dump_traceback_later()
            faulthandler.disable()
            # Measured after the first task, which loads the user's code and starts the devices.
            _memory_limit = _memory_limit or _memory() + _MEMORY_GROWTH


def _prepared(item: Any) -> Any:
    from gradaudit.sweep import execute

    if isinstance(item, Result) and item.case:  # a failure to shrink, which may come from another worker's GPU
        return replace(item, case=execute.prepare(replace(item.case, device=_device), seat))
    return execute.prepare(item, seat) if isinstance(item, Case) else item


def _memory() -> int:
    return psutil.Process().memory_info().rss


def _take_seat(seats: Any) -> int:
    with seats.get_lock():
        free = next((number for number, pid in enumerate(seats) if not (pid and psutil.pid_exists(pid))), 0)
        seats[free] = os.getpid()
    return free


def _die_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    if sys.platform == "linux":
        import fcntl

        # The kernel sends the signal when the parent's end closes, so this works even while an op holds the GIL.
        fcntl.fcntl(parent.sentinel, fcntl.F_SETOWN, -os.getpid())  # the whole group
        fcntl.fcntl(parent.sentinel, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(parent.sentinel, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        parent.join()
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
