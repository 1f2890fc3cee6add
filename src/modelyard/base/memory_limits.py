"""How much more memory this process may take before the system refuses it or kills it."""

import contextlib
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIPS = Path("/proc/self/cgroup")
# The memory.stat entries that the kernel cannot reclaim, in cgroup v2 and in v1.
_KEPT = ("anon", "shmem"), ("total_rss", "total_shmem")


def cgroup_limits(root: Path = CGROUPS, memberships: Path = _MEMBERSHIPS) -> Iterator[tuple[int, int]]:
    """Yields (limit, bytes in use) for this process's cgroup and for each ancestor that has a limit."""
    own = {}
    with contextlib.suppress(OSError):
        for line in memberships.read_text(errors="replace").splitlines():
            _, controllers, group = line.split(":", 2)
            own[controllers] = group
    for top, controller, name, kept in (
        (root, "", "memory.max", _KEPT[0]),
        (root / "memory", "memory", "memory.limit_in_bytes", _KEPT[1]),
    ):
        group_path = Path(own.get(controller, "").lstrip("/"))
        for folder in (group_path, *group_path.parents):
            try:
                limit = int((top / folder / name).read_bytes())
            except (OSError, ValueError):  # "max" is no limit
                continue
            yield limit, _sum_in(top / folder / "memory.stat", kept)


def spare_on_the_machine() -> int:
    """Bytes still available on the machine or in the container. Other processes share them."""
    return min([int(psutil.virtual_memory().available), *(limit - used for limit, used in cgroup_limits())])


def spare_for_the_process() -> float:
    """Bytes that this process may still allocate under its rlimits."""
    spare = float("inf")
    if sys.platform == "linux":
        import resource

        for kind, field in ((resource.RLIMIT_AS, "vms"), (resource.RLIMIT_DATA, "data")):
            if (limit := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
                spare = min(spare, limit - getattr(psutil.Process().memory_info(), field))
    return spare


def _sum_in(file: Path, names: tuple[str, ...]) -> int:
    try:
        entries = [line.split() for line in file.read_text().splitlines()]
    except OSError:
        return 0
    return sum(int(amount) for name, amount in entries if name in names)
