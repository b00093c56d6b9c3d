"""Work that all ranks do together, and that ends on all when it raises on one."""

import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from gradaudit.frameworks.torch import private, ranks
from gradaudit.support.errors import describe

T = TypeVar("T")
_POLL, _PATIENCE = 0.05, 5  # seconds
_CALLS = itertools.count()


class RankRaised(RuntimeError):
    """Another rank did."""


def run(work: Callable[[], T]) -> T:
    """It has a thread of its own, since nothing frees one that waits in a collective for a rank that has left."""
    if not ranks.is_distributed():
        return work()
    store, key, outcome = private.default_store(), f"gradaudit/step/{next(_CALLS)}", Future[T]()
    gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else -1
    threading.Thread(target=_settle, args=(outcome, work, gpu), daemon=True).start()
    while not wait([outcome], _POLL).done:
        if store.check([key]):
            said = store.get(key).decode()
            _leave(store, key)
            raise RankRaised(said)
    if error := outcome.exception():
        with suppress(RuntimeError):  # the store has gone with the rank that held it
            store.compare_set(key, "", f"rank {dist.get_rank()} raised {describe(error)}")
            _leave(store, key)
    # gloo's thread needs a turn to free our last collective's tensors. If Python is exiting by then, PyTorch aborts.
    time.sleep(_POLL)
    return outcome.result()


def gathered(own: Any) -> list[Any]:
    """By a collective, which notices a rank that has died."""
    if not ranks.is_distributed():
        return [own]
    found = [None] * dist.get_world_size()
    dist.all_gather_object(found, own)
    return found


def _settle(outcome: Future[T], work: Callable[[], T], gpu: int) -> None:
    try:
        with torch.cuda.device(gpu):
            outcome.set_result(work())
    except BaseException as error:
        outcome.set_exception(error)


def _leave(store: Any, key: str) -> None:
    """Not before the others have read the error, since a launcher ends them all when one fails."""
    deadline = time.monotonic() + _PATIENCE
    with suppress(RuntimeError):
        store.add(f"{key}/read", 1)
        while store.add(f"{key}/read", 0) < dist.get_world_size() and time.monotonic() < deadline:
            time.sleep(_POLL)
