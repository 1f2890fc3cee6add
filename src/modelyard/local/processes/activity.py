"""Whether a process and its children are doing anything, as the system sees them."""

import contextlib
import itertools
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

# Finding children means reading every process on the machine.
_READINGS_BETWEEN_SEARCHES = 30


@dataclass(frozen=True)
class ProcessActivity:
    cpu_seconds: float  # since they started
    is_active: bool = False  # one of them runs, or waits for a CPU or a disk
    is_suspended: bool = False  # one of them was stopped by a signal or a debugger


class ActivityMeter:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._processes: list[psutil.Process] = []
        self._readings = itertools.count()

    def read(self, *, finds_children: bool) -> ProcessActivity:
        """Blocks. Without `finds_children`, a new child may be missed for a while."""
        import psutil

        if next(self._readings) % _READINGS_BETWEEN_SEARCHES == 0 or finds_children:
            with contextlib.suppress(psutil.Error):
                root = psutil.Process(self._pid)
                self._processes = [root, *root.children(recursive=True)]
        seconds, states = 0.0, set()
        for process in self._processes:
            with contextlib.suppress(psutil.Error), process.oneshot():
                times = process.cpu_times()
                seconds += times.user + times.system + times.children_user + times.children_system
                states.add(process.status())
        # Other systems call every process that is not suspended "running".
        is_active = psutil.LINUX and not states.isdisjoint((psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP))
        is_suspended = not states.isdisjoint((psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP))
        return ProcessActivity(seconds, is_active, is_suspended)
