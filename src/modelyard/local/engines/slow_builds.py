"""Tells the user of a binary that would run far below what the machine can do."""

import contextlib
from collections.abc import Sequence

from modelyard.local.engines.flags import SilentBinary, cpu_features, known_devices
from modelyard.local.install.binaries import Binary, binary_setting
from modelyard.local.install.machine import has_avx2
from modelyard.local.machine.hardware import Gpu, detect_gpus

NATIVE_COMMAND = "modelyard engine install llama.cpp --build native"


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
                "This build of llama.cpp uses no AVX instructions, so it is several times slower than it "
                f"could be. For one that is compiled for this machine, run `{NATIVE_COMMAND}`."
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
    # Asking takes a start, which someone's own wrapper may not expect.
    is_known = binary.source == "installed" or (binary.path.parent.parent / "conda-meta").is_dir()
    if binary.engine != "llama.cpp" or not is_known or not has_avx2():
        return False
    features = cpu_features(binary)
    return "SSE3" in features and "AVX" not in features
