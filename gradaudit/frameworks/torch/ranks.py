"""A step that runs on several ranks. Each audits its own parts, and none of those may wait for another rank."""

import pickle
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NoReturn

import torch
import torch.distributed as dist

from gradaudit.frameworks.recording.recorder import Communicates
from gradaudit.frameworks.torch import private

_COLLECTIVES = ("allreduce", "allgather", "all_gather", "alltoall", "all_to_all", "broadcast", "reduce", "gather")
_SHARDED = ("DTensor", "FSDPModule", "FullyShardedDataParallel")
_POLL = 0.05  # seconds
_OTHERS = ("scatter", "send", "recv", "barrier", "monitored_barrier")


def refusal(item: Any) -> str | None:
    """For a module or a tensor that is spread over the ranks."""
    if any(kind.__name__ in _SHARDED for kind in type(item).__mro__):
        return "sharded weights, as in FSDP or DTensor, cannot be audited; run the script on one rank without sharding"
    return None


@contextmanager
def alone() -> Iterator[None]:
    """In every thread, since a backward pass may run in another."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise Communicates

    with ExitStack() as undo:
        if is_distributed():
            names = [name for name in vars(dist.ProcessGroup) if name.lstrip("_").startswith(_COLLECTIVES + _OTHERS)]
            places = [(dist.ProcessGroup, name) for name in names]
            for owner, name in [*places, (torch.nn.parallel.DistributedDataParallel, "forward")]:
                undo.callback(setattr, owner, name, vars(owner)[name])
                setattr(owner, name, refuse)
            # The functional collectives find their group by its name, in C++.
            for group, name in private.process_groups.pg_names.items():
                private.unregister_group(name)
                undo.callback(private.register_group, name, group)
        yield


class Meeting:
    """Through the ranks' store and not a collective, since some may still be in one of the script's."""

    def __init__(self) -> None:
        self._round, self._absent = 0, set[int]()

    def gathered(self, own: Any, patience: float) -> dict[int, Any]:
        if not is_distributed():
            return {0: own}
        self._round += 1
        store, deadline = private.default_store(), time.monotonic() + patience
        keys = {r: f"gradaudit/{self._round}/{r}" for r in range(dist.get_world_size()) if r not in self._absent}
        store.set(keys[dist.get_rank()], pickle.dumps(own))
        while not store.check([*keys.values()]) and time.monotonic() < deadline:
            time.sleep(_POLL)
        self._absent |= {rank for rank, key in keys.items() if not store.check([key])}
        return {rank: pickle.loads(store.get(key)) for rank, key in keys.items() if rank not in self._absent}


def place() -> tuple[int, int] | None:
    return (dist.get_rank(), dist.get_world_size()) if is_distributed() else None


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized()
