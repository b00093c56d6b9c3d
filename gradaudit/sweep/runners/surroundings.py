"""What an op may change about its process, and the next case must find as it was."""

import os
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager, suppress
from pathlib import Path
from typing import TextIO

_STREAMS = {1: "stdout", 2: "stderr"}


@contextmanager
def restored() -> Iterator[None]:
    """Put back the working folder, and stdout and stderr even if they were closed."""
    saved = {descriptor: (os.dup(descriptor), getattr(sys, name)) for descriptor, name in _STREAMS.items()}
    try:
        with chdir(Path.cwd()):
            yield
    finally:
        for descriptor, (copy, stream) in saved.items():
            with suppress(OSError, ValueError):
                stream.flush()
            os.dup2(copy, descriptor)
            os.close(copy)
            setattr(sys, _STREAMS[descriptor], _reopened(descriptor) if stream.closed else stream)


@contextmanager
def output_to(path: str | Path) -> Iterator[None]:
    """Redirect file descriptors, since kernels write to them and not to sys.stderr."""
    with restored():
        with open(path, "wb") as file:
            for descriptor in _STREAMS:
                os.dup2(file.fileno(), descriptor)
        yield


def stdout_to_stderr() -> None:
    """For good, since C's buffers and an op's threads write late. The command holds its own copy of stdout."""
    os.dup2(2, 1)
    sys.stdout, sys.stderr = map(_reopened, _STREAMS)


def _reopened(descriptor: int) -> TextIO:
    return open(descriptor, "w", buffering=1, errors="backslashreplace", closefd=False)
