"""How many workers this machine, or the container that we are in, can carry."""

import math
import os
import subprocess
from pathlib import Path

import psutil

_WORKER_MEMORY = 2 * 2**30
_WORKER_GPU_MEMORY = 2 * 2**30  # a CUDA context with its libraries, and room for a large case in float64
_MAX_JOBS = 16
_GPU_QUERY = ("nvidia-smi", "--query-gpu=index,uuid,memory.free", "--format=csv,noheader,nounits")


def default_jobs(cgroup: Path = Path("/sys/fs/cgroup"), device: str = "cpu") -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    limits = [cores, psutil.virtual_memory().available // _WORKER_MEMORY, _MAX_JOBS]
    # A CI container sees all of its host's cores and memory, and is killed for using more than its share.
    if quota := _limit(cgroup / "cpu.max"):
        limits.append(math.ceil(quota[0] / quota[1]))
    if memory := _limit(cgroup / "memory.max"):
        limits.append(memory[0] // _WORKER_MEMORY)
    if device.startswith("gpu"):
        limits.append(gpu_jobs(_gpu_listing(), os.environ.get("CUDA_VISIBLE_DEVICES"), device))
    return max(1, min(limits))


def gpu_jobs(listing: str, visible: str | None, device: str) -> int:
    """How many workers fit in the GPUs' free memory. They are spread evenly, so the fullest GPU decides."""
    gpus = [row for line in listing.splitlines() if len(row := [word.strip() for word in line.split(",")]) == 3]
    if visible is not None:
        words = [word.strip() for word in visible.split(",") if word.strip()]
        gpus = [gpu for word in words for gpu in gpus if word == gpu[0] or gpu[1].startswith(word)]
    if index := device.partition(":")[2]:
        gpus = gpus[int(index) : int(index) + 1]
    if not gpus or not all(free.isdecimal() for *_, free in gpus):  # as under MIG, or with unified memory
        return _MAX_JOBS
    return len(gpus) * min(int(free) * 2**20 // _WORKER_GPU_MEMORY for *_, free in gpus)


def _gpu_listing() -> str:
    """From the driver's own tool, since this process imports no framework."""
    try:
        return subprocess.run(_GPU_QUERY, capture_output=True, text=True, timeout=10, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return ""


def _limit(path: Path) -> list[int]:
    words = path.read_text().split() if path.is_file() else []
    return [] if "max" in words else [int(word) for word in words]
