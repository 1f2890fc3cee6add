"""The names are those that each project's release workflow gives."""

import pytest

from modelyard.local.install.fetching import RemoteFile
from modelyard.local.install.machine import Machine
from modelyard.local.install.release_builds import choose_assets
from modelyard.local.install.releases import Release
from modelyard.local.machine.hardware import Gpu

LLAMA_UNIX = """macos-arm64 macos-x64 ubuntu-x64 ubuntu-arm64 ubuntu-s390x ubuntu-vulkan-x64
ubuntu-vulkan-arm64
ubuntu-cuda-12.8-x64 ubuntu-cuda-13.5-x64 ubuntu-cuda-13.5-arm64 ubuntu-rocm-10.0-x64 ubuntu-sycl-fp16-x64
ubuntu-openvino-2026-x64 ubuntu-zdnn-s390x android-arm64 linux-arm64-snapdragon"""
LLAMA_WINDOWS = """cpu-x64 cpu-arm64 cuda-12.4-x64 cuda-13.5-x64 cuda-13.5-arm64 rocm-10.0-x64 vulkan-x64
sycl-x64 opencl-adreno-arm64"""
SD = """Linux-Ubuntu-24.04-x86_64-vulkan Linux-Ubuntu-24.04-x86_64-rocm-7.14.0 Linux-Ubuntu-24.04-x86_64
Darwin-macOS-15.7-arm64 win-cpu-x64 win-cuda12-x64 win-vulkan-x64 win-rocm-7.14.0-x64"""
KOBOLD = "-linux-x64 -linux-x64-nocuda -linux-x64-oldpc -mac-arm64 .exe -nocuda.exe -oldpc.exe"
NAMES = [
    *(f"cudart-llama-b1-bin-{each}.tar.gz" for each in LLAMA_UNIX.split() if "cuda" in each),
    *(f"cudart-llama-bin-win-{each}.zip" for each in LLAMA_WINDOWS.split() if "cuda" in each),
    *(f"llama-b1-bin-{each}.tar.gz" for each in LLAMA_UNIX.split()),
    *(f"llama-b1-bin-win-{each}.zip" for each in LLAMA_WINDOWS.split()),
    *(f"sd-master-abc-bin-{each}.zip" for each in SD.split()),
    *(f"koboldcpp{each}" for each in KOBOLD.split()),
    "cudart-sd-bin-win-cu12-x64.zip",
]
RELEASE = Release("b1", tuple(RemoteFile(name, "", 0, None) for name in NAMES))


def machine(target, gpu=None, **facts):
    return Machine(*target.split(), (Gpu(gpu, gpu, 0, 0),) if gpu else (), **facts)


def best(engine, machine):
    builds = [*machine.gpu_builds, "cpu"]
    return next(choice for build in builds for choice in choose_assets(engine, RELEASE, machine, build))


@pytest.mark.parametrize(
    ("machine", "ending"),
    [
        (machine("linux x64"), "ubuntu-x64.tar.gz"),
        (machine("linux arm64"), "ubuntu-arm64.tar.gz"),
        (machine("linux s390x"), "ubuntu-s390x.tar.gz"),
        (machine("linux x64", "nvidia", cuda=(13, 5)), "ubuntu-cuda-13.5-x64.tar.gz"),
        (machine("linux x64", "nvidia", cuda=(13, 0)), "ubuntu-cuda-12.8-x64.tar.gz"),
        (machine("linux x64", "nvidia", cuda=(12, 2)), "ubuntu-cuda-12.8-x64.tar.gz"),
        (machine("linux x64", "nvidia", cuda=(11, 8)), "ubuntu-vulkan-x64.tar.gz"),
        (machine("linux arm64", "nvidia", cuda=(13, 0)), "ubuntu-cuda-13.5-arm64.tar.gz"),
        (machine("linux x64", "amd", has_rocm=True), "ubuntu-rocm-10.0-x64.tar.gz"),
        (machine("linux x64", "amd"), "ubuntu-vulkan-x64.tar.gz"),
        (machine("darwin arm64", "apple"), "macos-arm64.tar.gz"),
        (machine("darwin x64"), "macos-x64.tar.gz"),
        (machine("win32 x64"), "win-cpu-x64.zip"),
        (machine("win32 arm64"), "win-cpu-arm64.zip"),
        (machine("win32 x64", "nvidia", cuda=(12, 9)), "win-cuda-12.4-x64.zip"),
        (machine("win32 x64", "amd", has_rocm=True), "win-rocm-10.0-x64.zip"),
        (machine("win32 x64", "intel"), "win-vulkan-x64.zip"),
    ],
)
def test_llama_cpp_comes_in_the_build_for_the_machine_and_cuda_with_its_runtime(machine, ending):
    choice = best("llama.cpp", machine)
    assert choice.program.name == f"llama-b1-bin-{ending}"
    assert choice.runtime.name.endswith(f"-bin-{ending}") if "cuda" in ending else choice.runtime is None


@pytest.mark.parametrize(
    ("machine", "stable_diffusion", "kobold"),
    [
        (machine("linux x64"), "Linux-Ubuntu-24.04-x86_64", "-linux-x64-nocuda"),
        (machine("linux x64", has_avx2=False), "Linux-Ubuntu-24.04-x86_64", "-linux-x64-oldpc"),
        (machine("linux x64", "nvidia", cuda=(12, 4)), "Linux-Ubuntu-24.04-x86_64-vulkan", "-linux-x64"),
        (
            machine("linux x64", "amd", has_rocm=True),
            "Linux-Ubuntu-24.04-x86_64-rocm-7.14.0",
            "-linux-x64-nocuda",
        ),
        (machine("darwin arm64", "apple"), "Darwin-macOS-15.7-arm64", "-mac-arm64"),
        (machine("win32 x64"), "win-cpu-x64", "-nocuda.exe"),
        (machine("win32 x64", "nvidia", cuda=(13, 0)), "win-cuda12-x64", ".exe"),
        (machine("win32 x64", "nvidia", cuda=(11, 8)), "win-vulkan-x64", "-oldpc.exe"),
    ],
)
def test_the_other_engines_come_in_the_build_for_the_machine(machine, stable_diffusion, kobold):
    choice = best("stable-diffusion.cpp", machine)
    assert choice.program.name == f"sd-master-abc-bin-{stable_diffusion}.zip"
    assert (choice.runtime is not None) == ("cuda" in stable_diffusion)
    assert best("koboldcpp", machine).program.name == f"koboldcpp{kobold}"
