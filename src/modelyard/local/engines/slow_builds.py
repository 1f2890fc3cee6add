"""Tells the user of a binary that would run far below what the machine can do."""

import contextlib
from collections.abc import Sequence

from modelyard.local.engines.flags import SilentBinary, cpu_features, known_devices
from modelyard.local.install.binaries import Binary, binary_setting
from modelyard.local.install.machine import has_avx2
from modelyard.local.machine.hardware import Gpu, detect_gpus


def native_command(engine: str) -> str:
    return f"modelyard engine install {engine} --build native"


def slow_build_warning(binary: Binary, gpus: Sequence[Gpu] | None = None) -> str | None:
    """May block for seconds."""
    gpus = detect_gpus() if gpus is None else gpus
    setting = binary_setting(binary.engine)
    with contextlib.suppress(SilentBinary):  # its load will say what is wrong
        if gpus and _lacks_gpu_support(binary):
            remedy = f"Check the GPU's driver, or set {setting} to a build with GPU support"
            if binary.source != "installed":
                remedy += f"; `modelyard engine install {binary.engine}` gets one"
            return (
                f"{binary.path} cannot use the {gpus[0].name}, so its models will run on the CPU. {remedy}."
            )
        if not gpus and lacks_avx(binary):
            return (
                f"This build of {binary.engine} uses no AVX instructions, so it is several times slower than "
                "it could be. For one that is compiled for this machine, run "
                f"`{native_command(binary.engine)}`."
            )
    return None


def _lacks_gpu_support(binary: Binary) -> bool:
    """False where there is no way to tell."""
    if binary.engine == "llama.cpp":
        return known_devices(binary) == frozenset()
    if binary.source == "installed" and binary.engine != "koboldcpp":  # whose one file has every backend
        folder = binary.path.parent
        files = [*folder.glob("*ggml-*"), *folder.parent.glob("lib/*ggml-*")]
        kinds = ("cuda", "vulkan", "metal", "hip")
        return bool(files) and not any(kind in file.name for file in files for kind in kinds)
    return False


def lacks_avx(binary: Binary) -> bool:
    """Whether it leaves this CPU's vector instructions unused. May block for seconds."""
    prefix = binary.path.parent.parent
    is_from_conda = (prefix / "conda-meta").is_dir()
    if binary.engine == "whisper.cpp":
        # It names its features only while transcribing. A portable build with one CPU backend has none.
        return is_from_conda and (prefix / "lib/libggml-cpu.so").exists() and has_avx2()
    # Asking takes a start, which someone's own wrapper may not expect.
    if binary.engine != "llama.cpp" or not (is_from_conda or binary.source == "installed") or not has_avx2():
        return False
    features = cpu_features(binary)
    return "SSE3" in features and "AVX" not in features
