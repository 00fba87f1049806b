"""The CPUs and memory that this process may use, container limits included."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator

_CGROUPS = "/sys/fs/cgroup"


def usable_cpus(cgroups: str = _CGROUPS) -> int:
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    version_1 = _numbers(f"{cgroups}/cpu/cpu.cfs_quota_us") + _numbers(f"{cgroups}/cpu/cpu.cfs_period_us")
    for quota in (*_limits(cgroups, "cpu.max"), version_1):
        if len(quota) == 2:
            counts.append(max(1, quota[0] // quota[1]))
    return min(counts)


def usable_memory(cgroups: str = _CGROUPS) -> int:
    limits = [*_limits(cgroups, "memory.max"), _numbers(f"{cgroups}/memory/memory.limit_in_bytes")]
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([installed, *(limit[0] for limit in limits if limit)])


def _limits(cgroups: str, name: str) -> Iterator[list[int]]:
    """A version 2 limit, from this process's group and each one above it."""
    own = next((line[3:] for line in _words("/proc/self/cgroup") if line.startswith("0::")), "")
    groups = own.rstrip("/").split("/")
    for depth in range(len(groups)):
        yield _numbers("/".join([cgroups, *groups[1 : depth + 1], name]))


def _numbers(path: str) -> list[int]:
    """The numbers in a control file. "max" and -1 mean no limit and are left out."""
    return [int(word) for word in _words(path) if word.isdigit()]


def _words(path: str) -> list[str]:
    try:
        with open(path) as file:
            return file.read().split()
    except OSError:
        return []


def release_free_memory() -> None:
    """Give the system what glibc keeps for reuse, ahead of allocations that are too large to reuse it."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
