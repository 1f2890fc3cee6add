"""How many processors there are, and how many this process may use."""

import contextlib
import functools
import math
import os
from pathlib import Path


@functools.cache
def physical_cores() -> int:
    import psutil

    return psutil.cpu_count(logical=False) or os.cpu_count() or 1


def usable_processors(cgroup: Path = Path("/sys/fs/cgroup")) -> int:
    """The logical CPUs that this process may use, within its affinity mask and its cgroup's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            quota, period = (int(word) for file in files for word in (cgroup / file).read_bytes().split())
            if quota > 0:
                return min(count, math.ceil(quota / period))
    return count
