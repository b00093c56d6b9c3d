"""Following a step into the threads that it hands work to."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from threading import Thread
from typing import Any

from gradaudit.support.patching import acting_for, patch, patron


def follow(undo: ExitStack, around: Callable[[], AbstractContextManager[Any]]) -> None:
    """Such work sees this thread's patches. `around` is called where it is handed over, and entered where it runs."""

    def carried(work: Callable[..., Any]) -> Callable[..., Any]:
        thread, context = patron(), around()

        def run(*args: Any, **kwargs: Any) -> Any:
            with acting_for(thread), context:
                return work(*args, **kwargs)

        return run

    def submit(original: Any, pool: Any, work: Any, /, *args: Any, **kwargs: Any) -> Any:
        work = carried(work)
        with acting_for(None):  # the pool's own threads may outlive the step
            return original(pool, work, *args, **kwargs)

    def start(original: Any, thread: Any) -> None:
        thread.run = carried(thread.run)
        original(thread)

    patch(undo, ThreadPoolExecutor, "submit", submit)
    patch(undo, Thread, "start", start)
