"""How many cores and how much memory this process may use, in a container too."""

from __future__ import annotations

import math
import os
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


def usable_cores(cgroup: Path = _CGROUP) -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quota = _words(cgroup / "cpu.max")
    if len(quota) == 2 and quota[0].isdigit():
        return min(cores or 1, math.ceil(int(quota[0]) / int(quota[1])))
    return cores or 1


def free_memory(cgroup: Path = _CGROUP, meminfo: Path = Path("/proc/meminfo")) -> int:
    """In bytes. Cached file pages count as free, as the system gives them up on demand."""
    free = _after("MemAvailable:", _words(meminfo)) * 1024
    if not free:
        free = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2
    for folder, limit_file, in_use in (
        (cgroup, "memory.max", "anon"),
        (cgroup / "memory", "memory.limit_in_bytes", "total_rss"),
    ):
        limit = "".join(_words(folder / limit_file))
        if limit.isdigit():
            free = min(free, int(limit) - _after(in_use, _words(folder / "memory.stat")))
    return free


def _words(file: Path) -> list[str]:
    try:
        return file.read_bytes().decode().split()
    except OSError:
        return []


def _after(name: str, words: list[str]) -> int:
    return int(words[words.index(name) + 1]) if name in words else 0
