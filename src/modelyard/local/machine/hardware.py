"""This machine's memory and GPUs, and what a process uses of them. Sizes are in bytes. Calls may block."""

import contextlib
import functools
import os
import platform
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from modelyard.base.memory_limits import CGROUPS, cgroup_limits
from modelyard.local.machine.visible_gpus import visible_to_cuda, visible_to_rocm

GpuKind = Literal["nvidia", "amd", "intel", "apple"]

# The rest is left to the system and to other programs.
USABLE_RAM = 0.75
USABLE_VRAM = 0.95

# Integrated GPUs report a small slice of RAM as their own, and are no quicker than the CPU.
_LEAST_VRAM = 2 * 2**30 + 1
_PCI_VENDORS: dict[str, GpuKind] = {"1002": "amd", "8086": "intel"}


@dataclass(frozen=True)
class Gpu:
    kind: GpuKind
    name: str
    total: int
    """0 if the driver does not say. An Apple GPU's memory is a share of RAM, not more of it."""
    free: int


@dataclass(frozen=True)
class Hardware:
    ram_total: int
    ram_free: int
    gpus: tuple[Gpu, ...] = ()

    @property
    def vram_total(self) -> int:
        """Dedicated VRAM, which excludes Apple's unified memory."""
        return sum(gpu.total for gpu in self.gpus if gpu.kind != "apple")


@dataclass(frozen=True)
class MemoryUse:
    ram: int
    vram: int

    @property
    def total(self) -> int:
        return self.ram + self.vram


def detect_hardware(environment: Mapping[str, str] = os.environ) -> Hardware:
    import psutil

    memory = psutil.virtual_memory()
    total = min(memory.total, container_limit() or memory.total)
    return Hardware(total, min(memory.available, total), detect_gpus(environment))


# Cached, so use it only for totals: the free amounts go stale.
this_machine = functools.cache(detect_hardware)


def container_limit(cgroup: Path = CGROUPS) -> int | None:
    """The cgroup's memory limit, if any. A container sees the host's RAM, but is killed at this limit."""
    return min((limit for limit, _ in cgroup_limits(cgroup)), default=None)


def detect_gpus(environment: Mapping[str, str] = os.environ) -> tuple[Gpu, ...]:
    """The GPUs that an engine with this environment may use."""
    if sys.platform == "darwin":
        return _apple_gpus()
    elif sys.platform == "win32":  # noqa: RET505 - mypy skips other platforms' code only in such a chain
        return (*_nvidia_gpus(environment), *_registry_gpus(environment))
    else:
        return (*_nvidia_gpus(environment), *drm_gpus(environment=environment))


def memory_use(pid: int) -> MemoryUse:
    """The memory of a process and its children, or zero if it has exited.

    Only NVIDIA reports VRAM per process.
    """
    import psutil

    ram, pids = 0, set()
    with contextlib.suppress(psutil.Error):
        parent = psutil.Process(pid)
        for process in (parent, *parent.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                ram += process.memory_info().rss
                pids.add(process.pid)
    vram = 0
    nvml, handles = _nvml()
    for handle in handles:
        with contextlib.suppress(nvml.NVMLError):
            users = nvml.nvmlDeviceGetComputeRunningProcesses(handle)
            vram += sum(user.usedGpuMemory or 0 for user in users if user.pid in pids)
    return MemoryUse(ram, vram)


@functools.cache
def _nvml() -> tuple[Any, list[Any]]:
    import pynvml

    try:
        pynvml.nvmlInit()
        return pynvml, [pynvml.nvmlDeviceGetHandleByIndex(n) for n in range(pynvml.nvmlDeviceGetCount())]
    except pynvml.NVMLError:
        return pynvml, []


def _visible_nvidia_handles(environment: Mapping[str, str]) -> list[Any]:
    nvml, handles = _nvml()
    first = environment.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0].strip()
    if handles and first.startswith("MIG-"):  # a MIG slice; a process can use only one
        with contextlib.suppress(nvml.NVMLError):
            return [nvml.nvmlDeviceGetHandleByUUID(first)]
    uuids, speeds = [""] * len(handles), [0] * len(handles)
    for place, handle in enumerate(handles):
        with contextlib.suppress(nvml.NVMLError):
            uuids[place] = nvml.nvmlDeviceGetUUID(handle)
            clock = nvml.nvmlDeviceGetMaxClockInfo(handle, nvml.NVML_CLOCK_SM)
            speeds[place] = nvml.nvmlDeviceGetNumGpuCores(handle) * clock
    return [handles[place] for place in visible_to_cuda(uuids, speeds, environment)]


def _nvidia_gpus(environment: Mapping[str, str]) -> list[Gpu]:
    nvml, _ = _nvml()
    gpus = []
    for handle in _visible_nvidia_handles(environment):
        name, total, free = "NVIDIA GPU", 0, 0
        with contextlib.suppress(nvml.NVMLError):  # those that share the CPU's memory report none
            name = nvml.nvmlDeviceGetName(handle)
            memory = nvml.nvmlDeviceGetMemoryInfo(handle)
            total, free = memory.total, memory.free
        gpus.append(Gpu("nvidia", name, total, free))
    return gpus


def _apple_gpus() -> tuple[Gpu, ...]:
    import psutil

    if platform.machine() != "arm64":
        return ()
    memory = psutil.virtual_memory()
    share = memory.total * 2 // 3  # what Metal lets a process take, at the least
    return (Gpu("apple", "Apple GPU", share, min(share, memory.available)),)


def drm_gpus(cards: Path = Path("/sys/class/drm"), environment: Mapping[str, str] = os.environ) -> list[Gpu]:
    """AMD and Intel cards, as Linux shows them."""
    gpus, uuids = [], []
    for vendor in sorted(cards.glob("renderD*/device/vendor")):
        kind, device = _PCI_VENDORS.get(f"{_number_in(vendor) or 0:x}"), vendor.parent
        total = _number_in(device / "mem_info_vram_total") or 0
        if kind == "amd":
            gpus.append(Gpu(kind, "AMD GPU", total, total - (_number_in(device / "mem_info_vram_used") or 0)))
            uuids.append(f"GPU-{_number_in(device / 'unique_id', 16) or 0:016x}")
        elif kind == "intel" and device.resolve().name != "0000:00:02.0":  # the integrated one's address
            gpus.append(Gpu(kind, "Intel GPU", 0, 0))
    return _usable(gpus, uuids, environment)


def _usable(gpus: list[Gpu], amd_uuids: list[str], environment: Mapping[str, str]) -> list[Gpu]:
    """ROCm's indices count integrated GPUs, so those are left out only afterwards."""
    amd = [gpu for gpu in gpus if gpu.kind == "amd"]
    visible = (amd[place] for place in visible_to_rocm(amd_uuids, environment))
    return [
        *(gpu for gpu in visible if gpu.total >= _LEAST_VRAM),
        *(gpu for gpu in gpus if gpu.kind != "amd"),
    ]


if sys.platform == "win32":
    import winreg

    _DISPLAY_ADAPTERS = r"SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}"

    def _registry_gpus(environment: Mapping[str, str]) -> list[Gpu]:
        """AMD and Intel cards. The registry does not know how much of their memory is in use."""
        gpus = []
        for number in range(16):
            with (
                contextlib.suppress(OSError),
                winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, rf"{_DISPLAY_ADAPTERS}\{number:04}") as key,
            ):
                device, name, total = (
                    winreg.QueryValueEx(key, value)[0]
                    for value in ("MatchingDeviceId", "DriverDesc", "HardwareInformation.qwMemorySize")
                )
                kind = _PCI_VENDORS.get(device.lower().partition("ven_")[2][:4])
                if kind and isinstance(total, int) and (kind == "amd" or total >= _LEAST_VRAM):
                    gpus.append(Gpu(kind, name, total, total))
        return _usable(gpus, ["" for gpu in gpus if gpu.kind == "amd"], environment)


def _number_in(file: Path, base: int = 0) -> int | None:
    try:
        return int(file.read_bytes(), base)
    except (OSError, ValueError):
        return None
