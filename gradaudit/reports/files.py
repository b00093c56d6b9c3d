"""Writing files so that no result is lost."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gradaudit.support.errors import UsageError
from gradaudit.support.seeds import stable_seed

_LONGEST_NAME = 255  # bytes, on the usual file systems


def beside(path: Path, form: str) -> Path:
    """The path of a file that accompanies another. `form` has {} for that one's name, or for a digest of a long one."""
    is_short = len(os.fsencode(form.format(path.name))) <= _LONGEST_NAME
    return path.with_name(form.format(path.name if is_short else f"gradaudit-{stable_seed(ascii(path.name)):x}"))


def require_writable(path: Path) -> None:
    """Find out now, and not after the sweep."""
    with _writing(path):
        if path.is_dir():
            raise UsageError(f"cannot write {path}: it is a folder")
        if path.exists() and not os.access(path, os.W_OK):
            raise UsageError(f"cannot write {path}: it is read-only")
        tempfile.TemporaryFile(dir=_real(path).parent).close()


@contextmanager
def claimed(path: Path) -> Iterator[None]:
    """Until the end, another gradaudit that would write this file is refused. A process's lock dies with it."""
    from filelock import FileLock, Timeout  # late, since most commands write nothing

    require_writable(path)
    name = beside(_real(path), ".{}.lock")
    lock = FileLock(name)
    with _writing(path):
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise UsageError(f"another gradaudit is writing {path}; give each run its own --out") from None
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            name.unlink()


def write_atomically(path: Path, content: bytes) -> None:
    """Either the whole new file is there afterwards, with the old one's permissions, or the old one."""
    target = _real(path)
    draft = beside(target, f".{{}}.{os.getpid()}.tmp")
    with _writing(path):
        try:
            with draft.open("wb") as file:
                _inherit(target, draft)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def write_into(folder: Path, name: str, content: bytes) -> Path:
    """The folder is made if it is not there."""
    with _writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    write_atomically(folder / name, content)
    return folder / name


def _inherit(old: Path, new: Path) -> None:
    with suppress(OSError, AttributeError):  # there is no old one, its group is not ours to give, or this is Windows
        os.chown(new, old.stat().st_uid if os.geteuid() == 0 else -1, old.stat().st_gid)
    with suppress(OSError):
        shutil.copymode(old, new)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror}") from None
