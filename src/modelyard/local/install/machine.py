"""What decides which build of an engine suits this machine."""

import os
import platform
import sys
from dataclasses import dataclass
from pathlib import Path

from modelyard.local.machine.hardware import Gpu, detect_gpus

BUILDS = ("cuda", "rocm", "vulkan", "metal", "cpu")
_BUILDS_BY_GPU = {
    "nvidia": ("cuda", "vulkan"),
    "amd": ("rocm", "vulkan"),
    "intel": ("vulkan",),
    "apple": ("metal",),
}
_ARCHITECTURES = {"x86_64": "x64", "amd64": "x64", "aarch64": "arm64"}
_WINDOWS_AVX2_FEATURE = 40


@dataclass(frozen=True)
class Machine:
    system: str
    """`linux`, `darwin` or `win32`."""
    architecture: str
    """Such as `x64` or `arm64`."""
    gpus: tuple[Gpu, ...] = ()
    cuda: tuple[int, ...] | None = None
    """The newest version of CUDA that the driver supports."""
    has_rocm: bool = False
    has_avx2: bool = True

    @property
    def gpu_builds(self) -> list[str]:
        """The kinds of build that can use its GPUs, best first. ROCm builds come without ROCm's libraries."""
        suited = {build for gpu in self.gpus for build in _BUILDS_BY_GPU[gpu.kind]}
        return [build for build in BUILDS if build in suited and (build != "rocm" or self.has_rocm)]


def detect_machine() -> Machine:
    gpus, architecture = detect_gpus(), platform.machine().lower()
    kinds = {gpu.kind for gpu in gpus}
    return Machine(
        sys.platform,
        _ARCHITECTURES.get(architecture, architecture),
        gpus,
        cuda=_cuda_version() if "nvidia" in kinds else None,
        has_rocm="amd" in kinds and _has_rocm(),
        has_avx2=has_avx2(),
    )


def has_avx2() -> bool:
    if sys.platform == "win32":
        import ctypes

        return bool(ctypes.windll.kernel32.IsProcessorFeaturePresent(_WINDOWS_AVX2_FEATURE))
    elif sys.platform == "linux":  # noqa: RET505 - mypy skips other platforms' code only in such a chain
        return b" avx2" in Path("/proc/cpuinfo").read_bytes()
    else:
        return platform.machine() == "x86_64"


def _cuda_version() -> tuple[int, ...] | None:
    import rattler

    for package in (each.into_generic() for each in rattler.VirtualPackage.detect()):
        if package.name.normalized == "__cuda":
            return tuple(map(int, str(package.version).split(".")))
    return None


def _has_rocm() -> bool:
    import ctypes.util

    places = (os.environ.get("HIP_PATH"), os.environ.get("ROCM_PATH"), "/opt/rocm")
    return any(Path(each).is_dir() for each in places if each) or bool(ctypes.util.find_library("hipblas"))
