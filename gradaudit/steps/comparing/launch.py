"""Running a command until all its ranks have written their records, and leaving nothing of it behind."""

import json
import os
import subprocess
import sys
import tempfile
import time
import uuid
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO

import psutil

from gradaudit.model.step_record import PLAN, Plan
from gradaudit.steps.comparing import record
from gradaudit.support.errors import UsageError

_MARK = "GRADAUDIT_LAUNCH"  # every process of a launch inherits it, also one that leaves its parent
_POLL, _GRACE = 0.05, 5  # seconds
_LAST_LINES = 12


class JobError(UsageError):
    def __init__(self, message: str, output: list[str]) -> None:
        super().__init__(message)
        self.output = output  # its last lines


def run(command: str, label: str, plan: Plan, timeout: float, logs: bool) -> None:
    folder, mark, deadline = Path(plan.folder), str(uuid.uuid4()), time.monotonic() + timeout
    paths = [str(Path(__file__).with_name("boot")), *filter(None, [os.environ.get("PYTHONPATH")])]
    added = {PLAN: json.dumps(asdict(plan)), _MARK: mark, "PYTHONPATH": os.pathsep.join(paths)}
    with tempfile.TemporaryFile() as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": sys.__stderr__ if logs else log, "stderr": subprocess.STDOUT}
        job = subprocess.Popen(command, shell=True, env=os.environ | added, start_new_session=True, **streams)  # type: ignore[call-overload]
        try:
            while True:
                # One that has gone into the background is still running.
                is_over = job.poll() is not None and (job.returncode or not _processes(job, mark))
                if record.is_complete(folder):
                    return
                if is_over:
                    raise JobError(f"{label} {_ending(job.returncode, plan.step)}", _last_lines(log))
                if time.monotonic() > deadline:
                    said = f"{label} did not get to optimiser step {plan.step:,} on all its ranks in {timeout:g} s"
                    raise JobError(f"{said}; raise --timeout if it needs longer", _last_lines(log))
                time.sleep(_POLL)
        finally:
            _kill(job, mark)


def _ending(code: int, step: int) -> str:
    if code:
        return f"exited with {code} before optimiser step {step:,}"
    return f"ended before step {step:,} of an optimiser of PyTorch, Keras or Optax was seen"


def _last_lines(log: IO[bytes]) -> list[str]:
    """A launcher ends with its own traceback, so the first one that was printed says more."""
    log.seek(0)
    lines = log.read().decode(errors="replace").splitlines()
    start = next((number for number, line in enumerate(lines) if "Traceback (most recent call last)" in line), None)
    if start is None:
        return lines[-_LAST_LINES:]
    margin = lines[start].index("Traceback")
    ends = (n for n in range(start + 1, len(lines)) if not lines[n][margin:].startswith(" "))
    return lines[start + 1 : next(ends, len(lines)) + 1][-_LAST_LINES:]


def _processes(job: "subprocess.Popen[bytes]", mark: str) -> list[psutil.Process]:
    found = {each for each in psutil.process_iter(["environ"]) if (each.info["environ"] or {}).get(_MARK) == mark}
    with suppress(psutil.NoSuchProcess):
        if job.poll() is None:
            root = psutil.Process(job.pid)
            found |= {root, *root.children(recursive=True)}
    return list(found)


def _kill(job: "subprocess.Popen[bytes]", mark: str) -> None:
    """Not with SIGTERM, on which a trainer saves. All stop first, so that none acts on the end of another."""
    deadline = time.monotonic() + _GRACE
    while (found := _processes(job, mark)) and time.monotonic() < deadline:
        for act in (psutil.Process.suspend, psutil.Process.kill):
            for process in found:
                with suppress(psutil.Error):
                    act(process)
        time.sleep(_POLL)
    job.wait()
