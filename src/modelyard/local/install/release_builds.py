"""Which of a release's files suit a machine, by the names that each project's release workflow gives them."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from modelyard.local.install.fetching import RemoteFile
from modelyard.local.install.machine import Machine
from modelyard.local.install.releases import Release

_ARCHIVE = r"\.(?:zip|tar\.gz)"
_TOOLKIT = r"(?P<toolkit>\d+(?:\.\d+)*)"


@dataclass(frozen=True)
class ReleaseBuild:
    label: str
    program: RemoteFile
    runtime: RemoteFile | None
    """CUDA's runtime libraries, if the project publishes them separately."""


def _llama_cpp(machine: Machine, build: str) -> Iterable[str]:
    system = {"linux": "ubuntu", "darwin": "macos", "win32": "win"}.get(machine.system)
    middles = {
        "cuda": rf"-cuda-(?:cu)?{_TOOLKIT}",
        "rocm": rf"-(?:rocm-{_TOOLKIT}|hip-radeon)",
        "vulkan": "-vulkan",
        "cpu": "(?:-cpu)?",
    } | ({"metal": ""} if (system, machine.architecture) == ("macos", "arm64") else {})
    if build in middles:
        yield rf"llama-.+-bin-{system}{middles[build]}-{machine.architecture}{_ARCHIVE}"


def _stable_diffusion_cpp(machine: Machine, build: str) -> Iterable[str]:
    middle = {"cuda": rf"-cuda{_TOOLKIT}", "rocm": r"-rocm(?:-[\d.]+)?", "vulkan": "-vulkan", "cpu": ""}.get(
        build
    )
    if machine.system == "darwin" and build in ("metal", "cpu"):
        yield rf"sd-.+-bin-Darwin-.+{_ARCHIVE}"  # one archive holds both architectures
    elif machine.system == "linux" and middle is not None:
        architecture = {"x64": "x86_64", "arm64": "aarch64"}.get(machine.architecture, machine.architecture)
        yield rf"sd-.+-bin-Linux-.+-{architecture}{middle}{_ARCHIVE}"
    elif machine.system == "win32" and middle is not None:
        for each in [middle] if middle else ["-cpu", "-avx2" if machine.has_avx2 else "-noavx"]:
            yield rf"sd-.+-bin-win{each}-{machine.architecture}{_ARCHIVE}"


def _koboldcpp(machine: Machine, build: str) -> Iterable[str]:
    if (machine.system, machine.architecture) == ("darwin", "arm64") and build in ("metal", "cpu"):
        yield "koboldcpp-mac-arm64"
    # Each has the Vulkan and CPU backends. The plain one needs AVX2 and CUDA 12; `oldpc` has CUDA 11.
    is_modern = machine.has_avx2 and (machine.cuda or (12,)) >= (12,)
    without_cuda = ["-nocuda", ""] if machine.has_avx2 else ["-oldpc", ""]
    endings = {
        "cuda": [""] * is_modern + ["-oldpc"],
        "rocm": ["-rocm"],
        "vulkan": without_cuda,
        "cpu": without_cuda,
    }
    for ending in endings.get(build, ()):
        if machine.system == "linux":
            yield f"koboldcpp-linux-{machine.architecture}{ending}"
        elif (machine.system, machine.architecture) == ("win32", "x64"):
            yield rf"koboldcpp{ending}\.exe"


_PATTERNS: dict[str, Callable[[Machine, str], Iterable[str]]] = {
    "llama.cpp": _llama_cpp,
    "stable-diffusion.cpp": _stable_diffusion_cpp,
    "koboldcpp": _koboldcpp,
}


def choose_assets(engine: str, release: Release, machine: Machine, build: str) -> list[ReleaseBuild]:
    """The release's candidates for this kind of build, best first."""
    choices = []
    for pattern in _PATTERNS[engine](machine, build):
        found = [(each, match) for each in release.assets if (match := re.fullmatch(pattern, each.name))]
        toolkits = {each: match.groupdict().get("toolkit") or "" for each, match in found}
        for asset in _by_toolkit(toolkits, machine.cuda if build == "cuda" else None):
            label = "-".join(filter(None, [release.tag, build, toolkits[asset]]))
            choices.append(
                ReleaseBuild(label, asset, _runtime_for(asset, release) if build == "cuda" else None)
            )
    return choices


def _by_toolkit(toolkits: dict[RemoteFile, str], driver: tuple[int, ...] | None) -> list[RemoteFile]:
    """The newest that the driver supports. Then later ones of its major version, which run on most cards."""
    versions = {asset: tuple(map(int, re.findall(r"\d+", toolkit))) for asset, toolkit in toolkits.items()}
    newest_first = sorted(versions, key=versions.__getitem__, reverse=True)
    if driver is None:
        return newest_first
    usable = [asset for asset in newest_first if versions[asset][:1] <= driver[:1]]
    return sorted(usable, key=lambda asset: versions[asset][:2] > driver)


def _runtime_for(program: RemoteFile, release: Release) -> RemoteFile | None:
    def target(asset: RemoteFile) -> str:
        return re.sub(r"cuda-cu|cuda-?|cu", "cuda", asset.name.partition("-bin-")[2])

    runtimes = (each for each in release.assets if each.name.startswith("cudart-"))
    return next((each for each in runtimes if target(each) == target(program)), None)
